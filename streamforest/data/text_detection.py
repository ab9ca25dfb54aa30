"""Tells free text from categories and ids."""

import re
from collections.abc import Collection
from itertools import islice
from statistics import fmean

_SAMPLE_SIZE, _SAMPLE_LENGTH = 40, 200
_MIN_SENTENCE_WORDS = 4
# Shorter values, such as titles, are text only if there are too many to encode one by one.
_MIN_PHRASE_WORDS, _MIN_PHRASE_COUNT = 2.25, 17

_UNSPACED = "\u0e00-\u109f\u1780-\u17ff\u3040-\u9fff"  # Thai to Burmese, Khmer, kana, ideographs
_LETTER = r"(?:[^\W\d_]|[\u0300-\u036f\u0900-\u0963\u0980-\u0dff])"  # with the Indic vowel signs
_EMOJI = "\U0001f300-\U0001faff"
# Letters beside a digit are part of a code, such as a UUID.
_WORD = re.compile(
    rf"[{_EMOJI}]|[{_UNSPACED}]{{2}}|(?<![^\W_])(?:(?![{_UNSPACED}]){_LETTER})++(?!\d)"
)


def looks_like_text(distinct_values: Collection[str]) -> bool:
    sample = islice(distinct_values, _SAMPLE_SIZE)
    word_counts = [len(_WORD.findall(value[:_SAMPLE_LENGTH])) for value in sample]
    is_varied = len(distinct_values) >= _MIN_PHRASE_COUNT
    return fmean(word_counts or [0]) >= (_MIN_PHRASE_WORDS if is_varied else _MIN_SENTENCE_WORDS)
