"""The differentiable relaxation of a fitted model, in which each split is a sigmoid."""

import json
import math
from collections.abc import Callable
from numbers import Real
from typing import Any, Self

import torch
from torch import Tensor, nn

from torchboost.boosting.state import FitResult
from torchboost.data import arrays, loaders, tables
from torchboost.data.categories import CategoryLookup, get_comparison_dtype
from torchboost.data.schema import FeatureSchema
from torchboost.learners.soft_trees import SoftTrees
from torchboost.learners.trees import Trees
from torchboost.models.module_state import PICKLED_STATE_KEY, moves_to_mps
from torchboost.models.outputs import compute_probabilities, format_scores, unflatten_batch
from torchboost.models.serialization import FORMAT_VERSION, parse_version

CHUNK_ELEMENT_COUNT = 2**22  # rows × leaves that are evaluated at once


class Soft(nn.Module):
    """A differentiable copy of a model, as `Booster.soft` returns it. Do not construct it directly.

    It takes the same input as that model and returns the same shapes, but shares no tensor with it.

    Attributes:
        trees: The submodule with the parameters: `threshold_shifts`, `leaf_values` and `base`.
        columns: The feature schema of the model.
        classes: The labels of the model, or None for a regressor.

    Examples:
        >>> import torch
        >>> from torchboost import AdaBoost
        >>> x = torch.tensor([[0.0], [1.0]])
        >>> soft = AdaBoost().fit(x, [0, 1]).soft(0.5, x)
        >>> soft(x).sum().backward()
        >>> soft.trees.threshold_shifts.grad.shape
        torch.Size([1])
    """

    _temperature: float

    def __init__(
        self, fit_result: FitResult, trees: Trees, base: Tensor, temperature: float, sample: Tensor | None
    ) -> None:
        super().__init__()
        self.temperature = temperature
        self.columns = fit_result.columns
        self.classes = fit_result.labels.values if fit_result.labels else None
        self.one_against_rest = fit_result.one_against_rest
        self.trees = SoftTrees(trees, base, self.columns.features, sample)
        self._create_category_lookups()

    @property
    def temperature(self) -> float:
        """The width of each sigmoid, relative to its feature's spread. It may be assigned at any time."""
        return self._temperature

    @temperature.setter
    def temperature(self, value: float) -> None:
        if not isinstance(value, Real) or not 0 < value < math.inf:
            error_class = ValueError if isinstance(value, Real) else TypeError
            raise error_class(f"temperature is {value!r}; pass a positive number, such as 0.1.")
        self._temperature = float(value)

    def extra_repr(self) -> str:
        """Return the temperature, as `repr` shows it."""
        return f"temperature={self.temperature}"

    def forward(self, x: Any) -> Tensor:
        """Compute differentiable scores.

        Args:
            x: The features, as for `Booster.forward`. If it is a dense tensor, gradients reach its numeric features.

        Returns:
            The scores, of shape (...), or (..., classes) for more than two classes.

        Examples:
            >>> from torchboost import AdaBoost
            >>> AdaBoost().fit([[0], [1]], [0, 1]).soft()([[2]]).requires_grad
            True
        """
        rows, batch_shape = tables.flatten_batch(x, self.columns.features)
        return unflatten_batch(format_scores(*self._compute_scores(rows)), batch_shape)

    def predict_proba(self, x: Any) -> Tensor:
        """Compute differentiable class probabilities.

        Args:
            x: The features, as for `forward`.

        Returns:
            The probabilities, of shape (..., classes), in the order of `classes`.

        Raises:
            ValueError: If the model is a regressor.

        Examples:
            >>> from torchboost import AdaBoost
            >>> AdaBoost().fit([[0], [1]], [0, 1]).soft().predict_proba([[2]]).shape
            torch.Size([1, 2])
        """
        if self.classes is None:
            raise ValueError("This model is a regressor, so it has no probabilities; call it to get its predictions.")
        rows, batch_shape = tables.flatten_batch(x, self.columns.features)
        scores, dtype = self._compute_scores(rows)
        return unflatten_batch(compute_probabilities(scores, self.one_against_rest).to(dtype), batch_shape)

    def __getstate__(self) -> dict[str, Any]:
        """Replace the instances of internal classes by their data. The parameters keep their identity."""
        attributes = super().__getstate__()
        del attributes["columns"], attributes["_category_lookups"]
        attributes[PICKLED_STATE_KEY] = json.dumps({"version": FORMAT_VERSION, "columns": self.columns.to_json()})
        if type(self.trees) is SoftTrees:  # `torch.nn.utils.parametrize` substitutes a subclass
            attributes["_modules"] = attributes["_modules"] | {"trees": self.trees.__getstate__()}
        return attributes

    def __setstate__(self, pickled: dict[str, Any]) -> None:
        super().__setstate__(pickled)
        attributes = vars(self)
        attributes.pop("_known", None)  # a cache in legacy pickles
        if PICKLED_STATE_KEY in attributes:
            description = json.loads(attributes.pop(PICKLED_STATE_KEY))
            parse_version(description["version"])
            self.columns = FeatureSchema.from_json(description["columns"])
        if isinstance(attributes["_modules"]["trees"], dict):
            trees = SoftTrees.__new__(SoftTrees)
            trees.__setstate__(attributes["_modules"]["trees"])
            self.trees = trees
        self._create_category_lookups()

    def _compute_scores(self, x: Any) -> tuple[Tensor, torch.dtype]:
        """Return float64 scores of shape (rows, outputs), and the dtype for the results."""
        matrix, dtype = self._encode_features(x)
        chunk_size = max(1, CHUNK_ELEMENT_COUNT // max(1, self.trees.leaf_values.shape[0]))
        chunks = [matrix] if torch.compiler.is_compiling() else matrix.split(chunk_size)
        return torch.cat([self.trees(chunk, self.temperature) for chunk in chunks]), dtype

    def _encode_features(self, x: Any) -> tuple[Tensor, torch.dtype]:
        """Return the encoded float64 matrix, and the dtype for the results."""
        if not isinstance(x, Tensor) or x.layout != torch.strided:
            matrix, dtype = self.columns.encode_table(tables.as_table(loaders.read_features(x)))
            return matrix.to(self.trees.base.device, torch.float64), dtype
        tables.require_matrix(x, "x", flat=True)
        self.columns.require_feature_count(x.shape[1], "x")
        if not x.is_floating_point():
            x = arrays.as_tensor(x, "x")
        self.columns.require_traceable()
        lookup = self._category_lookups[get_comparison_dtype(x.dtype)]
        return lookup.encode(x, torch.float64), arrays.get_score_dtype(x.dtype)

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> Self:
        if moves_to_mps(fn, self.trees.base):
            raise ValueError("A soft model needs float64, which MPS lacks; keep it on the CPU, and call it on x.cpu().")
        super()._apply(fn, recurse)
        self._create_category_lookups()
        return self

    def _create_category_lookups(self) -> None:
        device = self.trees.base.device
        self._category_lookups = {
            dtype: CategoryLookup.create(self.columns.categories, dtype, device)
            for dtype in (torch.float64, torch.int64)
        }
