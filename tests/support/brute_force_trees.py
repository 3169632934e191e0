"""Verifies each node of a tree fit against every possible split. It shares no code with the package."""

import math

import numpy as np
import pytest
from scipy.special import logsumexp, softmax, xlogy

from tests.support.brute_force import SplitCandidates, get_tree_arrays, verify_split


def compute_impurity(criterion, weights):
    """Return the weighted impurity of (..., outputs, classes) weights, summed over the outputs."""
    weights = np.clip(weights, 0, None)
    mass = weights.sum(-1)
    p = weights / np.maximum(mass, 1e-300)[..., None]
    if criterion == "error":
        return (mass - weights.max(-1)).sum(-1)
    return (weights * (1 - p) if criterion == "gini" else -xlogy(weights, p)).sum((-1, -2))


def verify_tree(model, round_index, x, sample_weights, stats, compute_cost, cost_scale):
    """Assert that every split of one tree is optimal, and return each leaf's (row mask, value).

    `stats` has an entry for each row, and `compute_cost` maps a sum of entries to the cost of one side of a split.
    """
    trees = get_tree_arrays(model)
    min_leaf_rows = model.min_leaf_rows or 1
    tolerance = 1e-10 * cost_scale
    leaves = []
    queue = [(trees["roots"][round_index], 0, np.ones(len(x), bool))]
    for node, depth, is_in_node in queue:
        is_used = is_in_node & (sample_weights > 0)
        rows = np.flatnonzero(is_used)
        assert trees["rows"][node] == len(rows) >= min_leaf_rows
        assert depth <= model.depth
        candidates = [
            SplitCandidates(column, feature in model.columns.categorical) for feature, column in enumerate(x[rows].T)
        ]
        feature_costs = []
        for column in candidates:
            left_sums, right_sums = column.sum_sides(stats[rows])
            is_allowed = np.minimum(*column.sum_sides(np.ones(len(rows)))) >= min_leaf_rows
            feature_costs.append(np.where(is_allowed, compute_cost(left_sums) + compute_cost(right_sums), np.inf))
        costs = np.concatenate(feature_costs)
        unsplit_cost = compute_cost(stats[rows].sum(0))

        feature, link = trees["feature"][node], trees["link"][node]
        if feature < 0:
            leaves.append((is_in_node, trees["votes"][link]))
            if depth < model.depth and model.max_leaves is None and len(costs):
                assert unsplit_cost <= costs.min() + tolerance, f"round {round_index + 1} omits a split with gain"
            continue
        is_left = verify_split(trees, node, x, is_used, sample_weights)
        queue += [(link, depth + 1, is_in_node & is_left), (link + 1, depth + 1, is_in_node & ~is_left)]
        offset = sum(map(len, feature_costs[:feature]))
        chosen, preceding_count = (offset + index for index in candidates[feature].find_index(is_left[rows]))
        assert costs[chosen] <= costs.min() + tolerance, f"round {round_index + 1} is not optimal"
        is_tied = costs[:preceding_count] <= costs.min() + 1e-14 * abs(unsplit_cost)
        assert not is_tied.any(), f"round {round_index + 1} skipped an earlier tie"
    assert len(leaves) <= (model.max_leaves or math.inf)
    return leaves


def convert_inputs(model, x, y, sample_weight):
    sample_weights = np.ones(len(x)) if sample_weight is None else np.asarray(sample_weight, np.float64)
    history = {name: values.numpy() for name, values in model.history.items()}
    return np.asarray(x), np.asarray(y), sample_weights, history


def encode_signs(model, y):
    """Return (rows, outputs) targets of ±1."""
    signs = np.where(y[:, None] == np.array(model.classes), 1.0, -1.0)
    return signs[:, 1:] if len(model.classes) == 2 else signs


def compute_margins(scores, signs):
    if signs.shape[1] == 1:
        return (scores * signs)[:, 0]
    return (scores[signs > 0] - np.where(signs > 0, -np.inf, scores).max(1)) / 2


