"""Formats a model as readable rules. Thresholds are exact, and leaf values are rounded."""

from collections.abc import Iterator
from decimal import Decimal
from itertools import compress, pairwise
from numbers import Integral

import numpy as np
import torch
from torch import Tensor

from torchboost.data.arrays import CATEGORY, DATE
from torchboost.data.schema import FeatureSchema
from torchboost.explain.features import escape_name, format_dates, get_feature_names
from torchboost.explain.model_access import get_base_score, get_trees
from torchboost.explain.steps import StepFunction, step_functions
from torchboost.learners.trees import LEAF, Trees, unpack_subsets
from torchboost.models.adaboost import AdaBoostRegressor
from torchboost.models.base import Booster

INDENT = "  "


def rules(model: Booster, digits: int = 4) -> str:
    """Formats a model as text: stumps as a table per feature, and deeper trees as nested conditions.

    Args:
        model: A fitted model of torchboost's own trees.
        digits: The number of significant digits of the leaf values. Thresholds are always exact.

    Returns:
        The rules, on several lines.

    Raises:
        TypeError: `model` is not a torchboost model, or `digits` is not an integer.
        ValueError: `model` is not fitted or has custom learners, or `digits` is less than 1.

    Examples:
        >>> from torchboost import AdaBoost, explain
        >>> model = AdaBoost(1).fit({"age": [20, 30, 40, 50, 60]}, ["no", "no", "yes", "yes", "no"])
        >>> print(explain.rules(model, digits=2))
        score = +0, plus one line from each table
        above 0 means 'yes', and otherwise 'no'
        <BLANKLINE>
        age
          -0.69  if age <= 35
          +0.69  if age > 35
          +0.69  if age is missing
    """
    if not isinstance(digits, Integral) or digits < 1:
        error_type = ValueError if isinstance(digits, Integral) else TypeError
        raise error_type(f"digits is {digits!r}; pass an integer of at least 1.")
    trees = get_trees(model, "rules")
    if isinstance(model, AdaBoostRegressor):
        alphas = model.history["alpha"].tolist()
        titles = [f"tree {number}, weight {alpha:.{digits}g}" for number, alpha in enumerate(alphas, 1)]
        lines = ["prediction = the weighted median of the trees' values"]
        lines += TreeFormatter(trees, model.columns, digits).format_trees(titles)
    elif trees.has_only_stumps():
        steps = step_functions(model)
        lines = format_heading(model, format_values(steps.constant, digits), "one line from each table")
        for function in steps.functions.values():
            lines += format_step_function(function, digits, model.columns.offsets.get(function.feature, 0))
    else:
        titles = [f"tree {number}" for number in range(1, trees.rounds + 1)]
        lines = format_heading(model, format_values(get_base_score(model), digits), "one leaf from each tree")
        lines += TreeFormatter(trees, model.columns, digits).format_trees(titles)
    return "\n".join(lines)


def format_heading(model: Booster, constant: str, terms: str) -> list[str]:
    if not model.classifies:
        return [f"prediction = {constant}, plus {terms}"]
    classes = model.classes
    if len(classes) == 2:
        return [f"score = {constant}, plus {terms}", f"above 0 means {classes[1]!r}, and otherwise {classes[0]!r}"]
    return [f"scores = {constant}, plus {terms}", f"they are for {', '.join(map(repr, classes))}, and the highest wins"]


def format_step_function(function: StepFunction, digits: int, offset: int) -> list[str]:
    """Returns a blank line, the feature's name, and a line with the value and the condition of each step."""
    name = escape_name(function.name)
    if function.kind == CATEGORY:
        cases = list_category_cases(function, name)
    else:
        cases = list_interval_cases(function, name, offset)
    value_texts = [format_values(values, digits) for _, values in cases]
    width = max(map(len, value_texts))
    rows = [f"{INDENT}{text:{width}}  if {condition}" for (condition, _), text in zip(cases, value_texts, strict=True)]
    return ["", name, *rows]


def list_category_cases(function: StepFunction, name: str) -> list[tuple[str, Tensor]]:
    """Returns (condition, values) for each group of categories with equal values, and for the missing values."""
    categories_by_values: dict[tuple[float, ...], list[str]] = {}
    for category, values in zip(function.levels, function.values.view(len(function.levels), -1).tolist(), strict=True):
        categories_by_values.setdefault(tuple(values), []).append(category)
    cases = [
        (format_membership(name, categories), torch.tensor(values, dtype=torch.float64))
        for values, categories in sorted(categories_by_values.items())
    ]
    return [*cases, (f"{name} is missing or another level", function.missing)]


