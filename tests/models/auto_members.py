"""Access to the members of an `auto` model, for the tests of kNN and the MLP."""

import numpy as np

from streamforest.models import Model
from streamforest.models.base import Samples
from tests.models.streams import make_blobs, run_prequential


def train_auto_model():
    model = Model("auto")
    run_prequential(model, make_blobs(700, noise=2))
    return model


def get_learner(model, vote_name):
    return next(m.learner for m in model.learner.members if vote_name in m.vote_names)


def make_queries(model, n_rows):
    batch = make_blobs(n_rows, seed=1, noise=2)
    features = model.transformer.transform_with_status(batch.rows.dense)[0]
    return Samples(features, batch.labels, np.ones(n_rows, np.float32))
