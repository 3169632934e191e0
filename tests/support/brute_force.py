"""Verifies each round of a stump fit against every possible stump. It shares no code with the package."""

import math
from fractions import Fraction

import numpy as np
import pytest


class SplitCandidates:
    """Every split of some rows on one column, in the order in which ties are broken."""

    def __init__(self, column, is_categorical):
        self.values, self.value_of_row = np.unique(column, return_inverse=True)  # NaN is one value, and comes last
        value_count = len(self.values)
        self.is_categorical = is_categorical
        self.has_missing = bool(value_count and np.isnan(self.values[-1]))
        if is_categorical:
            self.subsets = (np.arange(1, 2**value_count - 1)[:, None] >> np.arange(value_count)) & 1

    def sum_sides(self, stats):
        """Return each candidate's sums of the rows' `stats` on the left and on the right."""
        sums = np.stack([np.bincount(self.value_of_row, column) for column in stats.reshape(len(stats), -1).T], 1)
        sums = sums.reshape(-1, *stats.shape[1:])
        if self.is_categorical:
            return np.tensordot(self.subsets, sums, 1), np.tensordot(1 - self.subsets, sums, 1)
        left = [sums.cumsum(0)[:-1]]
        right = [sums[::-1].cumsum(0)[::-1][1:]]
        if self.has_missing:  # with the missing values on the left. The first scan already separates them alone
            rotated = np.roll(sums, 1, 0)
            left.append(rotated.cumsum(0)[1:-1])
            right.append(rotated[::-1].cumsum(0)[::-1][2:])
        return np.concatenate(left), np.concatenate(right)

    def find_index(self, is_left):
        """Return the index of the candidate with these left rows, and how many candidates take precedence in a tie."""
        left_values = np.unique(self.value_of_row[is_left])
        if self.is_categorical:
            return int((1 << left_values).sum()) - 1, 0
        index = len(left_values) - 1
        if self.has_missing and left_values[-1] == len(self.values) - 1:
            index += len(self.values) - 2
        return index, index


def get_tree_arrays(model):
    return {name: column.cpu().numpy() for name, column in model.trees._asdict().items()}


def verify_split(trees, node, x, is_in_node, sample_weights):
    """Check a split's threshold and its default for values that the node lacks. Return which rows go left."""
    column = x[:, trees["feature"][node]]
    missing_left = trees["missing_left"][node]
    is_missing = np.isnan(column)
    is_present = is_in_node & ~is_missing
    if trees["subset"][node] >= 0:
        left_categories = np.unpackbits(trees["subsets"][trees["subset"][node]], bitorder="little") == 1
        assert (np.delete(left_categories, column[is_present].astype(int)) == missing_left).all()
        is_left = np.where(is_missing, missing_left, left_categories[np.nan_to_num(column).astype(int)])
    else:
        threshold = trees["threshold"][node]
        if math.isfinite(threshold):
            threshold = Fraction(threshold) + Fraction(trees["remainder"][node])
        rounded = math.floor(threshold) if x.dtype.kind == "i" else np.float64(threshold)
        is_left = np.where(is_missing, missing_left, column <= rounded)
        right_values = column[is_present & ~is_left]
        if len(right_values):
            assert_midpoint(threshold, column[is_present & is_left].max().item(), right_values.min().item())
        else:
            assert threshold == math.inf
    if not is_missing[is_in_node].any():
        scale = max(1, 1 / sample_weights[sample_weights > 0].mean())
        counts = np.maximum(1, np.round(sample_weights * scale))
        assert missing_left == (counts[is_in_node & is_left].sum() >= counts[is_in_node & ~is_left].sum())
    return is_left


def assert_midpoint(threshold, low, high):
    assert low <= threshold < high
    if math.isfinite(low) and math.isfinite(high):
        tolerance = 0 if isinstance(low, int) else math.ulp(max(abs(low), abs(high)))
        assert abs(threshold - (Fraction(low) + Fraction(high)) / 2) <= tolerance


def score_candidates(criterion, left, total):
    """Apply the textbook definitions to weights by class: `left` is (2, candidates) and `total` is (2, 1)."""
    sides = np.clip([left, total - left], 0, None)
    if criterion == "error":
        return 1 - 2 * np.minimum(sides[0, 0] + sides[1, 1], sides[0, 1] + sides[1, 0])
    masses = sides.sum(1, keepdims=True)
    p = np.divide(sides, masses, out=np.zeros_like(sides), where=masses > 0)
    if criterion == "gini":
        return 1 - 2 * (masses * p * (1 - p)).sum((0, 1))
    return 1 + (sides * np.log2(p, out=np.zeros_like(p), where=p > 0)).sum((0, 1))


def compute_distribution(initial_distribution, margins):
    log_initial = np.full_like(initial_distribution, -np.inf)
    np.log(initial_distribution, where=initial_distribution > 0, out=log_initial)
    exponents = log_initial - margins
    weights = np.exp(exponents - exponents.max())
    return weights / weights.sum()