def list_interval_cases(function: StepFunction, name: str, offset: int) -> list[tuple[str, Tensor]]:
    """Returns (condition, values) for each interval between thresholds, and for the missing values."""
    pairs = zip(function.thresholds.tolist(), function.remainders.tolist(), strict=True)
    bounds = [format_threshold(function.kind, threshold, remainder, offset) for threshold, remainder in pairs]
    if bounds:
        inner_conditions = [f"{low} < {name} <= {high}" for low, high in pairwise(bounds)]
        conditions = [f"{name} <= {bounds[0]}", *inner_conditions, f"{name} > {bounds[-1]}"]
    else:
        conditions = [f"{name} is not missing"]
    return [*zip(conditions, function.values, strict=True), (f"{name} is missing", function.missing)]


class TreeFormatter:
    """Formats trees as nested conditions. It holds the node arrays as lists, which are faster to index than tensors."""

    def __init__(self, trees: Trees, schema: FeatureSchema, digits: int) -> None:
        self.trees = trees
        self.schema = schema
        self.digits = digits
        self.feature_names = get_feature_names(schema)
        self.left_category_masks = unpack_subsets(trees.subsets)
        self.feature = trees.feature.tolist()
        self.link = trees.link.tolist()
        self.subset = trees.subset.tolist()
        self.threshold = trees.threshold.tolist()
        self.remainder = trees.remainder.tolist()
        self.missing_left = trees.missing_left.tolist()

    def format_trees(self, titles: list[str]) -> Iterator[str]:
        for root, title in zip(self.trees.roots.tolist(), titles, strict=True):
            yield ""
            yield from self._format_subtree(root, title, 0)

    def _format_subtree(self, node: int, header: str, depth: int) -> Iterator[str]:
        if self.feature[node] == LEAF:
            yield f"{INDENT * depth}{header}: {format_values(self.trees.votes[self.link[node]], self.digits)}"
        else:
            yield f"{INDENT * depth}{header}:"
            yield from self._format_subtree(self.link[node], f"if {self._format_condition(node)}", depth + 1)
            yield from self._format_subtree(self.link[node] + 1, "else", depth + 1)

    def _format_condition(self, node: int) -> str:
        """Returns the condition under which a row goes to the node's left child."""
        feature = self.feature[node]
        name = escape_name(self.feature_names[feature])
        kind = self.schema.kinds[feature]
        if kind == CATEGORY:
            categories = self.schema.levels[feature]
            goes_left = self.left_category_masks[self.subset[node], : len(categories)]
            if self.missing_left[node]:  # "not in" also covers the categories that the model does not know
                return format_membership(name, list(compress(categories, ~goes_left)), "not in")
            return format_membership(name, list(compress(categories, goes_left)))
        threshold = self.threshold[node]
        if threshold == np.inf:
            return f"{name} is not missing"
        if kind == DATE and threshold == -np.inf:
            return f"{name} is missing"
        bound = format_threshold(kind, threshold, self.remainder[node], self.schema.offsets.get(feature, 0))
        return f"{name} <= {bound} or missing" if self.missing_left[node] else f"{name} <= {bound}"


def format_membership(name: str, categories: list[str], operator: str = "in") -> str:
    return f"{name} {operator} {{{', '.join(map(repr, categories))}}}"


def format_threshold(kind: str, threshold: float, remainder: float, offset: int) -> str:
    """Formats the exact sum of `threshold`, `remainder` and the feature's `offset`, or a date."""
    if kind == DATE:
        return str(format_dates(np.array(threshold)))
    # From 2⁵² on, the shortest decimal that identifies a float may be a different integer.
    if offset or remainder or 2**52 <= abs(threshold) <= 2**63:
        return str(Decimal(threshold) + Decimal(remainder) + offset)
    return repr(threshold).removesuffix(".0")


def format_values(values: Tensor, digits: int) -> str:
    """Formats one value with its sign, or the values of several classes as a tuple."""
    texts = [f"{value:+.{digits}g}" for value in values.reshape(-1).tolist()]
    return texts[0] if len(texts) == 1 else f"({', '.join(texts)})"
