"""The order in which `evaluate` and `replay` learn the rows of a source."""
