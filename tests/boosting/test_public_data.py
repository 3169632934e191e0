"""Published results. Set TORCHBOOST_DATA to a directory with the files named here. Their label column is `target`.

Sonar is by Gorman and Sejnowski, Spambase by Hopkins et al., Letter by Slate and Satimage by Srinivasan, all from the
UCI repository, as are Adult (Kohavi and Becker), Breast (Wolberg) and Mushroom (Schlimmer).
The split of Spambase is that of The Elements of Statistical Learning.
"""

import os
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn.model_selection import RepeatedStratifiedKFold

from tests.support.brute_force import verify_stumps
from torchboost import AdaBoost, GradientBoosting

pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif("TORCHBOOST_DATA" not in os.environ, reason="TORCHBOOST_DATA is not set"),
]


def read_dataset(name):
    rows = pd.read_csv(Path(os.environ["TORCHBOOST_DATA"], name))
    return rows.drop(columns="target"), rows["target"].to_numpy()


@pytest.mark.parametrize(
    ("name", "published", "tolerance"), [("sonar", 0.165, 0.02), ("breast", 0.044, 0.015), ("mushroom", 0, 0.001)]
)
def test_errors_match_freund_and_schapire_1996(name, published, tolerance):
    x, y = read_dataset(f"{name}.csv.gz")
    folds = RepeatedStratifiedKFold(n_splits=10, n_repeats=10, random_state=0).split(x, y)
    is_misclassified = [
        AdaBoost(100).fit(x.iloc[train], y[train]).predict(x.iloc[test]) != y[test] for train, test in folds
    ]
    error = np.concatenate(is_misclassified).mean()
    print(f"{name}: {error:.3%}")
    assert error == pytest.approx(published, abs=tolerance)


def test_adult_with_categories_and_missing_values():
    x, y = read_dataset("adult_train.csv.gz")
    test_x, test_y = read_dataset("adult_test.csv.gz")
    error = (AdaBoost(400).fit(x, y).predict(test_x) != test_y).mean()
    print(f"adult: {error:.2%}")
    assert error <= 0.14


def test_spambase():
    x, y = read_dataset("spambase_train.csv.gz")
    test_x, test_y = read_dataset("spambase_test.csv.gz")
    model = AdaBoost(400).fit(x, y)
    error = (model.predict(test_x) != test_y).mean()
    print(f"spambase: {error:.2%}")
    assert error <= 0.062
    verify_stumps(model, x, y)


@pytest.mark.parametrize(
    ("name", "model", "max_error"),
    [
        ("letter", AdaBoost(600, algorithm="discrete", depth=20, min_leaf_rows=3, criterion="entropy"), 0.029),
        ("satimage", AdaBoost(200, algorithm="discrete", depth=8, criterion="entropy"), 0.09),
        ("spambase", GradientBoosting(), 0.048),
    ],
    ids=["letter", "satimage", "spambase"],
)
def test_trees_reach_the_expected_error(name, model, max_error):
    x, y = read_dataset(f"{name}_train.csv.gz")
    test_x, test_y = read_dataset(f"{name}_test.csv.gz")
    assert (model.fit(x, y).predict(test_x) != test_y).mean() <= max_error
