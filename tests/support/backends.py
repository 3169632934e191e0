"""Helpers for tests that run on each kernel backend, or that call the kernels directly."""

from dataclasses import dataclass
from types import ModuleType

import torch

from torchboost import AdaBoost
from torchboost.kernels.sorted_index import Binning
from torchboost.learners.binning import compute_quantile_positions


@dataclass
class Target:
    """A backend under test, and the device of its tensors."""

    name: str
    backend: ModuleType
    device: torch.device

    @property
    def is_interpreted(self):
        """Whether the kernels run in Triton's interpreter, which is too slow for large inputs."""
        return self.name == "cuda" and self.device.type == "cpu"

    def to_tensor(self, data, dtype=None):
        return torch.as_tensor(data, dtype=dtype, device=self.device)

    def to_column(self, values, dtype=torch.float32):
        return self.to_tensor(values, dtype).reshape(-1, 1)

    def fit(self, x, y, sample_weight=None, **settings):
        return AdaBoost(**settings).fit(self.to_tensor(x), y, sample_weight)


def create_boosting_loop(model, x, y, sample_weight=None, **options):
    """Return the boosting loop of a new fit, before its first round."""
    training = model.start(x, y, sample_weight, **options)
    algorithm = training._algorithm
    return training._settings.create_loop(training._matrix, algorithm.score_state.rows, algorithm)


def build_test_index(backend, x, rows, bin_count, categorical=(), counts=None):
    """Return the `SortedIndex` of `x[rows]` with equal-frequency bins. `counts` is each row's multiplicity."""
    is_categorical = torch.zeros(x.shape[1], dtype=torch.bool)
    is_categorical[list(categorical)] = True
    if counts is None:
        total_count = len(rows)
        counts = rows[:0].int()
    else:
        total_count = int(counts.sum())
    positions = compute_quantile_positions(total_count, bin_count, False).to(x.device)
    return backend.build_index(x, rows, Binning(positions, counts, is_categorical))


def get_codes_by_feature(index):
    """Return the bin codes of a `SortedIndex` as a (features, rows) CPU tensor, whatever the backend's grouping."""
    return index.codes.permute(0, 2, 1).flatten(0, 1)[: len(index.order)].long().cpu()


def set_restart_period(round_count, monkeypatch):
    """Make stump fits recompute their quantized weights every `round_count` rounds."""
    for name in "learners.stump_grower.RESTART_ROUNDS", "boosting.adaboost_stumps.StumpAdaBoost.restart_period":
        monkeypatch.setattr(f"torchboost.{name}", round_count)
