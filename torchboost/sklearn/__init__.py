"""The models as scikit-learn estimators. A fitted estimator holds its torch module as `module_`."""

from torchboost.sklearn.adaboost import AdaBoostClassifier, AdaBoostRegressor, FittedTree
from torchboost.sklearn.estimator_learner import EstimatorLearner, EstimatorLearnerFactory
from torchboost.sklearn.gradient_boosting import (
    GradientBoostingClassifier,
    GradientBoostingRegressor,
    LogitBoostClassifier,
)

__all__ = [
    "AdaBoostClassifier",
    "AdaBoostRegressor",
    "EstimatorLearner",
    "EstimatorLearnerFactory",
    "FittedTree",
    "GradientBoostingClassifier",
    "GradientBoostingRegressor",
    "LogitBoostClassifier",
]
