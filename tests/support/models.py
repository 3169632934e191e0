"""The data and the settings of the models in tests/fixtures/format_2/*.pickle, and a pickle inspector.

Those pickles name the functions and classes of this module, so these cannot be renamed or moved.
"""

import pickletools
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import pandas as pd
import torch
from torch import nn

from torchboost import AdaBoost, AdaBoostRegressor, GradientBoosting, LogitBoost, ModuleLearner

PICKLED_ROUND_COUNT = 3
INDICES = np.arange(60)
X = torch.tensor(np.stack([np.sin(INDICES * 1.7), INDICES * 7 % 5], 1))
VALUES = (2 * X[:, 0] + X[:, 1] % 2).numpy() + np.cos(INDICES * 2.3)
CLASS_INDICES = np.digitize(VALUES, [-0.5, 1.2])
STRING_LABELS = np.array(["low", "medium", "high"])[CLASS_INDICES]
FRAME = pd.DataFrame(
    {
        "size": X[:, 0].numpy(),
        "color": np.array(["red", "green", "blue", "cyan", None])[X[:, 1].long().numpy()],
        "day": pd.date_range("2024-01-01", periods=len(INDICES)),
    }
)


class WeightedSlope:
    """A deterministic regression learner without `state_dict`, which only a pickle can store."""

    def fit(self, x, y, weights):
        self.slope = (weights * y * x[:, 0]).sum() / (weights * x[:, 0].square()).sum()

    def predict(self, x):
        return self.slope * x[:, 0]


def create_module_learner():
    """Returns a learner whose fit is deterministic up to the order of a sum."""
    layer = nn.Linear(2, 1, dtype=torch.float64)
    nn.init.zeros_(layer.weight)
    nn.init.zeros_(layer.bias)
    return ModuleLearner(layer, epochs=2, lr=0.1, optimizer=torch.optim.SGD)


def compute_log_cosh_loss(scores, targets):
    return (scores - targets).cosh().log()


class PickleCase(NamedTuple):
    create_model: Callable  # from the number of rounds
    data: dict  # the arguments of `fit`


TREE_SETTINGS = {"depth": 2, "feature_share": 1, "exact": True}
PICKLE_CASES = {
    "stumps": PickleCase(AdaBoost, {"x": X, "y": CLASS_INDICES > 0}),
    "frame": PickleCase(
        lambda rounds: AdaBoost(rounds, algorithm="real", depth=2, class_weight={"high": 2.0}),
        {"x": FRAME, "y": STRING_LABELS, "validation": (FRAME[:30], STRING_LABELS[:30])},
    ),
    "logitboost": PickleCase(LogitBoost, {"x": X, "y": CLASS_INDICES, "categorical": [1]}),
    "gradient_boosting": PickleCase(
        lambda rounds: GradientBoosting(rounds, 0.5, loss="squared", **TREE_SETTINGS), {"x": FRAME, "y": VALUES}
    ),
    "adaboost_regressor": PickleCase(lambda rounds: AdaBoostRegressor(rounds, depth=2), {"x": X, "y": VALUES}),
    "custom_loss": PickleCase(
        lambda rounds: GradientBoosting(rounds, 0.5, loss=compute_log_cosh_loss, **TREE_SETTINGS), {"x": X, "y": VALUES}
    ),
    "custom_learner": PickleCase(
        lambda rounds: GradientBoosting(rounds, 0.3, loss="squared", learner=WeightedSlope, exact=True),
        {"x": X, "y": VALUES},
    ),
    "module_learner": PickleCase(
        lambda rounds: LogitBoost(rounds, 0.5, learner=create_module_learner), {"x": X, "y": CLASS_INDICES}
    ),
}


def list_pickled_torchboost_names(content):
    """Returns the qualified names of torchboost's classes and functions in a pickle of protocol 4 or later."""
    names = set()
    memo = []
    pushed = []  # the argument of each opcode, with memo lookups resolved
    for opcode, argument, _ in pickletools.genops(content):
        assert opcode.name != "GLOBAL"
        if opcode.name == "MEMOIZE":
            memo.append(pushed[-1])
        elif opcode.name in ("BINGET", "LONG_BINGET"):
            pushed.append(memo[argument])
        elif opcode.name != "FRAME":
            if opcode.name == "STACK_GLOBAL":
                names.add(".".join(pushed[-2:]))
            pushed.append(argument)
    return {name for name in names if name.startswith("torchboost.")}
