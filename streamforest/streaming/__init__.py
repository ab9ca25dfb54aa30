"""A live model: test-then-train, delayed labels, metrics and inspection."""
