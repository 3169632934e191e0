"""Discrete AdaBoost on two-class stumps, against results worked out by hand, on every backend."""

import math

import numpy as np
import pytest
import torch

from tests.support.brute_force import verify_stumps
from tests.support.worked_examples import INTERVAL_EXAMPLE, OVERLAPPING_EXAMPLE, SEPARABLE_EXAMPLE
from torchboost import Stop


def test_li_hang_textbook_example(target):
    model = target.fit(target.to_column(range(10)), [1, 1, 1, -1, -1, -1, 1, 1, 1, -1], rounds=3)
    assert model.stumps.threshold.tolist() == [2.5, 8.5, 5.5]
    assert model.history["epsilon"].tolist() == pytest.approx([3 / 10, 3 / 14, 2 / 11], abs=1e-14)
    assert model.history["alpha"].tolist() == pytest.approx([0.42365, 0.64964, 0.75204], abs=1e-5)
    assert model.history["train_error"].tolist() == [0.3, 0.3, 0]


def test_constant_learners_are_candidates(target):
    x = target.to_column(INTERVAL_EXAMPLE[0])
    model = target.fit(x, INTERVAL_EXAMPLE[1], rounds=3)
    assert model.history["epsilon"].tolist() == pytest.approx([1 / 5, 1 / 4, 1 / 6], abs=1e-14)
    assert model.predict(x).tolist() == INTERVAL_EXAMPLE[1]
    assert sum(left == right for left, right in model.stumps.votes.tolist()) == 1


def test_default_criterion_minimizes_the_error_rather_than_gini_impurity(target):
    x = [[0.0, 0], [0, 1], [1, 1], [0, 1], [1, 1]]
    model = target.fit(x, [0, 0, 0, 1, 1], [19, 11, 10, 10, 30], rounds=1)
    assert model.stumps.feature.tolist() == [0]
    assert model.history["epsilon"].tolist() == pytest.approx([0.25], abs=1e-14)


def test_probabilities_are_the_class_frequencies(target):
    model = target.fit(target.to_column(OVERLAPPING_EXAMPLE[0]), OVERLAPPING_EXAMPLE[1], rounds=1)
    expected = target.to_tensor([[0.75, 0.25], [0.25, 0.75]])
    torch.testing.assert_close(model.predict_proba(target.to_column([1, 2])), expected)


def test_fit_ends_when_no_stump_is_better_than_chance(target):
    model = target.fit(target.to_column(OVERLAPPING_EXAMPLE[0]), OVERLAPPING_EXAMPLE[1], rounds=50)
    assert (model.stop_reason, model.round_count) == (Stop.CHANCE, 1)
    assert model.margins.abs().tolist() == pytest.approx([math.log(3) / 2] * 8)


@pytest.mark.parametrize("learning_rate", [0.001, 1, 2])
def test_perfect_learner_ends_the_fit(target, learning_rate):
    x = target.to_column(SEPARABLE_EXAMPLE[0])
    model = target.fit(x, SEPARABLE_EXAMPLE[1], rounds=50, learning_rate=learning_rate)
    assert model.stop_reason == Stop.PERFECT
    assert {len(metric_history) for metric_history in model.history.values()} == {1}
    assert model.history["epsilon"] == 0
    assert model.history["alpha"].isfinite()
    assert model.predict(x).tolist() == SEPARABLE_EXAMPLE[1]
    verify_stumps(model, x.cpu(), SEPARABLE_EXAMPLE[1])


def test_perfect_learner_outweighs_earlier_rounds(target):
    x = target.to_column([1, 2, 3])
    y = [0, 0, 1]
    model = target.fit(x, y, [1, 1, 1e-40])  # the constant ties with the perfect stump, and comes first
    assert (model.stop_reason, model.round_count) == (Stop.PERFECT, 2)
    assert model.predict(x).tolist() == y


def test_xor_gives_equal_probabilities_and_a_warning(target):
    x = target.to_tensor([[0.0, 0], [0, 1], [1, 0], [1, 1]])
    with pytest.warns(UserWarning, match="more depth"):
        model = target.fit(x, [0, 1, 1, 0])
    assert model.stop_reason == Stop.CHANCE
    assert model.predict_proba(x).tolist() == [[0.5, 0.5]] * 4
    assert list(model.staged(x)) == []


def test_first_of_duplicated_columns_is_chosen(target):
    assert target.fit(
        target.to_column(SEPARABLE_EXAMPLE[0]).repeat(1, 20), SEPARABLE_EXAMPLE[1]
    ).stumps.feature.tolist() == [0]


@pytest.mark.parametrize(
    ("values", "dtype"),
    [
        (np.arange(1, 6) * 1e-9, torch.float32),
        (np.arange(1, 6) + 1_700_000_000, torch.float64),
        (np.arange(1, 6) + 1_700_000_000, torch.int64),
        (np.arange(1, 6) + 1_700_000_000, torch.int32),
        (np.arange(-5, 0) + 2**62 + 2**62 - 1, torch.int64),
        (np.arange(5) + -(2**63), torch.int64),
        (np.arange(5) * 5e-324, torch.float64),
        (np.arange(5) * 2.0**-149, torch.float32),
        (1 + np.arange(5) * 2.0**-23, torch.float32),
        (1 + np.arange(5) * 2.0**-10, torch.float16),
        ([0, 1, 1.7e308, 1.75e308, math.inf], torch.float64),
        ([-math.inf] * 3 + [math.inf] * 2, torch.float32),
        ([0, 1, 2, math.inf, math.inf], torch.float32),
        ([0, 0, 0, 1, 1], torch.bool),
        ([0, 127, 254, 255, 255], torch.uint8),
    ],
)
def test_any_two_values_can_be_separated(target, values, dtype):
    x = target.to_column(values, dtype)
    y = [0, 0, 0, 1, 1]
    assert target.fit(x, y, rounds=2).predict(x).tolist() == y


@pytest.mark.parametrize("tiny", [1e-8, 1e-30, 1e-300])
def test_tiny_error_is_not_a_perfect_fit(target, tiny):
    x = target.to_column(INTERVAL_EXAMPLE[0])
    weights = [1, 1, 1, 1, tiny]
    model = target.fit(x, INTERVAL_EXAMPLE[1], weights, rounds=5)
    assert model.history["epsilon"][0] == pytest.approx(tiny / (4 + tiny), rel=1e-12, abs=0)
    assert model.stop_reason == Stop.ROUNDS
    verify_stumps(model, x.cpu(), INTERVAL_EXAMPLE[1], weights)


def test_error_that_underflows_is_not_a_perfect_fit(target):
    model = target.fit(target.to_column(INTERVAL_EXAMPLE[0]), INTERVAL_EXAMPLE[1], [1e300] * 4 + [1e-300], rounds=3)
    assert model.history["alpha"][0] == pytest.approx((math.log(4) + 600 * math.log(10)) / 2)
    assert model.stop_reason == Stop.ROUNDS


@pytest.mark.slow
def test_one_flipped_label_in_a_million(target):
    if target.is_interpreted:
        pytest.skip("too large for the interpreter")
    x = np.random.default_rng(0).standard_normal((1_000_000, 2), np.float32)
    y = x[:, 0] > 0
    y[0] ^= True
    model = target.fit(x, y, rounds=6)
    assert model.history["epsilon"][0] == pytest.approx(1e-6, rel=1e-12, abs=0)
    assert model.stop_reason == Stop.ROUNDS
    verify_stumps(model, x, y)
