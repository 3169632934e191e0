"""A boosted classification head on a network's embeddings.

An encoder is trained to classify digits as even or odd. It is then frozen and reused to classify all ten digits.
Boosted trees on its embeddings have a lower test error than a linear head.
"""

import torch
from sklearn.datasets import load_digits
from torch import nn
from torch.nn import functional

from torchboost import AdaBoost

torch.manual_seed(0)
digits = load_digits()
order = torch.randperm(len(digits.data))
x, test_x = torch.tensor(digits.data / 16).float()[order].split(1200)
y, test_y = torch.tensor(digits.target)[order].split(1200)


def train_network(network: nn.Module, inputs: torch.Tensor, labels: torch.Tensor, steps: int, lr: float) -> None:
    optimizer = torch.optim.Adam(network.parameters(), lr)
    for _ in range(steps):
        optimizer.zero_grad()
        functional.cross_entropy(network(inputs), labels).backward()
        optimizer.step()


def compute_test_error(network: nn.Module) -> torch.Tensor:
    return (network(test_x).argmax(1) != test_y).float().mean()


encoder = nn.Sequential(nn.Linear(64, 8), nn.Tanh())
train_network(nn.Sequential(encoder, nn.Linear(8, 2)), x, y % 2, steps=100, lr=0.03)
embeddings = encoder.requires_grad_(False)(x)

linear_head = nn.Linear(8, 10)
train_network(linear_head, embeddings, y, steps=300, lr=0.3)
boosted_head = AdaBoost(rounds=100, depth=6).fit(embeddings, y)

baseline_error = compute_test_error(nn.Sequential(encoder, linear_head))
test_error = compute_test_error(nn.Sequential(encoder, boosted_head))
print(f"Test error: {baseline_error:.1%} with a linear head, {test_error:.1%} with a boosted head")
