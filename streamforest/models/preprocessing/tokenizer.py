"""Hashes texts, sets of tags and sparse matrices into tokens, with no vocabulary.

Characters are classified by code point ranges and hashed with integer arithmetic, so the tokens
depend on neither the process nor the platform.
"""

import unicodedata
from collections.abc import Mapping
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from streamforest.models.linear.kernels import GROUP_SHIFT
from streamforest.models.numerics.arrays import BoolArray, Int32Array
from streamforest.models.numerics.jit import jit_inline, kernel
from streamforest.models.numerics.sparse import Int64Array, SparseRows
from streamforest.models.preprocessing.keys import (
    CHARACTER_GRAM,
    TYPE_BITS,
    WORD,
    WORD_PAIR,
    combine_hashes,
    make_key,
)

type CodePoints = NDArray[np.uint32]

TAG_SEPARATOR = "\x1f"
GRAM_LENGTH = 4
MAX_GRAMS = 400  # Per text. Later characters count only in words, which bounds the cost.
MAX_WORDS = 2000  # Per text.
# The prior standard deviation of the effect of all of a text's tokens of one type.
WORD_SCALE, PAIR_SCALE, GRAM_SCALE = 1.0, 0.55, 0.8
MATRIX_SCALE = 0.5  # Of one entry.

SPACE, LETTER, SYMBOL, IDEOGRAPH = range(4)  # A symbol or an ideograph is a word by itself.
_TYPE_BY_RANGE_START = {
    0x0: SPACE, 0x21: SYMBOL, 0x30: LETTER, 0x3A: SYMBOL, 0x41: LETTER, 0x5B: SYMBOL, 0x61: LETTER,
    0x7B: SYMBOL, 0x7F: SPACE, 0xA1: SYMBOL, 0xC0: LETTER,
    0x60C: SYMBOL, 0x60E: LETTER, 0x61B: SYMBOL, 0x620: LETTER,  # Arabic punctuation
    0x964: SYMBOL, 0x966: LETTER,  # Indic punctuation
    0xE00: IDEOGRAPH, 0x10A0: LETTER,  # Thai, Lao, Tibetan and Burmese have no spaces either.
    0x1780: IDEOGRAPH, 0x1800: LETTER,  # Khmer
    0x2000: SPACE, 0x200C: LETTER, 0x200E: SPACE, 0x2010: SYMBOL, 0x2C00: LETTER,
    0x2E80: IDEOGRAPH, 0x3000: SYMBOL, 0x3040: IDEOGRAPH, 0xA4D0: LETTER,
    0xF900: IDEOGRAPH, 0xFB00: LETTER, 0xFE00: SPACE, 0xFE10: SYMBOL, 0xFE70: LETTER,
    0x1F000: SYMBOL, 0x20000: IDEOGRAPH,  # Emoji, then the rare ideographs
}  # fmt: skip
RANGE_STARTS = np.array(list(_TYPE_BY_RANGE_START), np.uint32)
RANGE_TYPES = np.array(list(_TYPE_BY_RANGE_START.values()), np.uint8)


@jit_inline
def _get_character_type(code_point: np.uint32) -> int:
    if 0x61 <= code_point <= 0x7A:
        return LETTER
    index = 1
    while index < len(RANGE_STARTS) and RANGE_STARTS[index] <= code_point:
        index += 1
    return int(RANGE_TYPES[index - 1])


@jit_inline
def _starts_word(character_type: int, previous_type: int) -> bool:
    """For a character that is not a space."""
    return character_type != LETTER or previous_type != LETTER


@jit_inline
def _hash_words(
    text: CodePoints, is_tag_set: bool, hashes: NDArray[np.uint64], is_symbol: BoolArray
) -> int:
    """Fill in the words or tags of `text`, and return their count."""
    n_words, previous_type = 0, SPACE
    for code_point in text:
        if is_tag_set:
            character_type = SPACE if code_point == ord(TAG_SEPARATOR) else LETTER
        else:
            character_type = _get_character_type(code_point)
        if character_type != SPACE:
            if _starts_word(character_type, previous_type):
                if n_words == MAX_WORDS:
                    break
                hashes[n_words], is_symbol[n_words] = 0, character_type == SYMBOL
                n_words += 1
            hashes[n_words - 1] = combine_hashes(hashes[n_words - 1], np.uint64(code_point))
        previous_type = character_type
    return n_words


@kernel
def _find_word_spans(text: CodePoints) -> Int64Array:
    """Return the start and stop of each word that `_hash_words` hashes."""
    spans, n_words, previous_type = np.empty((min(len(text), MAX_WORDS), 2), np.int64), 0, SPACE
    for position, code_point in enumerate(text):
        character_type = _get_character_type(code_point)
        if character_type != SPACE:
            if _starts_word(character_type, previous_type):
                if n_words == MAX_WORDS:
                    break
                spans[n_words, 0] = position
                n_words += 1
            spans[n_words - 1, 1] = position + 1
        previous_type = character_type
    return spans[:n_words]


class TokenWriter(NamedTuple):
    """Appends sets of tokens. `last_entries` is a cache that finds nearly every repetition."""

    rows: SparseRows
    last_entries: Int64Array


@jit_inline
def _append_token(writer: TokenWriter, key: int, set_start: int, n_entries: int) -> int:
    index = key & len(writer.last_entries) - 1
    entry = writer.last_entries[index]
    if entry >= set_start and writer.rows.keys[entry] == key:
        return n_entries
    writer.rows.keys[n_entries], writer.last_entries[index] = key, n_entries
    return n_entries + 1


