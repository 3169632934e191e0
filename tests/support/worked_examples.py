"""Example datasets for the tests of the boosting algorithms, and the checks that those tests share."""

import numpy as np
import torch
from scipy.special import expit, logsumexp, softmax

from tests.support import tables

# The next three are single-feature datasets, as (feature values, labels), whose fits can be worked out by hand.
# The positive class is an interval, so two stumps and a constant are needed. The errors ε are 1/5, 1/4 and 1/6.
INTERVAL_EXAMPLE = [1, 2, 3, 4, 5], [0, 0, 1, 1, 0]
# The feature has two values, at which the positive class has frequencies of 1/4 and 3/4.
OVERLAPPING_EXAMPLE = [1, 1, 1, 1, 2, 2, 2, 2], [0, 0, 0, 1, 0, 1, 1, 1]
# One stump separates the classes.
SEPARABLE_EXAMPLE = [1, 2, 3, 4], [0, 0, 1, 1]

TWO_GROUPS = np.arange(2.0).repeat(20)[:, None]  # one feature, which is 0 in 20 rows and 1 in the next 20
# Settings under which GradientBoosting grows the trees that a brute-force search finds.
EXACT_TREE_SETTINGS = {"depth": 3, "min_leaf_rows": 1, "max_leaves": None, "feature_share": 1, "exact": True}


def create_loss_data(target=None, class_count=2):
    """Return x, class labels, regression targets and a number of rounds. They are smaller for Triton's interpreter."""
    rng = np.random.default_rng(class_count)
    row_count, feature_count, rounds = (50, 2, 2) if target and target.is_interpreted else (400, 3, 8)
    x, y = tables.make_gaussian(rng, row_count, feature_count)
    values = x[:, 0] * x[:, -1] + rng.standard_t(3, len(x))
    return x.astype(np.float64), tables.split_into_classes(rng, x, y, class_count), values, rounds


def create_regression_data(row_count, draw_noise=lambda rng, size: rng.standard_normal(size)):
    """Return features, noise-free targets and noisy targets."""
    rng = np.random.default_rng(0)
    x = rng.standard_normal((row_count, 5))
    signal = x[:, 0] + x[:, 1] * x[:, 2]
    return x, signal, signal + draw_noise(rng, row_count)


def create_fit_arguments(class_count, row_count=200, to_tensor=torch.from_numpy):
    """Return keyword arguments for `fit`, with weights and validation rows. A `class_count` of 0 means regression."""
    rng = np.random.default_rng(0)
    x, y = tables.make_categorical(rng, row_count + 50, 3)
    y = tables.split_into_classes(rng, x, y, class_count) if class_count else y + 0.3 * rng.standard_normal(len(y))
    return {
        "x": to_tensor(x[:row_count]),
        "y": y[:row_count],
        "sample_weight": rng.integers(0, 3, row_count),
        "validation": (to_tensor(x[row_count:]), y[row_count:]),
    }


def create_log_loss_oracle(signs, max_response):
    """Return a function from scores to the log loss's values, negative gradients and limited hessians."""

    def compute_derivatives(scores):
        if signs.shape[1] == 1:
            error_probabilities = expit(-2 * signs * scores)
            gradients = 2 * signs * error_probabilities
            hessians = 4 * error_probabilities * (1 - error_probabilities)
            losses = -np.log1p(-error_probabilities[:, 0])
            return losses, gradients, np.maximum(hessians, 2 * abs(gradients) / max_response)
        probabilities = softmax(scores, 1)
        gradients = (signs > 0) - probabilities
        hessians = np.maximum(probabilities * (1 - probabilities), abs(gradients) / max_response)
        return logsumexp(scores, 1) - scores[signs > 0], gradients, hessians

    return compute_derivatives


def assert_same_model(model, expected):
    """Assert that the state dicts, the weights and the margins are bit-identical."""
    torch.testing.assert_close(model.state_dict(), expected.state_dict(), rtol=0, atol=0, check_device=False)
    torch.testing.assert_close(model.weights, expected.weights, rtol=0, atol=0)
    if model.classifies:
        torch.testing.assert_close(model.margins, expected.margins, rtol=0, atol=0)
