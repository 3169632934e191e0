"""A booster's integration with `nn.Module`: its settings and tensors, `state_dict`, `.to()`, copying and pickling.

The settings and the arrays of the trees are plain instance attributes. The arrays are not buffers, because their sizes
depend on the fit and they are meaningless without its labels and feature schema. torch's wrappers would broadcast,
average or cast buffers.

Apple's MPS lacks float64, which thresholds and scores need. A booster therefore stays on the CPU and computes there.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from copy import deepcopy
from dataclasses import dataclass, fields, replace
from typing import Any, Self
from weakref import WeakValueDictionary

import torch
from torch import Tensor, nn

from torchboost.boosting.evaluation import TrainingRowState
from torchboost.boosting.params import FUNCTION_PLACEHOLDER, Settings
from torchboost.boosting.state import FitResult
from torchboost.data import loaders, tables
from torchboost.learners.custom import CustomLearners, Learner, LearnerFactoryError
from torchboost.learners.predictor import EnsemblePredictor
from torchboost.learners.protocols import LearnerEnsemble
from torchboost.learners.trees import Trees
from torchboost.models.legacy_pickles import convert_legacy_model
from torchboost.models.serialization import (
    BASE_KEY,
    DESCRIPTION_KEY,
    ModelState,
    add_key_prefix,
    create_zero_base,
    remove_key_prefix,
)

TENSOR_NAMES = (*Trees._fields, BASE_KEY)
# The attributes that a pickle omits, besides the settings. It has the two keys below instead.
UNPICKLED_ATTRIBUTES = (
    *Trees._fields,
    "_fit_result",
    "_custom_learners",
    "_training_state",
    "_cached_predictor",
    "_model_id",
)
PICKLED_STATE_KEY = "_torchboost_state"
PICKLED_LEARNERS_KEY = "_torchboost_learners"
# A custom operator takes only tensors and numbers, so it looks its model up here.
MODELS_BY_ID: "WeakValueDictionary[int, BoosterModule]" = WeakValueDictionary()


@dataclass
class CachedPredictor:
    predictor: EnsemblePredictor
    tensors: list[Tensor]  # the model's tensors when the predictor was created
    versions: list[int]  # their in-place modification counters at that time


class BoosterModule(nn.Module):
    """The base class of `Booster` that stores the settings and the fit."""

    NAME: str  # identifies the class in a saved state
    SETTINGS: type[Settings]
    metadata: dict[str, Any]
    base: Tensor
    _fit_result: FitResult | None
    _custom_learners: CustomLearners | None
    _training_state: TrainingRowState | None
    _cached_predictor: CachedPredictor | None
    _model_id: Tensor  # the key in MODELS_BY_ID

    def __init__(self, settings: Settings) -> None:
        super().__init__()
        vars(self).update(vars(settings))  # `setattr` would register a loss that is a module as a child
        self.metadata = {}
        self._set_fit(None, create_zero_base(), Trees.create_empty())
        self._register_instance()

    def settings(self) -> dict[str, Any]:
        """Return the current settings. Each is also an attribute, which may be assigned before a fit.

        Returns:
            The validated value of each parameter of the constructor, by name.

        Examples:
            >>> from torchboost import AdaBoost
            >>> AdaBoost(depth=3).settings()["depth"]
            3
        """
        return vars(self._validate_settings())

    def get_fit_result(self) -> FitResult:
        """Return the details of the last fit, for tools that explain or visualize a model.

        Returns:
            An object with the feature schema (`columns`), the label encoder (`labels`), whether multiclass scores are
                one-vs-rest (`one_against_rest`), and the settings and data checksums of the fit (`origin`).

        Raises:
            ValueError: If the model is not fitted.

        Examples:
            >>> from torchboost import AdaBoost
            >>> AdaBoost(rounds=5).fit([[0], [1]], [0, 1]).get_fit_result().origin.settings["rounds"]
            5
        """
        if self._fit_result is None:
            raise ValueError(f"This {self.NAME} is not fitted; call fit(x, y) first, or load a saved model.")
        return self._fit_result

    def get_predictor(self) -> EnsemblePredictor:
        """Return the object that evaluates the learners on an encoded matrix, as `columns.encode` returns it.

        It is cached until the model's tensors are replaced or modified.

        Returns:
            An object whose `predict` gives float64 scores of shape (rows, outputs), and whose `predict_staged` yields
                them after each round.

        Raises:
            ValueError: If the model is not fitted, or its tensors have been overwritten with invalid values.

        Examples:
            >>> from torchboost import AdaBoost
            >>> model = AdaBoost().fit([[0], [1]], [0, 1])
            >>> model.get_predictor().predict(model.columns.encode([[2]])).shape
            torch.Size([1, 1])
        """
        tensors = self._get_tensors()
        versions = [0 if tensor.is_inference() else tensor._version for tensor in tensors]  # those have no counter
        cached = self._cached_predictor
        if cached is None or versions != cached.versions or [*map(id, tensors)] != [*map(id, cached.tensors)]:
            columns = self.get_fit_result().columns
            try:
                self._get_trees().validate(columns.features, len(self.base), columns.categorical)
            except ValueError as error:
                raise ValueError(
                    "The model's tensors have been overwritten; load its state_dict, or fit it again."
                ) from error
            cached = CachedPredictor(self._create_predictor(self._get_learners()), tensors, versions)
            self._cached_predictor = cached
        return cached.predictor

    def extra_repr(self) -> str:
        """Return the settings, as `repr` shows them."""
        return ", ".join(f"{name}={value!r}" for name, value in self.settings().items())

    def __dir__(self) -> list[str]:
        """Omit the properties that raise for this model, because `torch.jit.trace` reads every listed attribute."""

        def is_readable(name: str) -> bool:
            try:
                getattr(self, name, None)
            except ValueError:
                return False
            return True

        return [name for name in super().__dir__() if is_readable(name)]

    def __getstate__(self) -> dict[str, Any]:
        """Replace the settings and the fit by the versioned state, so that a pickle names no internal class.

        The user's objects are pickled as they are: functions, custom learners, `metadata` and a subclass's attributes.
        `base` also stays a tensor, which records the device and follows the `map_location` of `torch.load`.
        """
        state = replace(self._get_state(), metadata={})
        members: tuple[tuple[Learner, ...], ...] = ()
        if self.base.is_meta:  # it has no values
            state = ModelState(self.NAME, state.settings, {})
        elif state.custom_learners:
            members = state.custom_learners.members
            state = replace(state, custom_learners=replace(state.custom_learners, members=()))
        json_settings = [name for name, value in self.settings().items() if not callable(value)]
        omitted_names = {*UNPICKLED_ATTRIBUTES, *json_settings}
        attributes = {name: value for name, value in super().__getstate__().items() if name not in omitted_names}
        return attributes | {PICKLED_STATE_KEY: state.to_bytes(), PICKLED_LEARNERS_KEY: members}

    def __setstate__(self, pickled: dict[str, Any]) -> None:
        super().__setstate__(pickled)
        attributes = vars(self)
        try:
            if PICKLED_STATE_KEY in attributes:
                state = ModelState.from_bytes(attributes.pop(PICKLED_STATE_KEY))
                members = attributes.pop(PICKLED_LEARNERS_KEY)
            else:
                state, members = convert_legacy_model(attributes, self.NAME, self._validate_settings().to_json())
            self._load_state(replace(state, metadata=self.metadata), self.base.device, members)
        except ValueError as error:
            raise ValueError(f"Cannot unpickle {self.NAME}: {error}.") from error
        self._register_instance()

    def __copy__(self) -> Self:
        """Share the tensors with the copy, but not `margins` and `weights`."""
        duplicate = type(self).__new__(type(self))
        vars(duplicate).update(super().__getstate__(), _training_state=None, _cached_predictor=None)
        duplicate._register_instance()
        return duplicate

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        """Unlike a pickle, a deep copy keeps `margins` and `weights`."""
        duplicate = type(self).__new__(type(self))
        memo[id(self)] = duplicate
        vars(duplicate).update(deepcopy(super().__getstate__() | {"_cached_predictor": None}, memo))
        duplicate._register_instance()
        return duplicate

    def _register_instance(self) -> None:
        MODELS_BY_ID[id(self)] = self
        self._model_id = torch.tensor(id(self), device="cpu")

    def _validate_settings(self) -> Settings:
        return self.SETTINGS(*(getattr(self, field.name) for field in fields(self.SETTINGS)))

    def _get_tensors(self) -> list[Tensor]:
        return [*map(vars(self).__getitem__, TENSOR_NAMES)]

    def _get_trees(self) -> Trees:
        return Trees(*self._get_tensors()[:-1])

    def _get_learners(self) -> LearnerEnsemble:
        return self._custom_learners or self._get_trees()

    def _set_fit(
        self,
        result: FitResult | None,
        base: Tensor,
        learners: LearnerEnsemble,
        training_state: TrainingRowState | None = None,
    ) -> None:
        """Custom learners do not become children, or a parent's optimizer, casts and `train()` would modify them."""
        if isinstance(learners, Trees):
            trees = learners
            custom_learners = None
        else:
            trees = Trees.create_empty(len(base)).to(base.device)
            custom_learners = learners
        vars(self).update(
            zip(TENSOR_NAMES, (*trees, base), strict=True),
            _fit_result=result,
            _custom_learners=custom_learners,
            _training_state=training_state,
            _cached_predictor=None,
        )

    @contextmanager
    def _restore_fit_on_error(self) -> Iterator[None]:
        previous_fit = self._fit_result, self.base, self._get_learners(), self._training_state
        try:
            yield
        except BaseException:
            self._set_fit(*previous_fit)
            raise

    def _create_predictor(self, learners: LearnerEnsemble) -> EnsemblePredictor:
        return EnsemblePredictor(learners, self.base)

    def _read_table(self, x: Any) -> tables.InputTable:
        return tables.as_table(loaders.read_features(x), flat=not self._custom_learners)

    def _run_kernels(self, x: Any) -> tuple[Tensor, torch.dtype]:
        """Return float64 scores of shape (rows, outputs), and the dtype for the results. `x` must not be traced."""
        chunks = self.get_fit_result().columns.encode_chunks(self._read_table(x))
        predictor = self.get_predictor()
        results = [(predictor.predict(matrix), dtype) for matrix, dtype in chunks]
        if len(results) == 1:
            return results[0]
        return torch.cat([scores for scores, _ in results]), results[0][1]

    def _get_state(self) -> ModelState:
        settings = self._validate_settings().to_json()
        learners = self._get_trees(), self._custom_learners
        return ModelState(self.NAME, settings, self.metadata, self._fit_result, self.base, *learners)

    def _load_state(
        self, state: ModelState, device: torch.device, members: tuple[tuple[Learner, ...], ...] = ()
    ) -> None:
        """Replace the settings and the fit, or raise and change nothing.

        `members` are the custom learners of a pickle. Without them, they are created by `self.learner`.
        """
        if state.model_name != self.NAME or state.settings.keys() != {field.name for field in fields(self.SETTINGS)}:
            raise ValueError(f"the state holds {state.model_name} with {state.settings}, not {self.NAME}")
        # A state cannot hold a function, so the model keeps its own. Prediction does not need a loss function.
        values = dict(state.settings)
        for name, value in state.settings.items():
            current_value = getattr(self, name, None)
            if value == FUNCTION_PLACEHOLDER and (name == "learner" or callable(current_value)):
                values[name] = current_value
        settings = self.SETTINGS(**values)

        learners: LearnerEnsemble
        if state.custom_learners is None:
            learners = state.trees.to(device)
        elif members:
            learners = replace(state.custom_learners, members=members, scales=state.custom_learners.scales.to(device))
        else:
            learners = state.custom_learners.restore_members(settings.learner, state.learner_tensors).to(device)
        vars(self).update(vars(settings), metadata=state.metadata)
        self._set_fit(state.fit_result, state.base.to(device), learners)

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> Self:
        """Follow `.to(device)`, but ignore casts such as `.half()`, which would round the thresholds."""
        base = self.base
        learners = self._get_learners()
        convert = Tensor.cpu if moves_to_mps(fn, base) else fn
        *converted_arrays, converted_base = map(convert, self._get_tensors())
        if base.is_meta:  # there are no values to preserve
            base = converted_base
            learners = self._custom_learners or Trees(*converted_arrays)
        device = converted_base.device
        self._set_fit(self._fit_result, base.to(device), learners.to(device), self._training_state)
        return super()._apply(fn, recurse)

    def _save_to_state_dict(self, destination: dict[str, Any], prefix: str, keep_vars: bool) -> None:
        super()._save_to_state_dict(destination, prefix, keep_vars)
        destination.update(add_key_prefix(prefix, self._get_state().to_tensors()))

    def _load_from_state_dict(
        self,
        state_dict: dict[str, Any],
        prefix: str,
        local_metadata: Any,
        strict: bool,
        missing_keys: list[str],
        unexpected_keys: list[str],
        error_msgs: list[str],
    ) -> None:
        """Load a state of any size, atomically. torch's implementation copies into tensors of a fixed shape."""
        tensors = remove_key_prefix(prefix, state_dict)
        has_state = bool(tensors.keys() & {DESCRIPTION_KEY, *TENSOR_NAMES})
        if has_state:
            try:
                state = ModelState.from_tensors(tensors)
                is_assigned = local_metadata.get("assign_to_params_buffers")
                self._load_state(state, (tensors[BASE_KEY] if is_assigned else self.base).device)
            except ValueError as error:
                advice = "" if isinstance(error, LearnerFactoryError) else " Pass its state_dict() unchanged."
                error_msgs.append(f"Cannot load {prefix}{self.NAME}: {error}.{advice}")
                return
        state_keys = add_key_prefix(prefix, self._get_state().to_tensors()).keys()
        if not has_state:  # a state of an older format is complete with fewer keys
            missing_keys += state_keys
        remaining = {key: value for key, value in state_dict.items() if key not in state_keys}
        super()._load_from_state_dict(
            remaining, prefix, local_metadata, strict, missing_keys, unexpected_keys, error_msgs
        )


