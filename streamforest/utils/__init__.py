"""Serialization, locks and file writes, with no knowledge of models."""
