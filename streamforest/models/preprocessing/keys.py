"""The keys of hashed features: an input's index, the feature's type, and a hash of its value."""

import numpy as np

from streamforest.models.linear.kernels import GROUP_SHIFT
from streamforest.models.numerics.jit import jit_inline
from streamforest.models.numerics.rng import mix_bits

# Each type of each input is one group of the linear model. Crosses are numbered like inputs.
WORD, WORD_PAIR, CHARACTER_GRAM, VALUE, COARSE_BIN, FINE_BIN, CROSS, BIAS = range(8)
TYPE_BITS = 3


@jit_inline
def make_key(input_index: int, feature_type: int, value_hash: np.uint64) -> int:
    low_bits = np.int64(mix_bits(value_hash) >> np.uint64(64 - GROUP_SHIFT))
    return int((np.int64(input_index) << TYPE_BITS | feature_type) << GROUP_SHIFT | low_bits)


@jit_inline
def get_input_index(key: int) -> int:
    return key >> (GROUP_SHIFT + TYPE_BITS)


@jit_inline
def get_feature_type(key: int) -> int:
    return key >> GROUP_SHIFT & (1 << TYPE_BITS) - 1


@jit_inline
def combine_hashes(first: np.uint64, second: np.uint64) -> np.uint64:
    return np.uint64((first ^ first >> np.uint64(29)) * np.uint64(0x100000001B3F) + second)