@jit_inline
def _normalize_set(writer: TokenWriter, start: int, stop: int, scale: float) -> int:
    """Give the set the norm `scale`, so that long texts are not overconfident."""
    for entry in range(start, stop):
        writer.rows.values[entry] = scale / np.sqrt(stop - start)
    return stop


@jit_inline
def _append_grams(writer: TokenWriter, text: CodePoints, input_index: int, start: int) -> int:
    """Runs of whitespace count as one space, and a space surrounds the text.

    All digits count as one, so that the shape of a price or a telephone number generalizes.
    """
    stop, length, is_after_space = start, 1, True
    first = second = third = np.uint64(ord(" "))
    for position in range(min(len(text), MAX_GRAMS) + 1):
        is_space = position == len(text) or text[position] <= ord(" ")
        if not (is_space and is_after_space):
            last = np.uint64(ord(" ") if is_space else text[position])
            last = np.uint64(ord("0")) if ord("0") <= last <= ord("9") else last
            length += 1
            if length >= GRAM_LENGTH:
                gram = combine_hashes(combine_hashes(combine_hashes(first, second), third), last)
                stop = _append_token(
                    writer, make_key(input_index, CHARACTER_GRAM, gram), start, stop
                )
            first, second, third = second, third, last
        is_after_space = is_space
    return _normalize_set(writer, start, stop, GRAM_SCALE)


@kernel
def _tokenize(
    code_points: CodePoints, ends: Int64Array, input_indices: Int32Array, is_tag_set: BoolArray
) -> SparseRows:
    """`ends` has the end of each text in `code_points`, by row and then by column."""
    n_columns, capacity = len(input_indices), 0
    for index in range(1, len(ends)):
        length = ends[index] - ends[index - 1]
        capacity += 2 * min(length, MAX_WORDS) + min(length, MAX_GRAMS) + 2 * (length > 0)
    offsets = np.zeros((len(ends) - 1) // n_columns + 1, np.int64)
    rows = SparseRows(offsets, np.empty(capacity, np.int64), np.empty(capacity, np.float32))
    writer = TokenWriter(rows, np.full(2048, -1, np.int64))
    words, is_symbol = np.empty(MAX_WORDS, np.uint64), np.empty(MAX_WORDS, np.bool_)
    stop = 0
    for index in range(len(ends) - 1):
        text, column = code_points[ends[index] : ends[index + 1]], index % n_columns
        input_index, start = input_indices[column], stop
        n_words = _hash_words(text, is_tag_set[column], words, is_symbol)
        for word in words[:n_words]:
            stop = _append_token(writer, make_key(input_index, WORD, word), start, stop)
        start = _normalize_set(writer, start, stop, WORD_SCALE)
        if n_words and not is_tag_set[column]:
            previous = np.uint64(0)  # The start and the end of the text count as words.
            for position in range(n_words + 1):
                if position == n_words or not is_symbol[position]:
                    word = words[position] if position < n_words else np.uint64(0)
                    key = make_key(input_index, WORD_PAIR, combine_hashes(previous, word))
                    stop, previous = _append_token(writer, key, start, stop), word
            start = _normalize_set(writer, start, stop, PAIR_SCALE)
            stop = _append_grams(writer, text, input_index, start)
        offsets[index // n_columns + 1] = stop
    return SparseRows(offsets, rows.keys[:stop].copy(), rows.values[:stop].copy())


def tokenize_columns(columns: Mapping[int, Any]) -> SparseRows:
    """Return each text's words, word pairs and character 4-grams, regardless of case and width.

    A key of `columns` is the index of the column's first summary feature. A value is one CSR
    matrix, or a list with a text or a list of tags for each row, where "" is a missing value.
    """
    input_indices, values = zip(*sorted(columns.items()), strict=True)
    if not isinstance(values[0], list):
        return _tokenize_matrix(values[0], input_indices[0])
    is_tag_set = np.array([isinstance(next(filter(None, column)), list) for column in values])
    texts = [
        fold_text(value) if isinstance(value, str) else TAG_SEPARATOR.join(value)
        for row in zip(*values, strict=True)
        for value in row
    ]
    code_points = _to_code_points("".join(texts))
    ends = np.cumsum([0, *map(len, texts)])
    return _tokenize(code_points, ends, np.array(input_indices, np.int32), is_tag_set)


def split_words(text: str) -> tuple[list[str], list[str]]:
    """Return the folded words that `tokenize_columns` hashes, and the separator before each."""
    text = fold_text(text).encode(errors="replace").decode()
    bounds = [0, *_find_word_spans(_to_code_points(text)).ravel().tolist()]
    parts = [text[start:stop] for start, stop in pairwise(bounds)]
    return parts[1::2], parts[::2]


def _to_code_points(text: str) -> CodePoints:
    return np.frombuffer(text.encode("utf-32-le", "replace"), "<u4")


def fold_text(text: str) -> str:
    return unicodedata.normalize("NFKC", text).casefold()


def _tokenize_matrix(matrix: Any, input_index: int) -> SparseRows:
    """Return the entries of a CSR matrix of finite values, whose outliers are compressed."""
    keys = (input_index << TYPE_BITS | WORD) << GROUP_SHIFT | matrix.indices.astype(np.int64)
    values = MATRIX_SCALE * np.arcsinh(matrix.data, dtype=np.float64)
    return SparseRows(matrix.indptr.astype(np.int64), keys, values.astype(np.float32))
