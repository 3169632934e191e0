"""Callbacks that record metrics which a model's history lacks, from the training rows after every round."""

from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor

from torchboost import Booster, Callback

MARGIN_QUANTILES = {"least_margin": 0.0, "margin_p5": 0.05, "margin_p25": 0.25, "median_margin": 0.5}


class RowMetricTracker(Callback):
    """Records a value per round in `history` for each of `names`. A resumed fit passes the `saved_history`."""

    names: tuple[str, ...]

    def __init__(self, saved_history: Mapping[str, list[float]]) -> None:
        self.history = {name: list(saved_history.get(name, ())) for name in self.names}

    def begin(self) -> None:
        for values in self.history.values():
            del values[self.training.done :]

    def longest_step(self) -> int:
        return 1

    def after_step(self) -> None:
        # Early stopping rolls the model and its rows back to the best round, so the last round cannot be measured.
        if len(self.history[self.names[0]]) < self.training.done == self.model.round_count:
            for values, value in zip(self.history.values(), self.compute_values().tolist(), strict=True):
                values.append(value)

    def compute_values(self) -> Tensor:
        """Returns the current value of each metric in `names`."""
        raise NotImplementedError

    def get_metrics(self) -> dict[str, Any]:
        """Returns the entries for a run's metrics.json: by default, the values at the model's last round."""
        round_count = self.model.round_count
        return {name: values[round_count - 1] if round_count else None for name, values in self.history.items()}

    def compute_distributions(self) -> dict[str, Tensor]:
        """Returns the per-row values to log as histograms, by name."""
        return {}

    def find_snapshot_round(self) -> int | None:
        """Returns a round that needs histograms in addition to the regular ones, once it is known."""
        return None


class FlippedWeightTracker(RowMetricTracker):
    """Tracks the fraction of the weight on rows with flipped labels, and their largest weight over the mean weight."""

    names = "flipped_weight", "heaviest_flipped"

    def __init__(self, is_flipped: Tensor, saved_history: Mapping[str, list[float]]) -> None:
        super().__init__(saved_history)
        self.is_flipped = is_flipped

    def begin(self) -> None:
        super().begin()
        self.is_flipped = self.is_flipped.to(self.model.weights.device)

    def compute_values(self) -> Tensor:
        weights = self.model.weights * self.is_flipped
        return torch.stack([weights.sum(), weights.max() * len(weights)])


class NormalizedMarginTracker(RowMetricTracker):
    """Tracks quantiles of margin / Σα (Schapire, Freund, Bartlett and Lee 1998), in [−1, 1] for discrete AdaBoost."""

    names = tuple(MARGIN_QUANTILES)

    def compute_values(self) -> Tensor:
        margins = self._compute_normalized_margins().sort().values  # torch.quantile takes at most 2²⁴ values
        return margins[[int(quantile * (len(margins) - 1)) for quantile in MARGIN_QUANTILES.values()]]

    def get_metrics(self) -> dict[str, Any]:
        rounds = {"first_zero_error": self.find_snapshot_round(), "last": self.model.round_count}
        return {
            "margins": {name: self._get_round_metrics(number) if number else None for name, number in rounds.items()}
        }

    def compute_distributions(self) -> dict[str, Tensor]:
        return {"normalised_margins": self._compute_normalized_margins()}  # the spelling is part of a stored tag

    def find_snapshot_round(self) -> int | None:
        """Returns the first round with a training error of zero."""
        zero_error_indices = (self.model.history["train_error"] == 0).nonzero()
        return int(zero_error_indices[0]) + 1 if len(zero_error_indices) else None

    def _compute_normalized_margins(self) -> Tensor:
        return get_defined_margins(self.model) / (float(self.model.history["alpha"].sum()) or 1.0)

    def _get_round_metrics(self, round_number: int) -> dict[str, Any]:
        index = round_number - 1
        test_errors = self.model.history.get("test_error")
        metrics = {"round": round_number, "test_error": None if test_errors is None else float(test_errors[index])}
        return metrics | {name: values[index] for name, values in self.history.items()}


def get_defined_margins(model: Booster) -> Tensor:
    """Returns the training margins without NaN, which marks a row of weight 0 whose label is not a class."""
    margins = model.margins
    is_undefined = margins.isnan()
    return margins[~is_undefined] if is_undefined.any() else margins
