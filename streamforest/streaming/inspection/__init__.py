"""Model inspection: explanations by similar rows, and feature ranking and selection."""
