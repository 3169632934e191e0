"""The wrappers against scikit-learn's checks, its own AdaBoost, and the modules."""

import pickle
import re
from functools import partial

import numpy as np
import pandas as pd
import pytest
import torch
from joblib import parallel_config
from sklearn import ensemble
from sklearn.base import clone
from sklearn.datasets import make_classification, make_friedman1
from sklearn.exceptions import NotFittedError
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.model_selection import GridSearchCV
from sklearn.naive_bayes import GaussianNB
from sklearn.neighbors import KNeighborsRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, StandardScaler
from sklearn.tree import DecisionTreeClassifier, DecisionTreeRegressor, ExtraTreeClassifier
from sklearn.utils.estimator_checks import check_dataframe_column_names_consistency, check_estimator

import torchboost
from torchboost.sklearn import (
    AdaBoostClassifier,
    AdaBoostRegressor,
    GradientBoostingClassifier,
    GradientBoostingRegressor,
    LogitBoostClassifier,
)
from torchboost.sklearn.gradient_boosting import get_module_settings

CLASSIFIERS = [AdaBoostClassifier, LogitBoostClassifier, GradientBoostingClassifier]
WRAPPERS = [*CLASSIFIERS, AdaBoostRegressor, GradientBoostingRegressor]
X_VALUES, VALUES = make_friedman1(200, noise=1, random_state=0)


def generate_classification_data(classes=2):
    x, y = make_classification(300, 6, n_informative=4, n_classes=classes, flip_y=0.1, random_state=0)
    return x.astype(np.float32), np.array(["no", "yes", "maybe"])[y]


def generate_mixed_frame(wrapper):
    rng = np.random.default_rng(0)
    color, size = rng.choice(["red", "blue", "green", None], 200), rng.normal(size=200)
    frame = pd.DataFrame({"color": color, "size": np.where(size > 1, np.nan, size), "shop": rng.integers(3, size=200)})
    value = 3 * (color == "green") + size
    return frame.assign(day=pd.date_range("2024-01-01", periods=200)), value > 1 if wrapper in CLASSIFIERS else value


def assert_close(actual, reference):
    np.testing.assert_allclose(actual, reference, rtol=1e-9, atol=1e-9, strict=True)


@pytest.mark.parametrize("wrapper", WRAPPERS)
@pytest.mark.slow
def test_estimator_checks(wrapper):
    estimator = wrapper(
        n_estimators=50 if wrapper is LogitBoostClassifier else 15
    )  # the class weight check needs more rounds
    results = check_estimator(estimator, on_skip=None)
    assert {item["check_name"] for item in results if item["status"] != "passed"} <= {"check_array_api_input"}
    check_dataframe_column_names_consistency(wrapper.__name__, estimator)


@pytest.mark.parametrize("classes", [2, 3])
@pytest.mark.parametrize(
    ("estimator", "uses_native_trees"),
    [
        (None, True),
        (DecisionTreeClassifier(max_depth=2, criterion="log_loss", min_samples_leaf=0.1, min_samples_split=9), True),
        (DecisionTreeClassifier(max_leaf_nodes=3, min_samples_leaf=20), True),
        (DecisionTreeClassifier(max_depth=2, max_features=2), False),
        (DecisionTreeClassifier(max_depth=3, min_samples_split=200), False),
        (DecisionTreeClassifier(max_depth=2, class_weight={"yes": 1.2}), False),
        (ExtraTreeClassifier(max_depth=1), False),
        (GaussianNB(), False),
    ],
)
def test_classifier_matches_scikit_learn(estimator, uses_native_trees, classes):
    x, y = generate_classification_data(classes)
    x = x.astype(float) if isinstance(estimator, GaussianNB) else x
    actual, reference = (
        estimator_class(estimator, n_estimators=6, learning_rate=0.5, random_state=3).fit(x, y)
        for estimator_class in (AdaBoostClassifier, ensemble.AdaBoostClassifier)
    )
    assert bool(actual.module_.learners) != uses_native_trees
    assert (actual.classes_.tolist(), actual.n_classes_, len(actual)) == (
        reference.classes_.tolist(),
        classes,
        len(reference),
    )
    assert hasattr(actual, "feature_importances_") == hasattr(reference, "feature_importances_")
    for name in "estimator_weights_", "estimator_errors_", "feature_importances_", "n_features_in_":
        assert_close(getattr(actual, name, 0), getattr(reference, name, 0))
    assert_close(actual.decision_function(x), reference.decision_function(x))
    assert_close([*actual.staged_decision_function(x)], [*reference.staged_decision_function(x)])
    assert_close([*actual.staged_score(x, y, x[:, 0] ** 2)], [*reference.staged_score(x, y, x[:, 0] ** 2)])
    assert np.array_equal([item.predict(x) for item in actual.estimators_], [item.predict(x) for item in reference])
    if uses_native_trees:
        assert (actual[-1].get_depth(), actual[-1].get_n_leaves()) == (
            reference[-1].get_depth(),
            reference[-1].get_n_leaves(),
        )


