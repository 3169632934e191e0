"""Every split of every tree against brute force, and the constraints on a tree."""

import numpy as np
import pytest
import torch
from sklearn.tree import DecisionTreeClassifier, DecisionTreeRegressor

from tests.support import tables
from tests.support.brute_force_trees import verify_adaboost_trees, verify_gradient_trees
from torchboost import AdaBoost, GradientBoosting, LogitBoost, Stop

CRITERIA = ["error", "gini", "entropy"]
XOR_X = [[0.0, 0], [0, 1], [1, 0], [1, 1]]
XOR_Y = [0, 1, 1, 0]


def get_problem_size(target):
    """Return the numbers of rows, features and rounds that suit the backend's speed."""
    if target.is_interpreted:
        return 40, 2, 2
    return (300, 3, 5) if target.name == "reference" else (1200, 4, 6)


def get_generators(target, seed):
    """Return all dataset generators or, in the interpreter, the one that `seed` selects."""
    return [tables.GENERATORS[seed % len(tables.GENERATORS)]] if target.is_interpreted else tables.GENERATORS


@pytest.mark.slow
@pytest.mark.parametrize("criterion", CRITERIA)
@pytest.mark.parametrize(("algorithm", "class_count"), [("discrete", 2), ("discrete", 5), ("real", 2), ("gentle", 3)])
def test_every_adaboost_split_is_optimal(target, criterion, algorithm, class_count):
    seed = 3 * (class_count + len(algorithm)) + CRITERIA.index(criterion)
    rng = np.random.default_rng(seed)
    row_count, feature_count, rounds = get_problem_size(target)
    for generator in get_generators(target, seed):
        x, y = generator(rng, row_count, feature_count)
        y = tables.split_into_classes(rng, x, y, class_count)
        weights = [None, rng.random(row_count), tables.draw_extreme_weights(rng, row_count)][rng.integers(3)]
        if weights is not None:
            weights[np.unique(y, return_index=True)[1]] = 1
        constraints = {
            "depth": int(rng.integers(2 if class_count == 2 else 1, 4 if target.is_interpreted else 6)),
            "min_leaf_rows": int(rng.choice([1, 7])) if weights is None else 1,
            "max_leaves": rng.choice([None, None, 5]),
        }
        model = AdaBoost(rounds, rng.choice([0.3, 1, 1.6]), algorithm=algorithm, criterion=criterion, **constraints)
        scores = verify_adaboost_trees(model.fit(target.to_tensor(x), y, weights), x, y, weights)
        np.testing.assert_allclose(model(target.to_tensor(x)).cpu(), scores, rtol=1e-6, atol=1e-6)


@pytest.mark.slow
@pytest.mark.parametrize("l2", [0, 2.5])
@pytest.mark.parametrize("depth", [1, 4])
def test_every_newton_split_is_optimal(target, l2, depth):
    rng = np.random.default_rng(depth)
    row_count, feature_count, rounds = get_problem_size(target)
    for generator in get_generators(target, depth + int(l2)):
        x, labels = generator(rng, row_count, feature_count)
        y = 1e6 + labels + rng.standard_t(2, row_count)
        weights = rng.integers(0, 4, row_count) if rng.random() < 0.5 else None
        model = GradientBoosting(
            rounds, 0.5, loss="squared", l2=l2, depth=depth, max_leaves=None, feature_share=1, exact=True
        )
        model.fit(target.to_tensor(x), y, weights)

        def differentiate(scores, y=y[:, None]):
            return (y - scores)[:, 0] ** 2 / 2, y - scores, np.ones_like(y)

        assert float(model.base) == pytest.approx(np.average(y, weights=weights), rel=1e-14)
        verify_gradient_trees(model, x, y, float(model.base), differentiate, sample_weight=weights)


@pytest.mark.slow
def test_large_nodes_on_several_threads(set_thread_count):
    set_thread_count(2)
    rng = np.random.default_rng(0)
    x, y = tables.make_gaussian(rng, 40_000, 8)
    for class_count, algorithm in (2, "real"), (4, "discrete"):
        labels = tables.split_into_classes(rng, x, y, class_count)
        verify_adaboost_trees(AdaBoost(3, depth=3, algorithm=algorithm).fit(x, labels), x, labels)


@pytest.mark.slow
def test_more_nodes_than_histogram_slots(monkeypatch):
    monkeypatch.setattr("torchboost.kernels.cpu.trees.engine.MAX_HISTOGRAM_BYTES", 200_000)
    x, y = tables.make_gaussian(np.random.default_rng(0), 2000, 3)
    verify_adaboost_trees(AdaBoost(2, depth=9).fit(x, y), x, y)


@pytest.mark.parametrize("criterion", ["gini", "entropy"])
def test_a_tree_matches_sklearn(criterion):
    rng = np.random.default_rng(1)
    x, y = tables.make_gaussian(rng, 4000, 5)
    y = tables.split_into_classes(rng, x, y, 4)
    train = x[:2000], y[:2000], 1 + rng.random(2000) / 3
    expected = DecisionTreeClassifier(criterion=criterion, max_depth=4, min_samples_leaf=30).fit(*train)
    model = AdaBoost(1, algorithm="discrete", criterion=criterion, depth=4, min_leaf_rows=30).fit(*train)
    assert (model.predict(x) == expected.predict(x)).all()
    np.testing.assert_allclose(model.importances, expected.feature_importances_, atol=1e-9)