def verify_leaf_value(model, value, negative, positive, epsilon):
    """Check the sign and the magnitude of one side's leaf value against its weight in each class."""
    assert value * (positive - negative) >= -1e-9
    if model.fitted_algorithm == "discrete":
        expected = math.log((1 - epsilon) / epsilon) / 2
        tolerance = 1e-9
    else:
        # Weights have a resolution of about 1e-18, which affects the value of a side that is nearly that light.
        tolerance = 1e-9 + 1e-15 / (min(negative, positive) + model.smoothing + 1e-12)
        negative, positive = (weight + max(model.smoothing, 1e-12) for weight in (negative, positive))
        if model.fitted_algorithm == "real":
            expected = abs(math.log(positive / negative) / 2)
        else:
            expected = abs((positive - negative) / (positive + negative))
    assert abs(value) == pytest.approx(model.learning_rate * expected, abs=tolerance)


def verify_stumps(model, x, y, sample_weight=None):
    """Assert that each round's stump, leaf values, ε, α, Z and metrics match their definitions. Return the scores."""
    x = np.asarray(x)
    signs = np.where(np.asarray(y) == model.classes[1], 1.0, -1.0)
    sample_weights = np.ones(len(x)) if sample_weight is None else np.asarray(sample_weight, np.float64)
    is_used = sample_weights > 0
    initial_distribution = sample_weights / sample_weights.sum()
    candidates = [
        SplitCandidates(column[is_used], feature in model.columns.categorical) for feature, column in enumerate(x.T)
    ]
    trees = get_tree_arrays(model)
    history = {name: values.tolist() for name, values in model.history.items()}
    is_discrete = model.fitted_algorithm == "discrete"
    criterion = model.criterion or ("error" if is_discrete else "gini")
    margins = np.zeros(len(x))
    z_product = 1.0

    stumps = zip(model.stumps.feature.tolist(), model.trees.roots.tolist(), model.stumps.votes.tolist(), strict=True)
    for round_index, (feature, root, (left, right)) in enumerate(stumps):
        weights = compute_distribution(initial_distribution, margins)
        class_weights = np.stack([weights * (signs < 0), weights * (signs > 0)])
        # The constant and then each feature's candidates, which is the order in which ties are broken.
        blocks = [np.zeros((2, 1)), *(column.sum_sides(class_weights.T[is_used])[0].T for column in candidates)]
        left_weights = np.hstack(blocks)
        totals = class_weights.sum(1, keepdims=True)
        scores = score_candidates(criterion, left_weights, totals)

        chosen = preceding_count = 0
        is_left = np.ones(len(x), bool)
        if left != right:
            is_left = verify_split(trees, root, x, is_used, sample_weights)
            offset = sum(block.shape[1] for block in blocks[: feature + 1])
            chosen, preceding_count = (offset + index for index in candidates[feature].find_index(is_left[is_used]))
        elif is_discrete and criterion != "error":
            # The best split becomes a constant when the same class has the majority on both sides.
            chosen = preceding_count = int(np.argmax(scores >= scores.max() - 1e-12))
            for negative, positive in left_weights[:, chosen], totals[:, 0] - left_weights[:, chosen]:
                assert left * (positive - negative) >= -1e-9
        assert scores[chosen] >= scores.max() - 2e-11, f"round {round_index + 1} is not optimal"
        is_tied = scores[:preceding_count] >= scores.max() - 1e-13
        assert not is_tied.any(), f"round {round_index + 1} skipped an earlier tie"

        steps = signs * np.where(is_left, left, right)
        epsilon = history["epsilon"][round_index]
        sides = [
            (value, *class_weights[:, rows].sum(1))
            for value, rows in ((left, is_left), (right, ~is_left))
            if rows.any()
        ]
        expected_epsilon = sum(negative if value > 0 else positive for value, negative, positive in sides)
        assert epsilon == pytest.approx(expected_epsilon, rel=1e-9, abs=0)
        assert history["alpha"][round_index] == pytest.approx(weights @ np.abs(steps), rel=1e-9, abs=1e-15)
        if epsilon > 0:
            for side in sides:
                verify_leaf_value(model, *side, epsilon)
        z = weights @ np.exp(-steps)
        margins = margins + steps
        z_product *= z
        expected = {
            "z": z,
            "bound": z_product,
            "exp_loss": initial_distribution[is_used] @ np.exp(-margins[is_used]),
            "train_error": initial_distribution[margins <= 0].sum(),
        }
        actual = {name: history[name][round_index] for name in expected}
        assert actual == pytest.approx(expected, rel=1e-9, abs=0)
        assert actual["train_error"] <= actual["bound"] * (1 + 1e-9)
        assert actual["bound"] <= history["bound_exp"][round_index] * (1 + 1e-9)

    np.testing.assert_allclose(model.margins.cpu(), margins, atol=1e-9)
    final_distribution = compute_distribution(initial_distribution, margins)
    np.testing.assert_allclose(model.weights.cpu(), final_distribution, rtol=1e-9, atol=1e-300)
    return margins * signs
