import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from streamforest.models import tokenize_columns
from streamforest.models.linear.kernels import GROUP_SHIFT
from streamforest.models.preprocessing import keys, tokenizer


def get_keys(value, feature_type=keys.WORD):
    tokens = tokenize_columns({0: [value]}).keys
    return set(tokens[tokens >> GROUP_SHIFT == feature_type].tolist())


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("WINNER!! Claim  your\nprize", ["winner", "!", "claim", "your", "prize"]),
        ("Straße ＦＲＥＥ", ["strasse", "free"]),  # noqa: RUF001
        ("Привет, мир", ["привет", ",", "мир"]),
        ("免费领取iPhone。", ["免", "费", "领", "取", "iphone", "。"]),
        ("मुफ़्त इनाम।", ["मुफ़्त", "इनाम", "।"]),
        ("great👍👍deal", ["great", "👍", "deal"]),
    ],
)
def test_splits_words_in_any_script(text, words):
    assert all(len(get_keys(word)) == 1 for word in words)
    assert get_keys(text) == set().union(*map(get_keys, words))


def test_keys_never_change():
    """Stored models depend on them, on every platform."""
    assert tokenize_columns({3: ["Né 1"]}).keys.tolist() == [
        107054805412,
        104725835974,
        111349772708,
        110607732088,
        110952386765,
        115002289715,
        114022701791,
        113493088349,
    ]


def test_word_order_changes_only_pairs():
    assert get_keys("not good") == get_keys("good not")
    assert not get_keys("not good", keys.WORD_PAIR) & get_keys("good not", keys.WORD_PAIR)


def test_numbers_of_one_shape_share_character_grams():
    assert get_keys("call 0906", keys.CHARACTER_GRAM) == get_keys("call 1234", keys.CHARACTER_GRAM)
    assert get_keys("call 0906") != get_keys("call 1234")


def test_tag_is_one_token():
    assert len(tokenize_columns({0: [["new york", "sci-fi"]]}).keys) == 2


def test_long_text_has_bounded_token_count():
    tokens = tokenize_columns({0: [" ".join(map(str, range(10_000)))]})
    assert len(tokens.keys) <= 2 * tokenizer.MAX_WORDS + tokenizer.MAX_GRAMS + 2


@settings(max_examples=100, derandomize=True, deadline=None)
@given(st.lists(st.text(st.characters(exclude_categories=[]), min_size=1), min_size=1, max_size=5))
def test_row_tokens_do_not_depend_on_other_rows(texts):
    together = tokenize_columns({0: texts, 9: texts[::-1]})
    for row, text in enumerate(texts):
        alone = tokenize_columns({0: [text], 9: [texts[-1 - row]]})
        np.testing.assert_equal(together.take([row]), alone)
