"""The tables to time on. A name is ROWSxFEATURES, with :KIND for other than Gaussian float32, or a public set."""

from pathlib import Path
from typing import Any, NamedTuple

import torch
from torch import Tensor

from benchmarks import public_data
from torchboost.cli import datasets

TEST_ROWS = 10_000
POSITIVE_FRACTION = 0.03  # of the positive rows, in an imbalanced table
KINDS = {
    "": lambda x: x,
    "float64": lambda x: x.double() + 1e-9 * x.double().sin(),
    "tied": lambda x: x.mul(3).round(),
    "skewed": lambda x: x.mul(4).exp() * (x > -0.3),
    "missing": lambda x: x.masked_fill(x.mul(1000).frac().abs() < 0.1, torch.nan),
    "one-hot": lambda x: torch.nn.functional.one_hot(x[:, ::5].add(2.5).clamp(0, 4).long()).flatten(1).float(),
    "imbalanced": lambda x: x,
}
CLUSTER_SPREAD = 0.5  # the standard deviation of the class centers, in units of the noise


class Workload(NamedTuple):
    x: Tensor
    y: Tensor
    test_x: Tensor
    test_y: Tensor
    classes: int  # with labels from 0; or 0 to regress

    def compute_loss(self, scores: Any) -> float:
        """The test log loss of logits, or the RMSE."""
        scores, y = torch.as_tensor(scores, device=self.test_y.device).double(), self.test_y
        if self.classes == 2:
            return float(torch.nn.functional.binary_cross_entropy_with_logits(scores, y.double()))
        return float(
            torch.nn.functional.cross_entropy(scores, y) if self.classes else (scores - y).square().mean() ** 0.5
        )

    def format_error(self, scores: Any) -> str:
        """The test error, or the RMSE."""
        scores, y = torch.as_tensor(scores, device=self.test_y.device), self.test_y
        if not self.classes:
            return f"{float(f'{(scores - y).square().mean().sqrt():.3g}'):g}"
        return f"{((scores > 0 if self.classes == 2 else scores.argmax(1)) != y).float().mean():.1%}"


def load(name: str, device: str = "cpu", classes: int = 2, directory: Path | None = None) -> Workload:
    """A public set has its own classes."""
    if name[0].isdigit():
        parts = create_clusters(name, classes) if name.endswith(":clusters") else create_waves(name, classes, device)
    else:
        parts = [torch.tensor(part) for part in public_data.load(directory, name)]
        classes = 0 if name in public_data.REGRESSION else int(parts[1].max()) + 1
    return Workload(*(part.contiguous().to(device) for part in parts), classes)


def create_clusters(name: str, class_count: int) -> list[Tensor]:
    """A Gaussian cluster for each class."""
    row_count, feature_count = map(int, name.partition(":")[0].split("x"))
    generator = torch.Generator().manual_seed(1)
    centers = CLUSTER_SPREAD * torch.randn(class_count, feature_count, generator=generator)
    y = torch.randint(class_count, (row_count + TEST_ROWS,), generator=generator)
    x = centers[y] + torch.randn(len(y), feature_count, generator=generator)
    return [x[:row_count], y[:row_count], x[row_count:], y[row_count:]]


def create_waves(name: str, classes: int, device: str) -> list[Tensor]:
    shape, _, kind = name.partition(":")
    row_count, feature_count = map(int, shape.split("x"))
    x, y = datasets.generate_waves(
        row_count + TEST_ROWS, feature_count, 1, 0 if kind == "imbalanced" else classes, device
    )
    y = y > y[:TEST_ROWS].quantile(1 - POSITIVE_FRACTION) if kind == "imbalanced" else y
    x, y = KINDS[kind](x), (y > 0).long() if classes == 2 else y
    return [x[:row_count], y[:row_count], x[row_count:], y[row_count:]]
