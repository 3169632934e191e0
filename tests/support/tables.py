"""Seeded datasets, each of which is difficult for an exact split search in a different way.

Every `make_*` generator takes `(rng, row_count, feature_count)` and returns `x` and two-class labels `y`.
"""

import numpy as np


def draw_noisy_labels(rng, x, noise=0.5):
    ranks = x.argsort(0).argsort(0) / len(x) - 0.5
    score = np.sin(7 * ranks[:, 0]) + 2 * ranks[:, -1] + noise * rng.standard_normal(len(x))
    return (score > np.median(score)).astype(np.int64)


def make_gaussian(rng, row_count, feature_count):
    x = rng.standard_normal((row_count, feature_count)).astype(np.float32)
    return x, draw_noisy_labels(rng, x)


def make_low_cardinality(rng, row_count, feature_count):
    x = rng.integers(0, rng.integers(2, 12, feature_count), (row_count, feature_count)).astype(np.float32)
    return x, draw_noisy_labels(rng, x)


def make_mostly_zero(rng, row_count, feature_count):
    """The zeros have both signs."""
    shape = row_count, feature_count
    x = (rng.standard_normal(shape) * (rng.random(shape) < 0.3)).astype(np.float32)
    return x, draw_noisy_labels(rng, x)


def make_sparse(rng, row_count, feature_count):
    """Nearly every cell has the mode of its column, which is 0, 1 or NaN."""
    x = rng.standard_normal((row_count, feature_count)).astype(np.float32)
    x = np.where(rng.random(x.shape) < 0.12, x, np.resize(np.float32([0, 1, np.nan]), feature_count))
    return x, draw_noisy_labels(rng, x)


def make_mirrored(rng, row_count, feature_count):
    """Half of the features negate the other half, so every split ties with a split of another feature."""
    half = rng.integers(0, 40, (row_count, (feature_count + 1) // 2)).astype(np.float64) / 10
    return np.hstack([half, -half]), draw_noisy_labels(rng, half)


def make_heavy_tailed(rng, row_count, feature_count):
    x = rng.standard_cauchy((row_count, feature_count)) ** 41
    x[rng.random(x.shape) < 0.02] *= np.inf
    return x, draw_noisy_labels(rng, x)


def make_adjacent_floats(rng, row_count, feature_count):
    """Adjacent float64 values, which are all equal in float32."""
    x = 1 + rng.integers(0, row_count // 2, (row_count, feature_count)) * 2.0**-52
    return x, draw_noisy_labels(rng, x)


def make_timestamps(rng, row_count, feature_count):
    """Adjacent int64 values, which float64 cannot distinguish."""
    x = 1_700_000_000_000_000_000 + rng.integers(0, row_count, (row_count, feature_count))
    return x, draw_noisy_labels(rng, x)


def make_rare_class(rng, row_count, feature_count):
    x, _ = make_gaussian(rng, row_count, feature_count)
    y = np.zeros(row_count, np.int64)
    y[rng.choice(row_count, 3, replace=False)] = 1
    return x, y


def make_nearly_separable(rng, row_count, feature_count):
    x, _ = make_gaussian(rng, row_count, feature_count)
    y = (x[:, -1] > 0).astype(np.int64)
    y[np.abs(x[:, -1] - 1).argmin()] = 0
    return x, y


def make_missing(rng, row_count, feature_count):
    """NaN of both signs, and infinities. A missing value in the first feature is evidence of class 1."""
    x, y = make_gaussian(rng, row_count, feature_count)
    x[rng.random(x.shape) < 0.03] *= np.inf
    x[rng.random(x.shape) < rng.choice([0, 0.01, 0.2, 0.6], feature_count)] = np.nan
    x[(y == 1) & (rng.random(row_count) < 0.2), 0] = -np.nan
    x[rng.random(row_count) < 0.15, -1] = np.nan
    return x, y


def make_adjacent_missing(rng, row_count, feature_count):
    """Adjacent float64 values with NaN, including features that are entirely missing."""
    x, y = make_adjacent_floats(rng, row_count, feature_count)
    x[rng.random(x.shape) < 0.2] = np.nan
    x[:, 1:-1:2] = np.nan
    return x, y


def make_categorical(rng, row_count, feature_count):
    """The even-numbered features have five categories in random order. Some features have missing values."""
    x, y = make_missing(rng, row_count, feature_count)
    for feature in get_categorical_features(make_categorical, feature_count):
        is_present = ~np.isnan(x[:, feature])
        quintiles = x[is_present, feature].argsort().argsort() * 5 // is_present.sum()
        x[is_present, feature] = rng.permutation(5)[quintiles]
    return x, y


def make_many_categories(rng, row_count, feature_count, category_count):
    """The first feature is categorical and the most informative. It and the last feature have missing values.

    Every category occurs.
    """
    x = rng.standard_normal((row_count, feature_count)).astype(np.float32)
    code_count = category_count + 1  # the last code becomes NaN
    effects = rng.standard_normal(code_count)
    codes = rng.permutation(np.append(np.arange(code_count), rng.integers(0, code_count, row_count - code_count)))
    y = effects[codes] + 0.5 * x[:, -1] + 0.3 * rng.standard_normal(row_count) > 0
    x[rng.random(row_count) < 0.2, -1] = np.nan
    x[:, 0] = np.where(codes == category_count, np.nan, codes)
    return x, y.astype(np.int64)


def get_categorical_features(generator, feature_count):
    return range(0, feature_count if generator is make_categorical else 0, 2)


# The generators whose features are all numeric.
GENERATORS = [
    make_gaussian,
    make_low_cardinality,
    make_mostly_zero,
    make_sparse,
    make_mirrored,
    make_heavy_tailed,
    make_adjacent_floats,
    make_timestamps,
    make_rare_class,
    make_nearly_separable,
    make_missing,
    make_adjacent_missing,
]


def draw_extreme_weights(rng, row_count):
    """Return sample weights that span forty orders of magnitude, with some zeros."""
    return 10.0 ** rng.uniform(-40, 0, row_count) * (rng.random(row_count) < 0.95)


def split_into_classes(rng, x, y, class_count):
    """Divide class 1 of `y` by a noisy rank of the first feature, to get `class_count` classes in total."""
    if class_count == 2:
        return y
    ranks = x[:, 0].argsort().argsort() / len(x) + 0.15 * rng.standard_normal(len(x))
    labels = y * (1 + (ranks.clip(0, 0.999) * (class_count - 1)).astype(np.int64))
    labels[:class_count] = np.arange(class_count)
    return labels
