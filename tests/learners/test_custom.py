"""Boosting of custom learners, which a model creates with its `learner=` function."""

import math

import numpy as np
import pytest
import torch
from sklearn.tree import DecisionTreeClassifier, DecisionTreeRegressor
from torch import nn

from tests.support import tables
from tests.support.worked_examples import INTERVAL_EXAMPLE
from torchboost import AdaBoost, AdaBoostRegressor, GradientBoosting, LogitBoost, ModuleLearner, Stop

X = torch.tensor(INTERVAL_EXAMPLE[0], dtype=torch.float32)[:, None]
Y = INTERVAL_EXAMPLE[1]


def create_stub_learner(*predictions):
    """Return a learner class whose instances make these predictions in order. `fit_calls` lists their arguments."""
    remaining = list(predictions)
    fit_calls = []

    class StubLearner:
        def fit(self, x, y, weights):
            fit_calls.append((x, y, weights))
            self.prediction = remaining.pop(0)

        def predict(self, x):
            return self.prediction

    StubLearner.fit_calls = fit_calls
    return StubLearner


class SklearnTree:
    def fit(self, x, y, weights):
        tree_class = DecisionTreeRegressor if y.is_floating_point() else DecisionTreeClassifier
        self.tree = tree_class(max_depth=2, min_samples_leaf=10).fit(x, y, weights)

    def predict(self, x):
        return self.tree.predict(x)


def test_weights_have_mean_one():
    learner = create_stub_learner([0, 0, 1, 1, 1], [0, 0, 0, 0, 0])
    AdaBoost(2, learner=learner).fit(X, np.array(["no", "yes"])[Y])
    assert [weights.tolist() for *_, weights in learner.fit_calls] == [[1] * 5, pytest.approx([0.625] * 4 + [2.5])]
    x, y, _ = learner.fit_calls[0]
    assert (x.tolist(), y.tolist()) == (X.tolist(), Y)


def test_rows_of_zero_weight_are_not_passed_to_the_learner():
    learner = create_stub_learner([0, 1, 1, 1])
    learner.predict = lambda self, x: (x[:, 0] > 2).long()
    model = AdaBoost(1, learner=learner).fit(X, Y, [0, 1, 1, 1, 5])
    x, _, weights = learner.fit_calls[0]
    assert (x[:, 0].tolist(), weights.tolist()) == ([2, 3, 4, 5], [0.5, 0.5, 0.5, 2.5])
    torch.testing.assert_close(model.margins, model(X.double()) * torch.tensor([-1, -1, 1, 1, -1]))


def test_a_learner_worse_than_chance_is_negated():
    model = AdaBoost(2, learner=create_stub_learner([1, 1, 0, 0, 0], [0] * 5)).fit(X, Y)
    assert model.history["epsilon"].tolist() == pytest.approx([0.8, 0.25])
    assert model.history["alpha"][0] == pytest.approx(-math.log(2))
    assert next(model.staged(X)).sign().tolist() == [-1, -1, 1, 1, 1]
    torch.testing.assert_close(model.history["bound"], model.history["exp_loss"])


@pytest.mark.parametrize("prediction", [Y, [1 - label for label in Y]])
def test_a_learner_that_is_always_right_or_always_wrong_is_perfect(prediction):
    model = AdaBoost(5, learner=create_stub_learner([0, 0, 1, 1, 1], prediction)).fit(X, Y)
    assert (model.predict(X).tolist(), model.stop_reason) == (Y, Stop.PERFECT)


def test_a_multiclass_learner_worse_than_chance_ends_the_fit():
    model = AdaBoost(5, learner=create_stub_learner([0, 0, 1, 1, 1], [2, 2, 2, 2, 0])).fit(X, [0, 0, 1, 1, 2])
    assert (len(model.learners), model.stop_reason) == (1, Stop.CHANCE)