@pytest.mark.parametrize(
    "estimator",
    [Ridge(), make_pipeline(StandardScaler(), KNeighborsRegressor()), DecisionTreeRegressor(max_depth=2, ccp_alpha=1)],
)
def test_regressor_with_a_custom_estimator_matches_scikit_learn(estimator):
    actual, reference = (
        estimator_class(estimator, n_estimators=5, loss="square", random_state=3).fit(X_VALUES, VALUES)
        for estimator_class in (AdaBoostRegressor, ensemble.AdaBoostRegressor)
    )
    assert_close(actual.estimator_weights_, reference.estimator_weights_)
    assert_close(actual.estimator_errors_, reference.estimator_errors_)
    assert_close([*actual.staged_predict(X_VALUES)], [*reference.staged_predict(X_VALUES)])


def test_max_depth_none_is_unlimited():
    for rows, uses_native_trees in (40, True), (100, False):
        model = AdaBoostClassifier(DecisionTreeClassifier()).fit(np.arange(rows)[:, None], np.arange(rows) % 2)
        assert (model[0].get_depth(), not model.module_.learners) == (rows - 1, uses_native_trees)


def test_regression_trees_that_can_interpolate_are_resampled():
    for depth, uses_native_trees in (4, True), (20, False), (None, False):
        model = AdaBoostRegressor(DecisionTreeRegressor(max_depth=depth), n_estimators=5, random_state=0)
        assert (len(model.fit(X_VALUES, VALUES)), not model.module_.learners) == (5, uses_native_trees)


@pytest.mark.parametrize(
    ("wrapper", "module"),
    [
        (AdaBoostClassifier(algorithm="SAMME"), torchboost.AdaBoost(algorithm="discrete", criterion="gini")),
        (AdaBoostClassifier(algorithm="real"), torchboost.AdaBoost(algorithm="real")),
        (LogitBoostClassifier(class_weight="balanced"), torchboost.LogitBoost(l2=0.1, class_weight="balanced")),
        (GradientBoostingClassifier(row_share=0.5, random_state=4), torchboost.GradientBoosting(row_share=0.5, seed=4)),
        (GradientBoostingRegressor(loss="huber", random_state=0), torchboost.GradientBoosting(loss="huber")),
        (AdaBoostRegressor(loss="square"), torchboost.AdaBoostRegressor(loss="square")),
    ],
)
def test_wrapper_matches_its_module(wrapper, module):
    x, y = generate_classification_data(3) if module.classifies else (X_VALUES, VALUES)
    x, weights, module.rounds = x.astype(float), np.arange(len(y)) % 3, 5
    wrapper.set_params(n_estimators=5).fit(x, y, weights)
    assert np.array_equal(wrapper.predict(x), module.fit(x, y, weights).predict(x))
    if module.classifies:
        assert_close(wrapper.predict_proba(x), module.predict_proba(x).numpy())
        assert_close([*wrapper.staged_predict_proba(x)][-1], np.exp(wrapper.predict_log_proba(x)))
    assert [*wrapper.staged_score(x, y)][-1] == pytest.approx(wrapper.score(x, y))


@pytest.mark.parametrize(
    ("wrapper", "module_class", "documented_differences"),
    [
        (GradientBoostingClassifier, torchboost.GradientBoosting, {"seed": None}),
        (GradientBoostingRegressor, torchboost.GradientBoosting, {"seed": None, "loss": "squared"}),
        (LogitBoostClassifier, torchboost.LogitBoost, {"l2": 0.1}),
        (AdaBoostClassifier, torchboost.AdaBoost, {"rounds": 50, "algorithm": "discrete"}),  # scikit-learn's
        (AdaBoostRegressor, torchboost.AdaBoostRegressor, {}),
    ],
)
def test_defaults_equal_those_of_the_module(wrapper, module_class, documented_differences):
    module_defaults = module_class().settings()
    wrapper_defaults = get_module_settings(module_class, wrapper())
    assert wrapper_defaults.keys() >= {"rounds", "learning_rate", "patience"}
    differences = {name: value for name, value in wrapper_defaults.items() if value != module_defaults[name]}
    assert differences == documented_differences