@pytest.mark.parametrize("interaction", [0, 3], ids=["decreasing gains", "increasing gains"])
def test_max_leaves_gives_the_best_first_tree(interaction):
    x = np.random.default_rng(2).standard_normal((3000, 3))
    y = np.exp(x[:, 0]) + x[:, 1] / 4 + interaction * np.sign(x[:, 1]) * x[:, 2]
    for max_leaves in 2, 3, 4, 7, 20:
        model = GradientBoosting(
            1, 1, loss="squared", l2=0, depth=30, max_leaves=max_leaves, feature_share=1, exact=True
        )
        assert (model.fit(x, y).trees.feature < 0).sum() == max_leaves
        expected = DecisionTreeRegressor(max_leaf_nodes=max_leaves).fit(x, y).predict(x)
        np.testing.assert_allclose(model.predict(x), expected)


def test_xor_is_fitted_through_a_split_without_gain(target):
    x = target.to_tensor(XOR_X)
    models = [AdaBoost(3, depth=2, criterion=criterion) for criterion in CRITERIA]
    for model in *models, LogitBoost(2, depth=2), GradientBoosting(2, feature_share=1):
        assert model.fit(x, XOR_Y).predict(x).tolist() == XOR_Y


def test_splits_that_lead_to_no_gain_are_pruned():
    x = np.arange(40.0).repeat(2)[:, None]
    y = np.tile([0, 1], 40)
    y[:2] = 1
    assert AdaBoost(1, depth=6).fit(x, y).trees.threshold.tolist() == [0.5, 0, 0]


def test_a_perfect_tree_outweighs_all_earlier_rounds(target):
    x = target.to_column(range(1, 7))
    y = [0, 1, 0, 0, 0, 1]
    model = AdaBoost(10, depth=2).fit(x, y)
    assert (model.predict(x).tolist(), model.stop_reason) == (y, Stop.PERFECT)
    assert model.round_count > 1


@pytest.mark.parametrize(
    ("x", "y", "weights"),
    [
        ([1, 2, 3, 4, 5, 5, 5], [0, 0, 1, 1, 0, 1, 0], [1, 1, 1, 1, 1, 1e-30, 1e-30]),
        ([1, 2, 3, 4, 5, 6, 5], [0, 0, 1, 1, 2, 2, 0], [1, 1, 1, 1, 1, 1, 1e-30]),
    ],
    ids=["two classes", "three classes"],
)
def test_a_tree_with_a_tiny_error_is_not_perfect(target, x, y, weights):
    model = AdaBoost(2, algorithm="discrete", depth=2).fit(target.to_column(x), y, weights)
    assert model.history["epsilon"][0] == pytest.approx(1e-30 / sum(weights), rel=1e-9, abs=0)
    assert model.round_count == 2


@pytest.mark.slow
@pytest.mark.parametrize("depth", [1, 3])
def test_inexact_splits_match_exact_splits_of_the_bin_codes(target, depth):
    row_count, bin_count = 1024, 256
    if target.is_interpreted:  # its sorted index, which only stumps use here, has 8 bins
        row_count, bin_count = (64, 8) if depth == 1 else (512, 256)
    bin_size = row_count // bin_count
    x, y = tables.make_gaussian(np.random.default_rng(3), row_count, 2)
    codes = target.to_tensor(x.argsort(0).argsort(0) // bin_size)
    model = AdaBoost(2 if target.is_interpreted else 20, depth=depth, exact=False).fit(target.to_tensor(x), y)
    torch.testing.assert_close(model(target.to_tensor(x)), AdaBoost(model.rounds, depth=depth).fit(codes, y)(codes))
    trees = model.trees.to(torch.device("cpu"))
    is_split = trees.feature >= 0
    left_counts = (x[:, trees.feature[is_split]] <= trees.threshold[is_split].numpy()).sum(0)
    assert not (left_counts % bin_size).any()


@pytest.mark.slow
def test_trees_are_independent_of_thread_count_and_row_order(set_thread_count):
    rng = np.random.default_rng(4)
    x, y = tables.make_mirrored(rng, 9000, 6)
    y = tables.split_into_classes(rng, x, y, 3)
    order = rng.permutation(9000)
    for model in AdaBoost(15, depth=5), AdaBoost(15, depth=5, algorithm="real"), GradientBoosting(15):
        set_thread_count(1)
        expected = model.fit(x, y).trees
        set_thread_count(2)
        torch.testing.assert_close(model.fit(x, y).trees, expected, rtol=0, atol=0)
        torch.testing.assert_close(model.fit(x[order], y[order]).trees, expected, rtol=0, atol=1e-11)
        assert torch.get_num_threads() == 2


def test_integer_weights_equal_repeated_rows():
    rng = np.random.default_rng(5)
    x, labels = tables.make_gaussian(rng, 300, 3)
    counts = rng.integers(0, 4, 300)
    classifiers = AdaBoost(8, depth=3, min_leaf_rows=9), LogitBoost(8, depth=2, l2=3), GradientBoosting(8)
    regressors = (GradientBoosting(8, loss=loss, depth=3) for loss in ("squared", "absolute", "huber"))
    for model in *classifiers, *regressors:
        y = labels if model.classifies else x.sum(1) + labels
        expected = model.fit(x, y, counts)(x)
        torch.testing.assert_close(model.fit(x.repeat(counts, 0), y.repeat(counts))(x), expected)
