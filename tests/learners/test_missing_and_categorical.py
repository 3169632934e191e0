"""Splits on missing values and on categorical features: known answers, and brute force over every category subset."""

import numpy as np
import pandas as pd
import pytest
import torch

from tests.support import tables
from tests.support.brute_force import verify_stumps
from tests.support.brute_force_trees import verify_adaboost_trees, verify_gradient_trees
from torchboost import AdaBoost, AdaBoostRegressor, GradientBoosting, LogitBoost, load

NAN = float("nan")
# One round of each fits any two classes that a single split can separate.
CLASSIFIERS = {
    "stump": lambda: AdaBoost(1),
    "real stump": lambda: AdaBoost(1, algorithm="real"),
    "tree": lambda: AdaBoost(1, depth=2),
    "logitboost": lambda: LogitBoost(1),
    "not exact": lambda: GradientBoosting(1, 1.0, depth=1, exact=False, feature_share=1),
}
parametrize_classifiers = pytest.mark.parametrize("create_model", CLASSIFIERS.values(), ids=CLASSIFIERS)


@parametrize_classifiers
def test_a_split_can_separate_only_the_missing_values(target, create_model):
    model = create_model().fit(target.to_column([1, 2, NAN, NAN]), [0, 0, 1, 1])
    assert model.predict(target.to_column([-np.inf, 1, 2, 1e30, np.inf, NAN])).tolist() == [0, 0, 0, 0, 0, 1]


@parametrize_classifiers
@pytest.mark.parametrize("label", [0, 1])
def test_the_side_of_missing_values_is_learned(target, create_model, label):
    x = target.to_column([1, 2, 3, np.inf, NAN])
    y = [0, 0, 1, 1, label]
    model = create_model().fit(x, y)
    assert model.predict(x).tolist() == y
    assert model.trees.threshold[0] == 2.5


@parametrize_classifiers
@pytest.mark.parametrize(("weights", "expected"), [(None, 1), ([2, 2, 1, 1, 1], 0), ([0.3, 0.3, 0.1, 0.1, 0.1], 0)])
def test_missing_values_default_to_the_side_with_more_weight(target, create_model, weights, expected):
    model = create_model().fit(target.to_column([1, 2, 3, 4, 5]), [0, 0, 1, 1, 1], weights)
    assert model.predict(target.to_column([NAN])).tolist() == [expected]


@parametrize_classifiers
def test_categories_match_by_name_and_an_unseen_one_is_missing(target, create_model, tmp_path):
    training_frame = pd.DataFrame({"color": pd.Categorical(["red"] * 3 + ["blue"] * 2)})
    create_model().to(target.device).fit(training_frame, [1, 1, 1, 0, 0]).save(tmp_path / "model")
    values = ["amber", "green", "yellow", None, "red", "blue"]
    for categories in ["red", "blue", "amber", "green", "yellow"], ["yellow", "green", "blue", "amber", "red"]:
        frame = pd.DataFrame({"color": pd.Categorical(values, categories)})
        assert load(tmp_path / "model").predict(frame).tolist() == [1, 1, 1, 1, 1, 0]


@parametrize_classifiers
def test_columns_match_by_name(create_model):
    frame = pd.DataFrame({"a": [0, 0, 1, 1], "b": [1, 1, 0, 0]})
    assert create_model().fit(frame, frame["a"]).predict(frame[["b", "a"]]).tolist() == [0, 0, 1, 1]


@parametrize_classifiers
def test_one_split_separates_any_subset_of_255_categories(create_model):
    category_labels = np.random.default_rng(0).integers(0, 2, 256)
    codes = np.arange(256).repeat(70)
    x = torch.from_numpy(np.where(codes == 255, NAN, codes))[:, None]
    model = create_model().fit(x, category_labels[codes], categorical=[0])
    assert len(model.columns.levels[0]) == 255
    assert (model.predict(x).numpy() == category_labels[codes]).all()


@pytest.mark.parametrize(
    "model", [AdaBoost(30), GradientBoosting(5, feature_share=1), AdaBoost(9, class_weight={1: 500})]
)
@pytest.mark.parametrize("repeats", [1, 4])
def test_an_identifier_column_is_never_split(model, repeats):
    rng = np.random.default_rng(0)
    names = [f"person {row // repeats}" for row in range(1000)]
    frame = pd.DataFrame({"name": names, "signal": rng.standard_normal(1000)})
    model.fit(frame, frame["signal"] + 3 * rng.standard_normal(1000) > 0)
    assert model.importances.tolist() == [0, 1]


