"""Fine-tuning through `soft`.

After a model is fitted, its three features undergo an unknown linear distortion, as if its sensors were misaligned.
With 100 new rows, gradients through the soft trees train a linear layer to invert the distortion, and fine-tune the
trees at a small learning rate.
"""

import torch
from torch import nn
from torch.nn import functional

from torchboost import GradientBoosting


def generate_data(row_count: int) -> tuple[torch.Tensor, torch.Tensor]:
    x = torch.randn(row_count, 3)
    return x, torch.sin(2 * x[:, 0]) + x[:, 1].abs() + x[:, 2] + 0.1 * torch.randn(row_count)


def create_model() -> GradientBoosting:
    return GradientBoosting(rounds=60, learning_rate=0.3, loss="squared", depth=2, feature_share=1)


torch.manual_seed(0)
original_x, original_y = generate_data(5000)
model = create_model().fit(original_x, original_y)

distortion = torch.eye(3) + 0.3 * torch.randn(3, 3)
x, y = generate_data(100)
test_x, test_y = generate_data(1000)
x = x @ distortion
test_x = test_x @ distortion

adapter = nn.Linear(3, 3, bias=False)
nn.init.eye_(adapter.weight)
soft = model.soft(temperature=0.1, x=original_x)
network = nn.Sequential(adapter, soft)
optimizer = torch.optim.Adam([{"params": adapter.parameters(), "lr": 0.02}, {"params": soft.parameters(), "lr": 1e-4}])
for _ in range(100):
    optimizer.zero_grad()
    functional.mse_loss(network(x), y).backward()
    optimizer.step()


@torch.no_grad()
def compute_test_rmse(module: nn.Module) -> torch.Tensor:
    return (module(test_x) - test_y).square().mean().sqrt()


baseline_error = compute_test_rmse(model)
refit_error = compute_test_rmse(create_model().fit(x, y))
test_error = compute_test_rmse(network)
print(f"Test RMSE: {baseline_error:.2f} unchanged, {refit_error:.2f} refitted, {test_error:.2f} fine-tuned")
