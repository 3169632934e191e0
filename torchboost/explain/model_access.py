"""Reads the parts of a model that an explanation needs, and raises an error that says why if the model lacks them."""

from typing import Any

import torch
from torch import Tensor

from torchboost.data.arrays import CPU
from torchboost.learners.trees import Trees
from torchboost.models.adaboost import AdaBoostRegressor
from torchboost.models.base import Booster


def require_fitted_booster(model: Any) -> None:
    if not isinstance(model, Booster):
        raise TypeError(
            f"model is a {type(model).__name__}; pass a torchboost model, or a scikit-learn wrapper's module_."
        )
    model.require_fitted()


def get_trees(model: Booster, explanation_name: str) -> Trees:
    """Returns the model's trees on the CPU. `explanation_name` is for the error if it has custom learners instead."""
    require_fitted_booster(model)
    if model.learners:
        raise ValueError(
            f"This model has custom learners, whose splits are not accessible, so it has no {explanation_name};"
            " use a method that only calls the model, such as permutation importance."
        )
    return model.trees.to(CPU)


def get_additive_trees(model: Booster, explanation_name: str) -> Trees:
    """Returns `get_trees` for a model whose score is the sum of its trees."""
    if isinstance(model, AdaBoostRegressor):
        raise ValueError(
            f"AdaBoostRegressor predicts the median of its learners, not their sum, so it has no {explanation_name};"
            " use GradientBoosting(loss='squared'), which is a sum."
        )
    return get_trees(model, explanation_name)


def get_base_score(model: Booster) -> Tensor:
    return torch.as_tensor(model.base, device=CPU)