def make_dataset(target, seed):
    """Return x, y and, for an odd seed, sample weights. Features 0 and 2 are categorical."""
    rng = np.random.default_rng(seed)
    x, y = tables.make_categorical(rng, 120 if target.is_interpreted else rng.integers(150, 900), 3)
    return x, y, rng.integers(0, 4, len(x)) if seed % 2 else None


def get_round_count(target):
    return 2 if target.is_interpreted else 25


def fit_and_encode(model, target, x, y, weights):
    """Fit the model, and return `x` as the model encodes it, in which rare categories are missing."""
    model.fit(target.to_tensor(x), y, weights, categorical=[0, 2])
    assert len(model.trees.subsets)
    return model.columns.encode(x).numpy()


@pytest.mark.slow
@pytest.mark.parametrize(
    ("seed", "algorithm", "criterion"),
    [(0, "discrete", "error"), (1, "discrete", "error"), (2, "real", "gini"), (3, "gentle", "entropy")],
)
@pytest.mark.parametrize("depth", [1, 3])
def test_adaboost_finds_the_best_category_subset(target, seed, algorithm, criterion, depth):
    if target.is_interpreted and depth > 1 and seed != 1:
        pytest.skip("tests/kernels/trees covers the other criteria in the interpreter")
    x, y, weights = make_dataset(target, seed)
    model = AdaBoost(get_round_count(target), algorithm=algorithm, criterion=criterion, depth=depth)
    encoded = fit_and_encode(model, target, x, y, weights)
    verify = verify_stumps if depth == 1 else verify_adaboost_trees
    scores = verify(model, encoded, y, weights)
    np.testing.assert_allclose(model(target.to_tensor(x)).cpu(), scores, rtol=1e-5, atol=1e-6)
    np.testing.assert_allclose([*model.staged(target.to_tensor(x))][-1].cpu(), scores, rtol=1e-5, atol=1e-6)


@pytest.mark.slow
@pytest.mark.parametrize(("seed", "l2"), [(4, 0.0), (5, 3.0)])
def test_regression_finds_the_best_category_subset(target, seed, l2):
    if target.is_interpreted and not l2:
        pytest.skip("one case is enough in the interpreter")
    x, y, weights = make_dataset(target, seed)
    y = y + np.sin(np.nan_to_num(x[:, 2]).astype(float) * 5) + np.random.default_rng(seed).standard_normal(len(y))
    model = GradientBoosting(
        get_round_count(target), 0.5, loss="squared", l2=l2, depth=3, max_leaves=None, feature_share=1, exact=True
    )
    encoded = fit_and_encode(model, target, x, y, weights)

    def differentiate(scores):
        return (y - scores[:, 0]) ** 2 / 2, y[:, None] - scores, np.ones_like(scores)

    scores = verify_gradient_trees(model, encoded, y, np.average(y, weights=weights), differentiate, None, weights)
    np.testing.assert_allclose(model(target.to_tensor(x)).cpu(), scores, rtol=1e-5, atol=1e-6)


@pytest.mark.parametrize("model", [AdaBoost(1, criterion="gini"), AdaBoost(1, algorithm="gentle"), LogitBoost(1)])
def test_multiclass_splits_sort_categories_by_the_most_informative_class(target, model):
    """Only categories 1 and 3 have the third class, and the other two classes are almost balanced in the rest."""
    counts = np.array([[6, 5, 0], [1, 0, 10], [5, 6, 0], [0, 1, 10], [6, 5, 0]])
    categories, y = np.divmod(np.arange(15).repeat(counts.ravel()), 3)
    model.fit(target.to_column(categories), y, categorical=[0])
    assert model.stumps.levels_left[0, :5].tolist() == [True, False, True, False, True]


@pytest.mark.parametrize("model", [AdaBoost(6), LogitBoost(2, depth=2), AdaBoostRegressor(2, depth=1)])
def test_validation_rows_reach_the_same_leaves_as_training_rows(target, model):
    x, y, _ = make_dataset(target, 6)
    history = model.fit(target.to_tensor(x), y, validation=(target.to_tensor(x), y), categorical=[0, 2]).history
    metric = "error" if model.classifies else "rmse"
    torch.testing.assert_close(history[f"validation_{metric}"], history[f"train_{metric}"])
