"""Gradient boosting with a custom loss.

In this inventory problem, each unit of unmet demand costs 4 and each surplus unit costs 1. A model that minimizes this
cost, written as a torch function, has a lower test cost than one that predicts the mean demand.
"""

import torch

from torchboost import GradientBoosting


def compute_cost(order_size: torch.Tensor, demand: torch.Tensor) -> torch.Tensor:
    return 4 * (demand - order_size).relu() + (order_size - demand).relu()


torch.manual_seed(0)
features = torch.rand(6000, 3)
x, test_x = features.split(3000)
y, test_y = torch.poisson(10 + 40 * features[:, 0] * features[:, 1]).split(3000)

mean_model = GradientBoosting(rounds=100, learning_rate=0.2, loss="squared", depth=2).fit(x, y)
cost_model = GradientBoosting(rounds=100, learning_rate=0.2, loss=compute_cost, depth=2).fit(x, y)

baseline_error = compute_cost(mean_model(test_x), test_y).mean()
test_error = compute_cost(cost_model(test_x), test_y).mean()
print(f"Mean test cost: {baseline_error:.2f} with the squared loss, {test_error:.2f} with the custom loss")
