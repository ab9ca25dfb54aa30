import numpy as np

from streamforest.models import Model
from streamforest.models.preprocessing.categorical import HIGH_CARDINALITY_WIDTH, MAX_ONE_HOT
from tests.models.streams import make_batch, run_prequential


def test_high_cardinality_input_is_learned_with_bounded_width():
    generator = np.random.default_rng(0)
    codes = generator.integers(1000, size=12_000)
    batch = make_batch(codes[:, None], generator.integers(12, size=1000)[codes], categorical=[0])
    model = Model("pdsrf")
    assert run_prequential(model, batch, block=500)[-2000:].mean() > 0.97
    assert model.transformer.n_features_out == MAX_ONE_HOT + HIGH_CARDINALITY_WIDTH
