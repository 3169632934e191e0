"""SAMME, AdaBoost.MH, and the default algorithm for more than two classes."""

import math

import numpy as np
import pytest
import torch
from sklearn.datasets import make_blobs
from sklearn.ensemble import AdaBoostClassifier
from sklearn.tree import DecisionTreeClassifier

from tests.support import tables
from torchboost import AdaBoost, ModuleLearner, Stop


@pytest.fixture
def data():
    rng = np.random.default_rng(0)
    x, y = tables.make_gaussian(rng, 1500, 4)
    return x.astype(np.float64), tables.split_into_classes(rng, x, y, 4)


def create_blobs(class_count):
    return make_blobs(3000, 10, centers=class_count, cluster_std=2, random_state=0)


def test_samme_error_above_one_half_can_be_better_than_chance(target):
    model = target.fit(target.to_column(range(1, 6)), range(5), rounds=4, algorithm="discrete")
    assert model.history["epsilon"][0] == pytest.approx(0.6)
    assert model.history["alpha"][0] == pytest.approx(math.log(8 / 3) / 2)
    assert model.stop_reason == Stop.ROUNDS


def test_samme_probabilities_follow_from_its_loss(target):
    model = target.fit(target.to_column(range(1, 7)), [0, 0, 0, 1, 1, 2], rounds=1, algorithm="discrete")
    assert model.stumps.threshold.tolist() == [3.5]
    assert model.predict_proba(target.to_column([1]))[0].tolist() == pytest.approx([10 / 12, 1 / 12, 1 / 12])


@pytest.mark.parametrize("algorithm", ["discrete", "real", "gentle"])
def test_constant_feature_gives_the_class_frequencies(algorithm):
    model = AdaBoost(50, algorithm=algorithm, smoothing=0)
    x = np.ones((6, 1))
    assert model.fit(x, list("aaaabc")).predict_proba(x)[0].tolist() == pytest.approx([4 / 6, 1 / 6, 1 / 6], abs=1e-6)
    assert model.stop_reason == Stop.CHANCE


def test_samme_trees_match_scikit_learn(data):
    x, y = data
    tree = DecisionTreeClassifier(max_depth=3, min_samples_leaf=20)
    expected = AdaBoostClassifier(tree, n_estimators=25, learning_rate=0.7).fit(x[:1000], y[:1000])
    model = AdaBoost(25, 0.7, algorithm="discrete", depth=3, min_leaf_rows=20).fit(x[:1000], y[:1000])
    np.testing.assert_allclose(model.history["epsilon"], expected.estimator_errors_, rtol=1e-9)
    np.testing.assert_allclose(2 * model.history["alpha"], expected.estimator_weights_, rtol=1e-9)
    assert (model.predict(x) == expected.predict(x)).all()


@pytest.mark.slow
@pytest.mark.parametrize("algorithm", ["discrete", "real", "gentle"])
def test_error_bound_matches_its_formula_and_decreases(data, algorithm):
    history = AdaBoost(60, algorithm=algorithm, depth=7).fit(*data).history
    factor = (history["alpha"].cumsum(0) * (4 - 2) / 4).exp() if algorithm == "discrete" else 4 / 2
    torch.testing.assert_close(history["exp_loss"], history["z"].cumprod(0), rtol=1e-9, atol=0)
    torch.testing.assert_close(history["bound"], (factor * history["exp_loss"]).clamp(max=1), rtol=1e-9, atol=0)
    assert (history["train_error"] <= history["bound"]).all()
    assert history["bound"][-1] < 1e-2


@pytest.mark.slow
def test_weights_stay_finite_in_a_long_fit(data):
    model = AdaBoost(3000, algorithm="discrete", depth=4).fit(data[0][:100], data[1][:100])
    assert model.history["exp_loss"][-1] == 0  # it has underflowed
    assert all(values.isfinite().all() for values in (model(data[0]), model.weights, *model.history.values()))
    assert model.stop_reason == Stop.ROUNDS


def test_samme_leaves_of_the_same_class_share_a_row_of_values(data):
    trees = AdaBoost(5, algorithm="discrete", depth=8).fit(*data).trees
    assert len(trees.votes) <= 5 * 4 < (trees.feature < 0).sum()


@pytest.mark.slow
@pytest.mark.parametrize("class_count", [10, 26])
def test_default_separates_many_classes_and_its_bounds_hold(class_count):
    x, y = create_blobs(class_count)
    model = AdaBoost().fit(x[:1500], y[:1500])
    assert (model.predict(x[1500:]) != y[1500:]).mean() < 0.01
    assert (model.algorithm, model.fitted_algorithm) == (None, "gentle")
    history = model.history
    assert ((history["epsilon"] < 0.5) & (history["alpha"] > 0) & (history["z"] < 1)).all()
    torch.testing.assert_close(history["bound"], (class_count / 2 * history["z"].cumprod(0)).clamp(max=1))
    assert ((history["train_error"] <= history["bound"]) & (history["bound"] <= history["bound_exp"])).all()


def test_samme_stumps_match_scikit_learn():
    x, y = create_blobs(10)
    expected = AdaBoostClassifier(n_estimators=10, random_state=0).fit(x, y)
    model = AdaBoost(10, algorithm="discrete").fit(x, y)
    np.testing.assert_allclose(model.history["epsilon"], expected.estimator_errors_)


def test_refitting_on_two_classes_returns_to_discrete_minimum_error_stumps():
    x, y = create_blobs(4)
    model = AdaBoost(10).fit(x, y).fit(x, y % 2)
    assert model.fitted_algorithm == "discrete"
    assert torch.equal(model(x), AdaBoost(10, algorithm="discrete", criterion="error").fit(x, y % 2)(x))


@pytest.mark.slow
def test_custom_learner_defaults_to_the_discrete_algorithm():
    x, y = create_blobs(3)
    torch.manual_seed(0)
    model = AdaBoost(1, learner=lambda: ModuleLearner(torch.nn.Linear(10, 3), epochs=3, lr=0.1)).fit(x, y)
    assert (model.fitted_algorithm, len(model.learners)) == ("discrete", 1)
