"""The most frequent values of each category column, which clients offer as suggestions."""

from collections import Counter

from streamforest.data import Encoder, to_canonical_string
from streamforest.data.vocabulary import CategoryVocabulary
from streamforest.models import Model

MAX_ROWS = 1000
MAX_CELLS = 200_000
MAX_VALUES = 50
MAX_VALUE_LENGTH = 100


def list_frequent_categories(
    model: Model, encoder: Encoder, vocabulary: CategoryVocabulary
) -> dict[str, list[str]]:
    """Return each column's values among the newest stored rows, most frequent first."""
    n_rows = min(MAX_ROWS, MAX_CELLS // max(1, len(encoder.feature_names)))
    rows, _ = model.sample_buffer.get_newest_rows(n_rows)
    categories = {}
    for name, index in encoder.category_features.items():
        if index < rows.shape[1]:
            counts = Counter(map(vocabulary.strings.get, rows[:, index].tolist()))
            categories[name] = [
                to_canonical_string(value).encode(errors="replace").decode()
                for value, _ in counts.most_common()
                if value is not None and len(value) <= MAX_VALUE_LENGTH
            ][:MAX_VALUES]
    return categories