@pytest.mark.parametrize(
    ("wrapper", "keyword", "advice"),
    [
        (GradientBoostingClassifier, "max_depth", "GradientBoostingClassifier(depth=...)"),
        (GradientBoostingRegressor, "subsample", "GradientBoostingRegressor(row_share=...)"),
        (GradientBoostingRegressor, "eval_set", "fit(X_val=...)"),
        (LogitBoostClassifier, "rounds", "LogitBoostClassifier(n_estimators=...)"),
        (AdaBoostClassifier, "max_depth", "AdaBoostClassifier(estimator=...)"),
        (AdaBoostRegressor, "early_stopping_rounds", "AdaBoostRegressor(n_iter_no_change=...)"),
    ],
)
def test_error_for_a_peer_name_gives_the_wrappers_parameter(wrapper, keyword, advice):
    for call in wrapper, partial(wrapper().fit, X_VALUES, VALUES):
        with pytest.raises(TypeError, match=re.escape(f"{keyword!r}; use {advice}")):
            call(**{keyword: 1})


@pytest.mark.parametrize("wrapper", WRAPPERS)
def test_pipeline_accepts_a_frame_without_encoders(wrapper):
    frame, y = generate_mixed_frame(wrapper)
    model = wrapper(n_estimators=40, learning_rate=0.5, n_iter_no_change=5, categorical=["shop"], random_state=0)
    pipeline = make_pipeline(FunctionTransformer(), model).fit(frame, y)
    assert model.module_.columns.kinds == ("category", "number", "category", "date")
    assert model.feature_names_in_.tolist() == list(frame)
    assert pipeline.score(frame, y) > 0.85
    for restored in pickle.loads(pickle.dumps(pipeline)), clone(pipeline).fit(frame, y):
        assert np.array_equal(restored.predict(frame), pipeline.predict(frame))


@pytest.mark.slow
def test_grid_search_in_two_processes():
    (frame, y), grid = (
        generate_mixed_frame(AdaBoostClassifier),
        {"estimator__max_depth": [1, 2], "estimator__ccp_alpha": [0.0, 0.01]},
    )
    model = AdaBoostClassifier(DecisionTreeClassifier(), n_estimators=4, random_state=0)
    serial = GridSearchCV(model, grid, cv=2, error_score="raise").fit(frame, y)
    with parallel_config("loky", idle_worker_timeout=1):
        parallel = clone(serial).set_params(n_jobs=2).fit(frame, y)
    assert np.array_equal(parallel.cv_results_["mean_test_score"], serial.cv_results_["mean_test_score"])
    assert len(set(serial.cv_results_["mean_test_score"])) > 1


def test_early_stopping_keeps_the_best_validation_round():
    x, y = generate_classification_data()
    model = LogitBoostClassifier(n_iter_no_change=10).fit(x[:200], y[:200], X_val=x[200:], y_val=y[200:])
    full_fit = LogitBoostClassifier(n_estimators=model.n_estimators_ + 10)
    losses = full_fit.fit(x[:200], y[:200], X_val=x[200:], y_val=y[200:]).module_.history["validation_loss"]
    assert model.n_estimators_ == losses.argmin() + 1 < 200
    assert len(LogitBoostClassifier(n_iter_no_change=1, validation_fraction=0.2).fit(x, y).module_.margins) == 240


def test_module_is_fitted_on_the_device(monkeypatch):
    devices = []
    monkeypatch.setattr(torchboost.AdaBoost, "to", lambda module, device: devices.append(device) or module)
    AdaBoostClassifier(n_estimators=1, device=torch.device("cuda:1")).fit(*generate_classification_data())
    assert devices == [torch.device("cuda:1")]


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"n_estimators": 0}, "^n_estimators is 0"),
        ({"n_iter_no_change": 0}, "^n_iter_no_change is 0"),
        ({"n_iter_no_change": 1, "validation_fraction": 1}, "^validation_fraction is 1"),
        ({"algorithm": "SAMME.R"}, "choose from discrete, real"),
        ({"estimator": Ridge()}, "pass a classifier"),
        ({"estimator": GaussianNB}, "an instance"),
        ({"estimator": GaussianNB(), "algorithm": "real"}, "built-in trees"),
        ({"estimator": DecisionTreeClassifier(max_depth=0)}, "max_depth"),
    ],
)
def test_invalid_parameter_is_named_and_keeps_the_previous_fit(settings, message):
    x, y = generate_classification_data()
    model = AdaBoostClassifier(n_estimators=3).fit(x, y)
    before = model.decision_function(x)
    vars(model).update(settings)
    with pytest.raises(ValueError, match=message):
        model.fit(x[:, :2], np.where(y == "no", 0, 1))
    assert np.array_equal(model.decision_function(x), before)


def test_fitted_attributes_raise_before_a_fit():
    for name in "estimators_", "feature_importances_", "n_estimators_":
        with pytest.raises(NotFittedError):
            getattr(AdaBoostClassifier(), name)


def fit_both_implementations(x, y, *estimator, **settings):
    estimator_classes = AdaBoostClassifier, ensemble.AdaBoostClassifier
    return [
        estimator_class(*estimator, **settings).fit(np.reshape(x, (len(y), -1)), y)
        for estimator_class in estimator_classes
    ]


