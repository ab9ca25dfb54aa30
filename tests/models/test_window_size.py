from streamforest.models import Model
from streamforest.models.window_size import MIN_WINDOW_SIZE
from tests.models.streams import make_batch, make_blobs


def test_window_grows_on_stationary_stream_and_shrinks_on_drift():
    model, batch = Model("mondrian", {"n_estimators": 1}), make_blobs(16_000, noise=1)
    model.learn(batch[:10_000])
    assert model.describe()["window_rows"] == 10_000
    model.learn(make_batch(batch.rows.dense[10_000:], (batch.labels[10_000:] + 1) % 3))
    assert model.describe()["window_rows"] < 4000
    model.react_to_drift()
    model.learn(batch[:1])
    assert model.describe()["window_rows"] == MIN_WINDOW_SIZE
