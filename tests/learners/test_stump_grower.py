"""Seeded property tests of two-class stumps: every round against brute force, and the invariances of a model."""

import numpy as np
import pytest
import torch

from tests.support import tables
from tests.support.brute_force import verify_stumps
from torchboost import AdaBoost, Stop
from torchboost.boosting.adaboost import LEAF_RULES
from torchboost.kernels.criteria import CRITERIA


def get_cases(target, shard, shard_count):
    """Return (generator, seed) pairs. The interpreter is slow, so it gets only one shard of the generators."""
    generators = tables.GENERATORS[shard::shard_count] if target.is_interpreted else tables.GENERATORS
    return [(generator, seed) for generator in generators for seed in range(3 if target.name == "cpu" else 1)]


def get_split_columns(model):
    return [column for name, column in model.stumps._asdict().items() if name != "votes"]


def assert_same_stumps(actual, expected, tolerance=0.0):
    torch.testing.assert_close(
        get_split_columns(actual), get_split_columns(expected), rtol=0, atol=0, equal_nan=True, check_device=False
    )
    torch.testing.assert_close(actual.stumps.votes, expected.stumps.votes, rtol=0, atol=tolerance, check_device=False)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("shard", "is_weighted", "learning_rate"), [(0, False, 1.0), (1, True, 1.0), (2, False, 0.3), (3, True, 1.8)]
)
def test_every_round_matches_brute_force(target, shard, is_weighted, learning_rate):
    for generator, seed in get_cases(target, shard, 4):
        rng = np.random.default_rng([seed, tables.GENERATORS.index(generator), is_weighted, int(10 * learning_rate)])
        row_count, rounds = (rng.integers(100, 200), 9) if target.is_interpreted else (rng.integers(20, 1500), 80)
        x, y = generator(rng, row_count, rng.integers(1, 4 if target.is_interpreted else 7))
        weights = tables.draw_extreme_weights(rng, row_count) if is_weighted else None
        model = target.fit(x, y, weights, rounds=rounds, learning_rate=learning_rate)
        scores = verify_stumps(model, x, y, weights)
        np.testing.assert_allclose(model(target.to_tensor(x)).cpu(), scores, rtol=1e-6, atol=1e-9)


@pytest.mark.slow
@pytest.mark.parametrize("criterion", CRITERIA)
@pytest.mark.parametrize("algorithm", LEAF_RULES)
def test_every_leaf_rule_and_criterion_matches_brute_force(target, criterion, algorithm):
    shard = 3 * [*CRITERIA].index(criterion) + [*LEAF_RULES].index(algorithm)
    for generator, seed in get_cases(target, shard, 9):
        rng = np.random.default_rng([seed, tables.GENERATORS.index(generator), len(criterion), len(algorithm)])
        row_count, rounds = (rng.integers(100, 200), 4) if target.is_interpreted else (rng.integers(20, 2500), 50)
        x, y = generator(rng, row_count, rng.integers(1, 4))
        weights = tables.draw_extreme_weights(rng, row_count) if rng.random() < 0.4 else None
        settings = {"learning_rate": rng.choice([0.3, 1, 1, 1.7]), "smoothing": rng.choice([1e-6, 1e-4, 0.01])}
        model = target.fit(x, y, weights, rounds=rounds, algorithm=algorithm, criterion=criterion, **settings)
        scores = verify_stumps(model, x, y, weights)
        np.testing.assert_allclose(model(target.to_tensor(x)).cpu(), scores, rtol=1e-6, atol=1e-9)


@pytest.mark.slow
@pytest.mark.parametrize("generator", tables.GENERATORS)
def test_threaded_fits_match_brute_force(generator, set_thread_count):
    set_thread_count(3)
    x, y = generator(np.random.default_rng(tables.GENERATORS.index(generator)), 14_000, 29)
    verify_stumps(AdaBoost(rounds=25).fit(x, y), x, y)


