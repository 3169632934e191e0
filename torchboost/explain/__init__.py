"""Explains a fitted model: what it has learned, and why it scores a row as it does.

shap and Matplotlib are imported only by the functions that need them.
"""

from torchboost.explain.features import importances
from torchboost.explain.hardest import HardRows, hardest_rows
from torchboost.explain.plots import plot_step_functions
from torchboost.explain.shapley import shap_values
from torchboost.explain.steps import StepFunction, StepFunctions, step_functions
from torchboost.explain.text import rules

__all__ = [
    "HardRows",
    "StepFunction",
    "StepFunctions",
    "hardest_rows",
    "importances",
    "plot_step_functions",
    "rules",
    "shap_values",
    "step_functions",
]
