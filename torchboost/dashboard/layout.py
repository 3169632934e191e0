"""Defines the dashboard's tags, and which metrics share a chart in TensorBoard's Custom Scalars tab.

TensorBoard sorts by tag, so the number at the start of a group or a card sets its position.
"""

import re
from collections.abc import Iterable

from tensorboard.compat.proto.summary_pb2 import Summary
from torch.utils.tensorboard import summary

from torchboost import Booster
from torchboost.boosting.adaboost import compute_log_z_bound
from torchboost.boosting.metrics import ERROR, RMSE
from torchboost.dashboard.trackers import FlippedWeightTracker, NormalizedMarginTracker

OVERVIEW_GROUP = "1 story"  # the cards that TensorBoard opens on
RESULT_GROUP = "2 result"
MARGINS_TAG = f"{OVERVIEW_GROUP}/2 margins"
EFFECTIVE_SAMPLE_SIZE_TAG = f"{OVERVIEW_GROUP}/3 effective sample size"
WEIGHTS_TAG = "rows/log10_weights_over_mean"

METRICS_BY_GROUP = {
    "bound": ["bound", "bound_exp", "log10_bound"],
    "round": ["epsilon", "alpha", "z", "delta"],
    "flipped": list(FlippedWeightTracker.names),
    "margin": list(NormalizedMarginTracker.names),
}
GROUP_BY_METRIC = {name: group for group, names in METRICS_BY_GROUP.items() for name in names}

Charts = dict[str, list[str]]  # the metric names of each chart, by title

FLIPPED_LABEL_CHARTS: Charts = {
    "flipped rows: fraction of the weight": ["flipped_weight"],
    "heaviest flipped row / mean weight": ["heaviest_flipped"],
}
# TensorBoard assigns a color per run, not per metric, so runs are distinguishable only with one metric per chart.
COMPARISON_CHARTS: Charts = {
    "test error": ["test_error"],
    "test RMSE": ["test_rmse"],
    **FLIPPED_LABEL_CHARTS,
    "training error": ["train_error"],
    "training RMSE": ["train_rmse"],
    "least margin / Σα": ["least_margin"],
}


def get_metric_tag(name: str) -> str:
    """Returns a metric's tag. The metrics of an evaluation set, which may have any name, are errors or losses."""
    default_group = "error" if is_error_metric(name) else "loss"
    return f"{GROUP_BY_METRIC.get(name, default_group)}/{name}"


def is_error_metric(name: str) -> bool:
    return name.endswith((f"_{ERROR}", f"_{RMSE}"))


def select_error_metrics(names: Iterable[str]) -> list[str]:
    """Returns the names of error rates and RMSEs, with that of the training rows first."""
    return sorted(filter(is_error_metric, names), key=lambda name: not name.startswith("train_"))


def create_layout_summary(model: Booster, metric_names: Iterable[str], is_comparison: bool) -> Summary:
    """Returns the Custom Scalars layout, with the charts that have at least one of `metric_names`."""
    pattern_by_metric = {name: f"^{re.escape(get_metric_tag(name))}$" for name in metric_names}
    charts = {}
    for title, names in (COMPARISON_CHARTS if is_comparison else get_model_charts(model)).items():
        patterns = [pattern_by_metric[name] for name in names if name in pattern_by_metric]
        if patterns:
            charts[title] = ["Multiline", patterns]
    return summary.custom_scalars({"comparison" if is_comparison else model.NAME: charts})


def get_model_charts(model: Booster) -> Charts:
    history = model.history
    error_metrics = select_error_metrics(history)
    evaluation_sets = [name.rpartition("_")[0] for name in error_metrics[1:]]
    set_names = " and ".join(["training", *evaluation_sets])
    loss_metrics = ["loss", *(f"{name}_loss" for name in evaluation_sets)] if "loss" in history else []
    charts: Charts = {}
    if "bound" in history:
        title, names = describe_bound_chart(model)
        charts[title] = names
    return charts | {
        f"{set_names} {'error' if model.classifies else 'RMSE'}": error_metrics,
        "least and median margin / Σα": ["least_margin", "median_margin"],
        **FLIPPED_LABEL_CHARTS,
        "log₁₀ of the bound": ["log10_bound"],
        f"{set_names} loss": loss_metrics,
        f"ε: the learner's weighted {'error' if model.classifies else 'loss'}": ["epsilon"],
        f"α: {describe_alpha(model)}": ["alpha"],
        "Z: the normalizer": ["z"],
        "δ: where Huber's loss turns linear": ["delta"],
    }


def describe_alpha(model: Booster) -> str:
    if "epsilon" in model.history and not model.classifies:
        return "the learner's weight in the median"
    return "the learner's weight" if is_discrete_adaboost(model) else "the mean magnitude of the leaf values"


def is_discrete_adaboost(model: Booster) -> bool:
    return getattr(model, "fitted_algorithm", None) == "discrete"


def is_bound_product_of_z(model: Booster) -> bool:
    """Returns whether the bound on the training error is ∏Z, as it is for AdaBoost with two classes."""
    return {"bound", "z"} <= model.history.keys() and len(model.classes) == 2


def describe_bound_chart(model: Booster) -> tuple[str, list[str]]:
    """Returns the formula of the model's bound on the training error, and the names of the metrics in it."""
    if is_bound_product_of_z(model):
        factor = -compute_log_z_bound(1.0, model.learning_rate)
        return f"training error ≤ ∏Z ≤ exp(−{factor:.3g}Σγ²)", ["train_error", "bound", "bound_exp"]
    class_count = len(model.classes)
    one_vs_rest_factor = f"{class_count / 2:g}·" if class_count > 2 else ""
    if is_discrete_adaboost(model):
        bound = f"exp({(class_count - 2) / class_count:.3g}Σα)·∏Z"
    elif "z" in model.history:
        bound = f"{one_vs_rest_factor}∏Z"
    elif model.settings().get("loss") == "exponential":
        bound = f"{one_vs_rest_factor}loss"
    else:
        bound = "loss / ln 2"
    return f"training error ≤ min(1, {bound})", ["train_error", "bound"]
