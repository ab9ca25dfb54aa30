"""The limit on targets that the encoder and the models share. The readers cannot import models."""

MAX_TARGET = 1e100  # The largest absolute value of a target. Sums of squares must not overflow.