def test_scalar_sample_weight_is_broadcast():
    x, y = generate_classification_data()
    with_scalar, with_array = (LogitBoostClassifier(n_estimators=3).fit(x, y, item) for item in (2, [2] * len(y)))
    np.testing.assert_array_equal(with_scalar.predict_proba(x), with_array.predict_proba(x))


@pytest.mark.slow
def test_documented_differences_in_results():
    actual, reference = fit_both_implementations([1, 1, 1, 1, 2, 2, 2, 2], [0, 0, 0, 1, 0, 1, 1, 1], n_estimators=1)
    assert [item.predict_proba([[2]])[0, 1] for item in (actual, reference)] == pytest.approx([0.75, 0.881], abs=1e-3)

    x, y = np.arange(6)[:, None], [0, 1, 0, 0, 0, 1]
    actual, reference = fit_both_implementations(x, y, DecisionTreeClassifier(max_depth=2), random_state=0)
    assert (actual.score(x, y), reference.estimator_weights_[len(reference) - 1]) == (1, 1)
    assert reference.score(x, y) < 1

    x, y = 1_700_000_000 + np.arange(4)[:, None], [0, 0, 0, 1]
    assert [item.score(x, y) for item in fit_both_implementations(x, y)] == [1, 0.75]

    duplicate_features = np.repeat(np.arange(4), 2), [0, 0, 1, 1]
    importances = np.array(
        [
            [item.feature_importances_[0] for item in fit_both_implementations(*duplicate_features, random_state=k)]
            for k in range(6)
        ]
    )
    assert [set(column) for column in importances.T] == [{1}, {0, 1}]

    x, y = generate_classification_data()
    actual, reference = (item[0].coef_ for item in fit_both_implementations(x, y, LogisticRegression(), n_estimators=1))
    np.testing.assert_allclose(actual, LogisticRegression().fit(x, y).coef_, atol=1e-4)
    np.testing.assert_allclose(reference, LogisticRegression().fit(x, y, np.full(len(y), 1 / len(y))).coef_, atol=1e-3)

    x, y = np.arange(4)[:, None], [0, 0, 10, 10]
    estimator_classes = AdaBoostRegressor, ensemble.AdaBoostRegressor
    scores = [
        {estimator_class(random_state=k).fit(x, y).score(x, y) for k in range(6)}
        for estimator_class in estimator_classes
    ]
    assert scores[0] == {1} != scores[1]


class InvertedTree(DecisionTreeClassifier):
    def predict(self, x):
        return 1 - super().predict(x)


def test_documented_differences_in_errors():
    reference, x, y = ensemble.AdaBoostClassifier, np.arange(5.0)[:, None], [0, 0, 1, 1, 0]
    xor = [[0, 0], [0, 1], [1, 0], [1, 1]], [0, 1, 1, 0]
    with pytest.warns(UserWarning, match="chance"):
        assert (AdaBoostClassifier().fit(*xor).predict_proba(xor[0]) == 0.5).all()
    inverted = AdaBoostClassifier(InvertedTree(max_depth=1), n_estimators=3).fit(x, y)
    assert (inverted.estimator_weights_ < 0).all()
    assert inverted.score(x, y) >= 0.8
    for estimator, rows in (None, xor), (InvertedTree(max_depth=1), (x, y)):
        with pytest.raises(ValueError, match="worse than random"):
            reference(estimator).fit(*rows)

    for settings, labels, message in ({"learning_rate": 3}, y, "above 2"), ({}, [1] * 5, "one class"):
        assert len(reference(n_estimators=2, **settings).fit(x, labels))
        with pytest.raises(ValueError, match=message):
            AdaBoostClassifier(**settings).fit(x, labels)

    with_zero_weight = x, [0, 0, 1, 1, 2], [1, 1, 1, 1, 0]
    assert [
        estimator_class().fit(*with_zero_weight).n_classes_ for estimator_class in (AdaBoostClassifier, reference)
    ] == [2, 3]
    with_double_weight, tree = (
        (x, [1, 0, 0, 0, 0], [2, 1, 1, 1, 1]),
        DecisionTreeClassifier(max_depth=1, min_samples_leaf=2),
    )
    assert [
        estimator_class(tree).fit(*with_double_weight).estimator_errors_[0] > 0
        for estimator_class in (AdaBoostClassifier, reference)
    ] == [False, True]

    with_missing_values = [[1], [2], [np.nan], [np.nan]], [0, 0, 1, 1]
    assert AdaBoostClassifier().fit(*with_missing_values).score(*with_missing_values) == 1
    with pytest.raises(ValueError, match="NaN"):
        reference().fit(*with_missing_values)
