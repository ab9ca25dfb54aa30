"""Published results compared with ours, one command per paper."""
