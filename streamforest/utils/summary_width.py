"""The one size that the encoder and the models share. The encoder cannot import the models."""

SUMMARY_WIDTH = 8  # Features that the encoder reserves for the dense summary of a column's tokens.
