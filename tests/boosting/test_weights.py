"""Class weights, and integer sample weights as repeated rows."""

import numpy as np
import pytest
import torch

from tests.support import tables
from torchboost import AdaBoost, AdaBoostRegressor, GradientBoosting, LogitBoost, load

X = [1, 1, 1, 1, 2, 2]
Y = [0, 0, 0, 1, 0, 0]
MODELS = {
    "stumps": (2, lambda **settings: AdaBoost(30, **settings)),
    "balanced": (2, lambda **settings: AdaBoost(30, algorithm="real", class_weight="balanced", **settings)),
    "samme": (3, lambda **settings: AdaBoost(8, algorithm="discrete", depth=3, min_leaf_rows=7, **settings)),
    "logitboost": (3, lambda **settings: LogitBoost(8, depth=2, l2=1, class_weight={0: 0.1}, **settings)),
    "log": (2, lambda **settings: GradientBoosting(8, max_leaves=6, **settings)),
    **{
        loss: (0, lambda loss=loss, **settings: GradientBoosting(8, loss=loss, depth=3, **settings))
        for loss in ("squared", "absolute", "huber", "quantile")
    },
    "r2": (0, lambda **settings: AdaBoostRegressor(8, **settings)),
}


@pytest.mark.parametrize("depth", [1, 2])
@pytest.mark.parametrize("class_weight", ["balanced", {1: 5}, {"0": 0.2}])
def test_class_weights_match_the_worked_example(target, depth, class_weight):
    model = AdaBoost(1, depth=depth, class_weight=class_weight).fit(target.to_column(X), Y)
    assert model.history["epsilon"].item() == pytest.approx(0.3)
    assert model.predict(target.to_column([1, 2])).tolist() == [1, 0]


@pytest.mark.parametrize("model_class", [AdaBoost, LogitBoost, GradientBoosting])
def test_class_weights_multiply_the_sample_weights_in_training_and_validation(model_class, tmp_path):
    """It uses exact splits, because bin boundaries depend on the sample weights but not on the class weights."""
    rng = np.random.default_rng(0)
    x, y = tables.make_gaussian(rng, 300, 3)
    y = tables.split_into_classes(rng, x, y, 3)
    labels = np.array(["a", "b", "c"])[y]
    weights = rng.integers(1, 4, 300)
    product = weights * np.array([1, 4, 2])[y]
    model = model_class(8, class_weight={np.str_("b"): 4, "c": np.float32(2)}).fit(
        x, labels, weights, (x, labels, weights)
    )
    expected = model_class(8).fit(x, labels, product, (x, labels, product))
    torch.testing.assert_close(model(x), expected(x))
    torch.testing.assert_close(model.history, expected.history)
    model.save(tmp_path / "model")
    assert load(tmp_path / "model").class_weight == {"b": 4, "c": 2}


def test_balanced_classes_start_with_equal_weight():
    y = torch.tensor([0, 0, 0, 1, 2, 2])
    weights = torch.tensor([1, 2, 3, 1, 0, 5])
    model = AdaBoost(class_weight="balanced")
    model.start(torch.arange(6)[:, None], y, weights)
    assert y.bincount(model.weights).tolist() == pytest.approx([1 / 3] * 3)


@pytest.mark.parametrize(
    ("create_model", "message"),
    [
        (lambda: AdaBoost(class_weight="even"), "pass 'balanced', or a dict"),
        (lambda: AdaBoost(class_weight={0: 0}), "sample_weight of 0"),
        (lambda: AdaBoost(class_weight=[1, 2]), "pass 'balanced', or a dict"),
        (lambda: GradientBoosting(loss="squared", class_weight="balanced"), "a loss that classifies"),
    ],
)
def test_invalid_class_weights_raise(create_model, message):
    with pytest.raises(ValueError, match=message):
        create_model()


@pytest.mark.parametrize("name", MODELS)
@pytest.mark.parametrize("exact", [True, False])
def test_integer_weights_equal_repeated_rows(name, exact):
    rng = np.random.default_rng(1)
    class_count, create_model = MODELS[name]
    x, y = tables.make_categorical(rng, 1500, 4)
    x[:, 3] = rng.standard_normal(1500)  # no missing values
    x[:4, 0] = 9  # a category that is rare unless weights count
    y = tables.split_into_classes(rng, x, y, class_count) if class_count else y + rng.standard_normal(1500)
    weights = np.append([30] * 4, rng.integers(0, 5, 1496))
    weighted = create_model(exact=exact).fit(x, y, weights, categorical=[0, 2])
    repeated = create_model(exact=exact).fit(x.repeat(weights, 0), y.repeat(weights), categorical=[0, 2])
    assert weighted.columns == repeated.columns
    test_x = np.where(rng.random(x.shape) < 0.1, np.nan, x)
    torch.testing.assert_close(weighted(test_x), repeated(test_x))
