import numpy as np
import pytest

from streamforest.models.base import Samples
from streamforest.models.ensemble.meta_learner import N_CONTEXT_FEATURES, OnlineMetaLearner
from streamforest.models.numerics.arrays import resize_array


def predict_then_learn(meta_learner, votes, labels):
    probabilities = []
    for start in range(0, len(labels), 50):
        block = slice(start, start + 50)
        padded_votes = resize_array(votes[block].astype(np.float32), 50, 2, 16)
        inputs = np.hstack([padded_votes, np.tile(meta_learner.context, (50, 1, 1))])
        probabilities.append(meta_learner.predict_proba(inputs, 2)[:, 1])
        samples = Samples(np.zeros((50, 16), np.float32), labels[block], np.ones(50, np.float32))
        meta_learner.learn(inputs, samples, 1.0, 2)
    return np.concatenate(probabilities)


def test_meta_learner_tracks_and_calibrates_the_better_member():
    generator, meta_learner = np.random.default_rng(0), OnlineMetaLearner(2)
    meta_learner.context = resize_array(meta_learner.context, N_CONTEXT_FEATURES, 16)
    for better in (0, 1):
        labels = generator.integers(2, size=3000, dtype=np.int32)
        predicted = generator.integers(2, size=(3000, 2))
        predicted[:, better] = labels ^ (generator.random(3000) < 0.2)
        probabilities = predict_then_learn(meta_learner, np.eye(2)[predicted], labels)[1000:]
        # The member always outputs probability 1, but its accuracy is 0.8.
        assert probabilities[predicted[1000:, better] == 1].mean() == pytest.approx(0.8, abs=0.04)
        assert meta_learner.compute_vote_importances(2)[better] > 0.8