def verify_adaboost_trees(model, x, y, sample_weight=None):
    """Verify a fit of two classes, SAMME or AdaBoost.MH, and return its scores."""
    x, y, sample_weights, history = convert_inputs(model, x, y, sample_weight)
    initial_distribution = sample_weights / sample_weights.sum()
    signs = encode_signs(model, y)
    class_count = len(model.classes)
    is_discrete = model.fitted_algorithm == "discrete"
    is_samme = is_discrete and class_count > 2
    criterion = model.criterion or ("error" if is_discrete and model.depth == 1 and class_count == 2 else "gini")
    has_weight = signs > 0 if is_samme else np.ones_like(signs, bool)  # for each pair of a row and an output
    scores = np.zeros_like(signs)

    def compute_log_weights():
        with np.errstate(divide="ignore"):
            return np.log(initial_distribution[:, None] * has_weight / has_weight[0].sum()) - signs * scores

    for round_index in range(len(history["alpha"])):
        actual = {name: values[round_index] for name, values in history.items()}
        previous_log_loss = logsumexp(compute_log_weights())
        weights = softmax(compute_log_weights())
        stats = weights[:, None] if is_samme else np.stack([weights * (signs < 0), weights * (signs > 0)], 2)
        leaves = verify_tree(
            model, round_index, x, sample_weights, stats, lambda sums: compute_impurity(criterion, sums), 1
        )
        steps = np.zeros_like(scores)
        for is_in_leaf, value in leaves:
            steps[is_in_leaf] = value
        epsilon = weights[(steps > 0) != (signs > 0)].sum()
        assert actual["epsilon"] == pytest.approx(epsilon, rel=1e-9, abs=0 if is_discrete else 1e-12)

        for is_in_leaf, value in leaves if actual["epsilon"] > 0 else ():
            sums = stats[is_in_leaf].sum(0)
            if is_discrete:
                alpha = model.learning_rate * (math.log((1 - epsilon) / epsilon) + math.log(class_count - 1)) / 2
                assert actual["alpha"] == pytest.approx(alpha, abs=1e-9)
                label = value.argmax() if is_samme else int(value[0] > 0)
                assert sums[0, label] >= sums.max() - 1e-11
                expected = 2 * alpha * ((np.arange(class_count) == label) - 1 / class_count)[-len(value) :]
            else:
                negative, positive = sums.T + model.smoothing
                mean = (positive - negative) / (positive + negative)
                expected = model.learning_rate * (np.arctanh(mean) if model.fitted_algorithm == "real" else mean)
            assert value == pytest.approx(expected, abs=1e-9)

        scores += steps
        log_loss = logsumexp(compute_log_weights())
        error = initial_distribution[compute_margins(scores, signs) <= 0].sum()
        assert math.log(actual["z"]) == pytest.approx(log_loss - previous_log_loss, abs=1e-9)
        assert actual["exp_loss"] == pytest.approx(math.exp(log_loss), rel=1e-9, abs=0)
        assert actual["train_error"] == pytest.approx(error, rel=1e-9, abs=0)
        assert actual["train_error"] <= actual["bound"] * (1 + 1e-9) <= actual["bound_exp"] * (1 + 2e-9)
    np.testing.assert_allclose(model.margins.cpu(), compute_margins(scores, signs), atol=1e-9)
    np.testing.assert_allclose(model.weights.cpu(), softmax(compute_log_weights()).sum(1), rtol=1e-9, atol=1e-300)
    return scores.squeeze(1) if class_count == 2 else scores


def verify_gradient_trees(model, x, y, base, differentiate, leaf_value=None, sample_weight=None):
    """Verify a gradient boosting fit that starts from the scores `base`, and return its scores.

    `differentiate(scores)` returns each row's loss, and its negative gradients and hessians as (rows, outputs).
    `leaf_value(scores, rows, newton_step)` returns a leaf's value at learning rate 1, if that is not the Newton step.
    """
    x, y, sample_weights, history = convert_inputs(model, x, y, sample_weight)
    scores = np.zeros((len(x), 1)) + base

    def compute_cost(sums):
        return -(sums[..., 0] ** 2 / (sums[..., 1] + model.l2)).sum(-1)

    for round_index, loss in enumerate(history["loss"]):
        _, gradients, hessians = differentiate(scores)
        stats = np.stack([gradients, hessians], 2) * sample_weights[:, None, None]
        cost_scale = -compute_cost(abs(stats).sum(0))
        steps = np.zeros_like(scores)
        for is_in_leaf, value in verify_tree(model, round_index, x, sample_weights, stats, compute_cost, cost_scale):
            gradient, hessian = stats[is_in_leaf].sum(0).T
            expected = gradient / (hessian + model.l2)
            if leaf_value:
                expected = leaf_value(scores, is_in_leaf & (sample_weights > 0), expected)
            assert value == pytest.approx(model.learning_rate * expected, rel=1e-8, abs=1e-10)
            steps[is_in_leaf] = value
        scores += steps
        assert loss == pytest.approx(np.average(differentiate(scores)[0], weights=sample_weights), rel=1e-9)
    return scores.squeeze(1) if scores.shape[1] == 1 else scores
