"""A TensorBoard dashboard of a fit: its metrics, the distributions of its margins and weights, and figures."""

from torchboost.dashboard.callback import Dashboard
from torchboost.dashboard.trackers import FlippedWeightTracker, NormalizedMarginTracker, RowMetricTracker

__all__ = ["Dashboard", "FlippedWeightTracker", "NormalizedMarginTracker", "RowMetricTracker"]
