"""The leaf value rules of Real and Gentle AdaBoost, and their split criteria."""

import math

import numpy as np
import pytest
import torch
from sklearn.tree import DecisionTreeClassifier, DecisionTreeRegressor

from tests.support import tables
from tests.support.worked_examples import OVERLAPPING_EXAMPLE, SEPARABLE_EXAMPLE
from torchboost import AdaBoost, Stop
from torchboost.cli.datasets import generate_nested_spheres

real_and_gentle = pytest.mark.parametrize("algorithm", ["real", "gentle"])


@pytest.mark.parametrize(("algorithm", "leaf_value"), [("real", math.log(3) / 2), ("gentle", 0.5)])
def test_leaf_values_of_one_round_match_the_worked_example(target, algorithm, leaf_value):
    model = target.fit(
        target.to_column(OVERLAPPING_EXAMPLE[0]), OVERLAPPING_EXAMPLE[1], rounds=1, algorithm=algorithm, smoothing=0
    )
    assert model(target.to_column([1, 2], torch.float64)).tolist() == pytest.approx(
        [-leaf_value, leaf_value], abs=1e-10
    )
    assert model.history["z"] == pytest.approx(0.75 * math.exp(-leaf_value) + 0.25 * math.exp(leaf_value))


@real_and_gentle
def test_separable_data_gives_a_perfect_and_finite_fit(target, algorithm):
    x = target.to_column(SEPARABLE_EXAMPLE[0])
    model = target.fit(x, SEPARABLE_EXAMPLE[1], rounds=1000, algorithm=algorithm)
    assert (model.predict(x).tolist(), model.stop_reason) == (SEPARABLE_EXAMPLE[1], Stop.PERFECT)
    assert all(values.isfinite().all() for values in (model(x), *model.history.values()))


@real_and_gentle
@pytest.mark.parametrize("learning_rate", [1, 2])
@pytest.mark.parametrize("generate_data", [tables.make_gaussian, tables.make_rare_class, tables.make_nearly_separable])
def test_pure_leaves_stay_finite_without_smoothing(algorithm, learning_rate, generate_data):
    x, y = generate_data(np.random.default_rng(0), 300, 4)
    model = AdaBoost(3000, learning_rate, algorithm=algorithm, smoothing=0).fit(x, y)
    assert all(values.isfinite().all() for values in (model(x), *model.history.values()))
    assert (model.history["bound"] <= model.history["bound_exp"] * (1 + 1e-9)).all()
    assert model.history["exp_loss"][-1] == pytest.approx(float((-model.margins).exp().mean()), rel=1e-9, abs=1e-300)


@real_and_gentle
def test_xor_has_no_learner(algorithm):
    with pytest.warns(UserWarning, match="more depth"):
        model = AdaBoost(algorithm=algorithm).fit([[0, 0], [0, 1], [1, 0], [1, 1]], [0, 1, 1, 0])
    assert model.stop_reason == Stop.CHANCE


def test_gini_criterion_can_choose_a_split_with_higher_error(target):
    x = [[0.0, 0], [0, 1], [1, 1], [0, 1], [1, 1]]
    model = target.fit(x, [0, 0, 0, 1, 1], [19, 11, 10, 10, 30], rounds=1, criterion="gini")
    assert model.stumps.feature.tolist() == [1]
    assert model.history["epsilon"] == pytest.approx(0.2625)


@pytest.mark.parametrize(("algorithm", "criterion"), [("gentle", "gini"), ("real", "gini"), ("real", "entropy")])
def test_matches_the_published_algorithms_on_scikit_learn_trees(algorithm, criterion):
    x, y = tables.make_low_cardinality(np.random.default_rng(1), 2000, 5)
    x = x.astype(np.float64)
    y = 2 * y - 1
    scores = np.zeros(2000)
    for _ in range(12):
        weights = np.exp(-y * scores)
        if algorithm == "gentle":
            scores += DecisionTreeRegressor(max_depth=1).fit(x, y, weights).predict(x)
        else:
            p = DecisionTreeClassifier(max_depth=1, criterion=criterion).fit(x, y, weights).predict_proba(x)
            scores += np.log(p[:, 1] / p[:, 0]) / 2
    model = AdaBoost(12, algorithm=algorithm, criterion=criterion, smoothing=0).fit(x, y)
    np.testing.assert_allclose(model(x), scores, atol=1e-8)


@real_and_gentle
def test_elements_of_statistical_learning_figure_10_2(algorithm):
    x, y = generate_nested_spheres(12_000, seed=0)
    model = AdaBoost(400, algorithm=algorithm).fit(x[:2000], y[:2000], validation=(x[2000:], y[2000:]))
    print(f"{algorithm}: {model.history['validation_error'][-1]:.2%}")
    assert model.history["validation_error"][-1] <= 0.062