@pytest.mark.slow
@pytest.mark.parametrize("learning_rate", [0.05, 1.0, 1.95])
@pytest.mark.parametrize(("algorithm", "criterion"), [("discrete", "error"), ("real", "gini"), ("gentle", "entropy")])
def test_cached_score_bounds_hold_over_a_long_fit(learning_rate, algorithm, criterion):
    x, y = tables.make_gaussian(np.random.default_rng(1), 3000, 3)
    verify_stumps(AdaBoost(600, learning_rate, algorithm=algorithm, criterion=criterion).fit(x, y), x, y)


@pytest.mark.slow
@pytest.mark.parametrize("generator", tables.GENERATORS)
@pytest.mark.parametrize(("is_weighted", "algorithm"), [(False, "discrete"), (True, "discrete"), (True, "real")])
def test_the_model_is_independent_of_row_order_and_thread_count(generator, is_weighted, algorithm, set_thread_count):
    rng = np.random.default_rng(5)
    x, y = generator(rng, 20_000, 27)
    weights = tables.draw_extreme_weights(rng, len(x)) if is_weighted else np.ones(len(x))
    set_thread_count(1)
    expected = AdaBoost(150, algorithm=algorithm).fit(x, y, weights if is_weighted else None)
    for thread_count in (2, 4):
        set_thread_count(thread_count)
        order = rng.permutation(len(x))
        assert_same_stumps(AdaBoost(150, algorithm=algorithm).fit(x[order], y[order], weights[order]), expected)


@pytest.mark.slow
@pytest.mark.parametrize("generator", [tables.make_low_cardinality, tables.make_mirrored, tables.make_rare_class])
def test_backends_choose_the_same_stumps(target, generator, monkeypatch):
    x, y = generator(np.random.default_rng(2), 60, 3)
    model = target.fit(x, y, rounds=25 if target.is_interpreted else 400)
    monkeypatch.undo()
    assert_same_stumps(model, AdaBoost(model.rounds).fit(x, y), 1e-11)


def test_integer_weights_equal_repeated_rows(target):
    rng = np.random.default_rng(3)
    x, y = tables.make_gaussian(rng, 50, 2)
    counts = rng.integers(0, 4, len(x))
    repeated = target.fit(x.repeat(counts, 0), y.repeat(counts), rounds=10)
    assert_same_stumps(target.fit(x, y, counts, rounds=10), repeated, 1e-12)


@pytest.mark.parametrize("scale", [1e-300, 1e300])
def test_the_model_is_independent_of_the_scale_of_the_weights(scale):
    rng = np.random.default_rng(4)
    x, y = tables.make_gaussian(rng, 200, 3)
    weights = rng.random(len(x)) + 0.1
    assert_same_stumps(AdaBoost(50).fit(x, y, weights * scale), AdaBoost(50).fit(x, y, weights), 1e-11)


@pytest.mark.slow
@pytest.mark.parametrize("generator", [tables.make_gaussian, tables.make_rare_class])
def test_weights_stay_finite_over_100_000_rounds(generator):
    x, y = generator(np.random.default_rng(6), 100, 8)
    model = AdaBoost(rounds=100_000).fit(x, y)
    assert model.stop_reason == Stop.ROUNDS
    assert model.margins.min() > 1000  # far past where exp(−margin) underflows
    assert all(values.isfinite().all() for values in model.history.values())
    assert model.weights.sum() == pytest.approx(1)

    # The last stump is optimal for the weights before its round, and has error ½ under the weights after it.
    feature, threshold, _, (left, right), *_ = (column[-1].tolist() for column in model.stumps)
    steps = (2 * y - 1) * np.where(x[:, feature] <= threshold, left, right)
    previous_weights = torch.softmax(torch.from_numpy(steps) - model.margins, 0).numpy()
    signed_weights = previous_weights * (2 * y - 1)
    best_edge = np.abs(2 * signed_weights[x.argsort(0)].cumsum(0) - signed_weights.sum()).max()
    assert model.history["epsilon"][-1] == pytest.approx((1 - best_edge) / 2, abs=1e-9)
    assert model.weights[steps < 0].sum() == pytest.approx(0.5, abs=1e-9)
