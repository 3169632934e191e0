"""AdaBoost and gradient boosting on torch tensors, on CPU or CUDA."""

from torchboost.boosting.callbacks import Callback, drive
from torchboost.boosting.state import Round, Stop
from torchboost.boosting.trainer import Training
from torchboost.learners.custom import Learner
from torchboost.learners.module_learner import ModuleLearner
from torchboost.models.adaboost import AdaBoost, AdaBoostRegressor
from torchboost.models.base import Booster
from torchboost.models.gradient_boosting import GradientBoosting, LogitBoost
from torchboost.models.legacy_pickles import register_moved_names
from torchboost.models.loading import load
from torchboost.models.soft import Soft

__version__ = "0.3.0"

__all__ = [
    "AdaBoost",
    "AdaBoostRegressor",
    "Booster",
    "Callback",
    "GradientBoosting",
    "Learner",
    "LogitBoost",
    "ModuleLearner",
    "Round",
    "Soft",
    "Stop",
    "Training",
    "drive",
    "load",
]

register_moved_names()
