"""Small fitted models of every kind, and input rows that exercise their edge cases."""

from collections.abc import Callable
from functools import cache
from types import SimpleNamespace
from typing import NamedTuple

import torch

from torchboost import AdaBoost, AdaBoostRegressor, GradientBoosting, LogitBoost

CATEGORY_CODES = torch.tensor([-3, 0.5, 7, 10, 2.0**30])  # as strings, they sort in a different order


class ModelCase(NamedTuple):
    create_model: Callable
    class_count: int  # 0 for regression
    has_categorical_feature: bool


MODEL_CASES = {
    "stumps": ModelCase(lambda: AdaBoost(12), 2, True),
    "samme": ModelCase(lambda: AdaBoost(6, algorithm="discrete", depth=2), 3, False),
    "real": ModelCase(lambda: AdaBoost(6, algorithm="real"), 3, True),
    "gentle": ModelCase(lambda: AdaBoost(6, algorithm="gentle", depth=2), 2, False),
    "logit": ModelCase(lambda: LogitBoost(6, depth=2), 3, True),
    "gradient": ModelCase(
        lambda: GradientBoosting(6, 0.5, loss="squared", depth=4, max_leaves=6, feature_share=1), 0, True
    ),
    "median": ModelCase(lambda: AdaBoostRegressor(6, depth=2), 0, True),
}
ADDITIVE_MODELS = [name for name in MODEL_CASES if name != "median"]


def generate_data(class_count, seed=0, row_count=300):
    """Returns (x, y). The features are a float, an integer, one that is informative when missing, and a category."""
    generator = torch.Generator().manual_seed(seed)
    x = torch.randn(row_count, 4, generator=generator)
    category = torch.randint(len(CATEGORY_CODES), (row_count,), generator=generator)
    x[:, 1] = 2 * (3 * x[:, 1]).round()
    x[:, 3] = CATEGORY_CODES[category]
    is_missing = torch.rand(row_count, 4, generator=generator) < torch.tensor([0.05, 0.05, 0.3, 0.05])
    y = x[:, 0] + x[:, 1] / 6 + 2 * is_missing[:, 2] + 2 * (category % 2) - 1.4
    if class_count:
        y = torch.bucketize(y, torch.tensor([0.0] if class_count == 2 else [-0.7, 0.7]))
    return x.masked_fill(is_missing, torch.nan), y


@cache
def get_fitted_model(name):
    """Returns a model that all tests share. A test must copy it before modifying it."""
    case = MODEL_CASES[name]
    categorical = [3] if case.has_categorical_feature else []
    return case.create_model().fit(*generate_data(case.class_count), categorical=categorical)


def fit_custom_learners():
    learner = SimpleNamespace(fit=lambda *_: None, predict=lambda x: x[:, 0] > 0)
    return AdaBoost(1, learner=lambda: learner).fit(torch.eye(4), [1, 1, 0, 0])


def create_edge_case_rows(model, dtype=torch.float32):
    """Returns unseen rows that include each threshold and its adjacent floats, infinities, and unknown categories."""
    x = generate_data(0, seed=1, row_count=40)[0].to(dtype)
    trees = model.trees
    is_split = trees.feature >= 0
    probes = [*zip(trees.feature[is_split].tolist(), trees.threshold[is_split].to(dtype), strict=True)]
    for feature in range(4):
        probes += [(feature, torch.tensor(value, dtype=dtype)) for value in (torch.inf, -torch.inf, 8)]
    blocks = [x]
    for index, (feature, value) in enumerate(probes):
        block = x[index % len(x)].repeat(3, 1)
        block[:, feature] = value.nextafter(torch.stack([value - torch.inf, value, value + torch.inf]))
        blocks.append(block)
    return torch.cat(blocks)
