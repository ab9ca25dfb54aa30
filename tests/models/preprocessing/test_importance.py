import numpy as np

from streamforest.models import Model
from tests.models.streams import make_batch, run_prequential


def test_relevance_tracks_informative_feature():
    all_rows = np.random.default_rng(0).normal(size=(20_000, 5))
    model = Model("pdsrf", {"window": 200, "n_estimators": 2})
    for feature, rows in ((1, all_rows[:2000]), (3, all_rows[2000:])):
        run_prequential(model, make_batch(rows, rows[:, feature] > 0), block=500)
        assert model.describe()["relevance"][feature] > 0.6