def is_traced(x: Any) -> bool:
    """Return whether a compiler, an exporter or a transform such as `vmap` is active, so kernels cannot read `x`."""
    if torch.compiler.is_compiling() or torch.jit.is_tracing():
        return True
    if not isinstance(x, Tensor):
        return False
    result = x.detach()  # under `torch.func.grad`, any operation wraps even a tensor from outside
    return torch.func.debug_unwrap(result, recurse=False) is not result


def is_on_mps(x: Any) -> bool:
    return isinstance(x, Tensor) and x.is_mps


def moves_to_mps(convert: Callable[[Tensor], Tensor], tensor: Tensor) -> bool:
    """Return whether `convert`, the argument of `nn.Module._apply`, moves tensors from `tensor`'s device to MPS."""
    return is_on_mps(convert(tensor.new_empty(0, dtype=torch.uint8)))


def compute_on_cpu(method: Callable[[Tensor], Any], x: Tensor) -> Any:
    """Call `method` on a CPU copy of `x`. A tensor result is moved to the device of `x`, with float64 as float32."""
    result = method(x.cpu())
    if not isinstance(result, Tensor):
        return result
    return result.to(x.device, torch.float32 if result.dtype == torch.float64 else result.dtype)


def reject_mps(x: Any) -> None:
    if is_on_mps(x):
        raise ValueError("x is on MPS, which has no float64; pass x.cpu().")
