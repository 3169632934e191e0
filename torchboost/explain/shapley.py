"""Computes the exact Shapley values of a model's scores, in the form that shap's plots take."""

from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from torchboost.data.schema import FeatureSchema
from torchboost.explain.features import format_dates, get_feature_names
from torchboost.explain.model_access import get_additive_trees, get_base_score
from torchboost.explain.steps import compute_terms, encode_on_cpu, step_functions
from torchboost.kernels.backend import HostArray
from torchboost.kernels.prediction_tables import NO_SUBSET
from torchboost.learners.thresholds import count_thresholds_below
from torchboost.learners.trees import LEAF, Trees
from torchboost.models.base import Booster


def shap_values(model: Booster, x: Any, background: Any = None) -> Any:
    """Computes the exact Shapley values of the score F(x). It requires the `shap` extra.

    Args:
        model: A fitted model whose score is a sum of trees.
        x: The rows to explain.
        background: Rows from which a feature outside the coalition takes its values; all of them are used. Without
            them, such a feature follows both branches of each split, in proportion to the unweighted training rows.
            For stumps, that equals a background of the training rows.

    Returns:
        A `shap.Explanation`. Its `values` have shape (rows, features), or (rows, features, classes) with more than two
        classes, and add up to F(x) minus its `base_values`.

    Raises:
        ValueError: The model is not a fitted sum of trees, or `x` or `background` has no rows.
        ModuleNotFoundError: shap is not installed.

    Examples:
        >>> from torchboost import AdaBoost, explain
        >>> x = [[0, 1], [0, 2], [0, 3]]
        >>> explain.shap_values(AdaBoost(2).fit(x, [0, 1, 0]), x).values.shape
        (3, 2)
    """
    trees = get_additive_trees(model, "SHAP values")
    shap = import_shap()
    schema = model.columns
    matrix = encode_on_cpu(schema, x)
    background_matrix = None if background is None else encode_on_cpu(schema, background)
    for name, rows in ("x", matrix), ("background", background_matrix):
        if rows is not None and not len(rows):
            raise ValueError(f"{name} has no rows; pass at least one.")
    if trees.has_only_stumps():
        values, expected_sum = compute_stump_shapley_values(model, trees, matrix, background_matrix)
    else:
        values, expected_sum = compute_tree_shapley_values(trees, matrix, background_matrix)
    values = values.reshape(*matrix.shape, -1)
    base_values = np.tile(get_base_score(model).numpy() + expected_sum, (len(matrix), 1))
    is_multiclass = trees.output_count > 1
    return shap.Explanation(
        values if is_multiclass else values[..., 0],
        base_values if is_multiclass else base_values[:, 0],
        data=matrix.double().numpy().copy(),
        display_data=create_display_data(schema, matrix) if schema.dates or schema.categories else None,
        feature_names=[escape_mathtext(name) if name.count("$") > 1 else name for name in get_feature_names(schema)],
        output_names=[escape_mathtext(str(label)) for label in model.classes] if is_multiclass else None,
    )


def import_shap() -> Any:
    try:
        import shap
    except ModuleNotFoundError as error:
        raise ModuleNotFoundError(
            f"shap_values requires {error.name}; install it with: pip install 'torchboost[shap]'", name=error.name
        ) from error
    return shap


def compute_stump_shapley_values(
    model: Booster, trees: Trees, matrix: Tensor, background: Tensor | None
) -> tuple[HostArray, HostArray]:
    """Returns the (rows, features, outputs) values and the expected sum of the stumps.

    In a sum of step functions, a feature's Shapley value is its step function minus the mean of that function.
    """
    steps = step_functions(model)
    means = steps.constant.new_zeros(matrix.shape[1], trees.output_count)
    if background is not None:
        for function in steps.functions.values():
            means[function.feature] = function(background[:, function.feature]).mean(0)
    else:
        roots = trees.roots[trees.feature[trees.roots] != LEAF]
        leaves = roots[:, None] + roots.new_tensor([1, 2])
        leaf_values = trees.votes[trees.link[leaves]]  # (stumps, leaves, outputs)
        row_fractions = trees.rows[leaves].double() / trees.rows[roots, None]
        stump_means = torch.einsum("sl,slo->so", row_fractions, leaf_values)
        is_step = (leaf_values[:, 0] != leaf_values[:, 1]).any(1)  # the other stumps are part of the constant
        means.index_add_(0, trees.feature[roots[is_step]], stump_means[is_step])
    values = compute_terms(steps, matrix).view(*matrix.shape, -1).sub_(means)
    return values.numpy(), (steps.constant - get_base_score(model) + means.sum(0)).numpy()


def compute_tree_shapley_values(trees: Trees, matrix: Tensor, background: Tensor | None) -> tuple[HostArray, HostArray]:
    """Returns the (rows, features, outputs) values and the expected sum of the trees."""
    # Numba is slow to import.
    from torchboost.kernels.cpu.predict.shapley import compute_shapley_values
    from torchboost.kernels.cpu.runtime.compiler import get_numpy_views

    # Ranks among the thresholds compare exactly, whatever the dtypes of the two matrices are.
    forest, thresholds = trees.pack_by_rank()
    categorical_features = forest.feature[forest.subset != NO_SUBSET].unique()
    ranks = convert_to_ranks(matrix, thresholds, categorical_features)
    background_ranks = convert_to_ranks(
        matrix[:0] if background is None else background, thresholds, categorical_features
    )
    values, expected_sum = compute_shapley_values(get_numpy_views(forest), trees.rows.numpy(), ranks, background_ranks)
    return values.transpose(2, 0, 1), expected_sum


def convert_to_ranks(matrix: Tensor, thresholds: Tensor, categorical_features: Tensor) -> HostArray:
    """Returns the number of (threshold, remainder) pairs below each value, as (features, rows) float64.

    Category indices and NaN are unchanged.
    """
    columns = matrix.T.contiguous()
    ranks = count_thresholds_below(columns, *thresholds.T).double()
    ranks[categorical_features] = columns[categorical_features].double()
    return ranks.masked_fill_(columns.isnan(), torch.nan).numpy()


def create_display_data(schema: FeatureSchema, matrix: Tensor) -> NDArray[np.object_]:
    """Returns the feature values for the labels of a waterfall plot, with dates and categories as text."""
    cells = matrix.numpy().astype(object)
    for feature in schema.dates:
        cells[:, feature] = format_dates(matrix[:, feature].double().numpy())
    for feature, categories in schema.categories.items():
        names = np.array([*map(escape_mathtext, categories), "missing or other"], object)
        cells[:, feature] = names[matrix[:, feature].nan_to_num(-1).long().numpy()]
    return cells


def escape_mathtext(name: str) -> str:
    """Escapes dollar signs, since shap passes names to Matplotlib, which parses text between two as a formula."""
    return name.replace("$", r"\$")