@pytest.mark.parametrize(
    ("model", "class_count"),
    [
        (AdaBoost(6), 2),
        (AdaBoost(6, algorithm="discrete"), 4),
        (AdaBoost(6, algorithm="gentle", smoothing=0), 2),
        (AdaBoost(3, 0.3, algorithm="real", smoothing=0), 2),
        (LogitBoost(6), 2),
        (GradientBoosting(6, loss="squared", l2=0, feature_share=1), 0),
        (AdaBoostRegressor(6), 0),
    ],
    ids=["discrete", "samme", "gentle", "real", "logitboost", "squared", "r2"],
)
def test_sklearn_trees_give_the_same_model_as_built_in_trees(model, class_count):
    rng = np.random.default_rng(0)
    x, y = tables.make_low_cardinality(rng, 600, 3)
    y = tables.split_into_classes(rng, x, y, class_count) if class_count else y + rng.standard_normal(600)
    model.depth = 2
    model.min_leaf_rows = 10
    expected_scores = model.fit(x, y, validation=(x, y))(x)
    expected_history = model.history
    model.learner = SklearnTree
    torch.testing.assert_close(model.fit(x, y, validation=(x, y))(x), expected_scores)
    for name in expected_history.keys() - {"bound_exp"}:
        torch.testing.assert_close(model.history[name], expected_history[name])


@pytest.mark.parametrize(
    "model",
    [AdaBoost(8, algorithm="real"), LogitBoost(8), GradientBoosting(8, 1), GradientBoosting(8, 1, loss="absolute")],
    ids=["real", "logitboost", "log", "absolute"],
)
def test_each_round_lowers_the_loss(model):
    rng = np.random.default_rng(1)
    x, y = tables.make_gaussian(rng, 400, 3)
    y = tables.split_into_classes(rng, x, y, 3) if model.classifies else 1e4 * x[:, 0]
    model.learner = SklearnTree
    history = model.fit(x, y).history
    losses = history.get("exp_loss", history.get("loss"))
    assert (losses.diff() < 0).all()
    assert losses[-1] < 0.85 * losses[0]
    assert len(model.learners) == 8 * (3 if model.classifies else 1)


SHARED_MODULE = nn.Linear(1, 2)
INVALID_LEARNERS = {
    "no fit method": (lambda: nn.Linear(1, 2), TypeError, "lacks fit"),
    "shared parameters": (lambda: ModuleLearner(SHARED_MODULE, epochs=1), ValueError, "twice"),
    "negative class": (
        create_stub_learner([-1, -1, 1, 1, 1]),
        ValueError,
        "predicted -1; it must return a class index",
    ),
    "fractional class": (create_stub_learner([0.5] * 5), ValueError, "predicted 0.5"),
    "wrong shape": (create_stub_learner([0, 1]), ValueError, r"shape \(2,\)"),
    "NaN": (create_stub_learner([[0, math.nan]] * 5), ValueError, "NaN"),
}


@pytest.mark.parametrize(("learner", "error_type", "message"), INVALID_LEARNERS.values(), ids=INVALID_LEARNERS)
def test_an_invalid_learner_raises_and_leaves_the_model_unchanged(learner, error_type, message):
    model = AdaBoost(3).fit(X, Y)
    model.learner = learner
    with pytest.raises(error_type, match=message):
        model.fit(X, Y)
    assert model.predict(X).tolist() == Y


def test_a_nan_prediction_names_the_feature_with_missing_values():
    with pytest.raises(ValueError, match="feature 1 has missing values"):
        AdaBoost(learner=lambda: ModuleLearner(nn.Linear(2, 2), epochs=1)).fit([[0, math.nan], [1, 1]], [0, 1])


@pytest.mark.parametrize("learner", [SklearnTree(), nn.Linear(1, 2), "tree"])
def test_an_instance_is_not_a_factory(learner):
    with pytest.raises(ValueError, match=r"function that \w+ a new learner"):
        AdaBoost(learner=learner)


def test_a_learner_without_a_state_dict_cannot_be_saved(tmp_path):
    model = AdaBoost(1, learner=create_stub_learner([0, 0, 1, 1, 1])).fit(X, Y)
    with pytest.raises(ValueError, match="give it a state_dict"):
        model.save(tmp_path / "model")
    assert list(tmp_path.iterdir()) == []
