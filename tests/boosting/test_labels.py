"""Class labels: their types, targets with many values, and classes that some rows lack."""

import warnings

import numpy as np
import pandas as pd
import pytest
import torch
from sklearn.datasets import load_diabetes

from tests.support.worked_examples import SEPARABLE_EXAMPLE
from torchboost import AdaBoost, GradientBoosting, LogitBoost, explain, load
from torchboost.sklearn import AdaBoostClassifier, GradientBoostingClassifier, LogitBoostClassifier

X = np.arange(40.0)[:, None]
Y = np.arange(40) // 20


@pytest.mark.parametrize("pair", [(-1, 1), (3, 7), (False, True), ("no", "yes"), ("007", "año\n=1"), (0.1, 2.5)])
@pytest.mark.parametrize("container", [list, np.array, lambda labels: np.array(labels, object)])
def test_labels_are_preserved_by_predict_and_by_a_saved_file(pair, container, tmp_path):
    x = torch.tensor(SEPARABLE_EXAMPLE[0])[:, None]
    y = [pair[label] for label in SEPARABLE_EXAMPLE[1]]
    model = AdaBoost().fit(x, container(y))
    model.save(tmp_path / "model.safetensors")
    for each in model, load(tmp_path / "model.safetensors"):
        assert repr(each.predict(x).tolist()) == repr(y)
        assert repr(each.classes) == repr(pair)


@pytest.mark.parametrize("model", [GradientBoosting, AdaBoost, LogitBoost])
@pytest.mark.parametrize("dtype", [float, int])
def test_regression_target_is_rejected_by_a_classifier(model, dtype):
    x, y = load_diabetes(return_X_y=True)
    with pytest.raises(ValueError, match=r"214 different values.*loss='squared'"):
        model(1).fit(x, y.astype(dtype))


def test_many_small_classes_can_be_declared():
    y = np.arange(40) % 30
    assert AdaBoost(1).fit(X, pd.Series(y, dtype="category")).classes == tuple(range(30))
    assert len(AdaBoost(1).fit(X, y.astype(str)).classes) == 30
    assert AdaBoostClassifier(n_estimators=1).fit(X, y).classes_.tolist() == list(range(30))


@pytest.mark.slow
def test_train_command_counts_the_labels_of_the_entire_file(train, tmp_path):
    (tmp_path / "t.csv").write_text("x,y\n" + "".join(f"{row},{row // 4}\n" for row in range(120)))
    assert "90 train rows" in train("data=file", "data.path=t.csv", "data.target=y", "model.rounds=1").out


@pytest.mark.parametrize("model", [AdaBoost, LogitBoost, GradientBoosting])
@pytest.mark.parametrize(
    ("weights", "class_weight", "expected"), [(None, None, 1 / 4), ([1, 1, 5, 1], None, 5 / 8), (None, {1: 4}, 1 / 10)]
)
def test_unknown_validation_label_counts_as_an_error(model, weights, class_weight, expected):
    x = np.array([[0.0], [39], [5], [30]])
    y = np.array([0, 1, 7, 1])
    fitted = model(3, 1.0, class_weight=class_weight).fit(X, Y, validation=(x, y, weights))
    assert fitted.history["validation_error"][-1] == pytest.approx(expected)
    known = model(3, 1.0, class_weight=class_weight).fit(X, Y, validation=(x[y != 7], y[y != 7]))
    for name in known.history.keys() - {"validation_error"}:
        assert fitted.history[name].tolist() == pytest.approx(known.history[name].tolist())


def test_hardest_rows_require_known_labels():
    with pytest.raises(ValueError, match="has the label 2"):
        explain.hardest_rows(AdaBoost(1).fit(X, Y), X, Y + 1)


def test_class_weight_may_list_a_class_that_the_fold_lacks():
    y = np.arange(40) % 3 // 2
    expected = AdaBoost(3, class_weight={1: 3}).fit(X, y)(X).tolist()
    with warnings.catch_warnings(action="error"):
        assert AdaBoost(3, class_weight={0: 1, 1: 3, 2: 9}).fit(X, y)(X).tolist() == expected
    with pytest.warns(UserWarning, match=r"label 2, which is not in y, \(0, 1\)"):
        assert AdaBoost(3, class_weight={1: 3, 2: 9}).fit(X, y)(X).tolist() == expected


@pytest.mark.parametrize("wrapper", [AdaBoostClassifier, LogitBoostClassifier, GradientBoostingClassifier])
@pytest.mark.parametrize("class_weight", [None, "balanced"])
@pytest.mark.parametrize(
    ("y", "fraction"),
    [([0] * 20 + [1] * 19 + [2], 0.1), ([0] * 39 + [1], 0.1), (np.arange(40) // 4, 0.1), ([0] * 38 + [1] * 2, 0.9)],
    ids=["one row", "one positive", "more classes than held-out rows", "most rows held out"],
)
def test_early_stopping_keeps_every_class_in_training(wrapper, class_weight, y, fraction):
    settings = {"n_iter_no_change": 2, "validation_fraction": fraction, "class_weight": class_weight}
    assert wrapper(n_estimators=3, random_state=0, **settings).fit(X, y).classes_.tolist() == sorted(set(y))
