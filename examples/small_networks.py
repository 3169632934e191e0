"""Boosting small neural networks.

A network with two hidden units cannot represent a circular decision boundary. AdaBoost trains each new network with
more weight on the rows that the earlier ones misclassified, and the ensemble can represent it.
"""

import torch
from torch import nn

from torchboost import AdaBoost, ModuleLearner


def create_learner() -> ModuleLearner:
    layers = nn.Sequential(nn.Linear(2, 2), nn.Tanh(), nn.Linear(2, 1))
    return ModuleLearner(layers, epochs=40, lr=0.2, batch_size=1000)


torch.manual_seed(0)
x, test_x = torch.randn(2, 1000, 2)
y = x.norm(dim=1) > 1.2
test_y = test_x.norm(dim=1) > 1.2

model = AdaBoost(rounds=15, learner=create_learner).fit(x, y, validation=(test_x, test_y))

baseline_error = model.history["validation_error"][0]
test_error = model.history["validation_error"][-1]
print(f"Test error: {baseline_error:.1%} with one network, {test_error:.1%} with {model.round_count}")
