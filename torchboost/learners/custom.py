"""Custom weak learners: the `Learner` protocol, a fitted ensemble of them, and the grower that trains them.

A *link* converts the predictions of a round's learners to (rows, outputs) values, which the algorithm then scales.
"""

from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Protocol, Self, cast, runtime_checkable

import torch
from torch import Tensor, nn

from torchboost.kernels import compute_gradients
from torchboost.kernels.backend import Loss, RoundFunction, run_rounds_on_host
from torchboost.kernels.buffers import GradientBuffers
from torchboost.learners.rows import WeightedRows

MAX_MEAN_LABEL = 1 - 2e-4  # a mean label is clipped to this, so that its log-odds are finite

# The names of the links are stored in model files.
LABEL_LINK = "label"  # of a classifier; see `encode_labels`
LINKS: dict[str, Callable[[Tensor], Tensor]] = {
    "value": lambda values: values,
    "centred": lambda values: values - values.mean(1, keepdim=True),
    "mean_label": lambda values: values.clamp(-1, 1),
    "log_odds": lambda values: values.clamp(-MAX_MEAN_LABEL, MAX_MEAN_LABEL).atanh(),
}


@runtime_checkable
class Learner(Protocol):
    """The protocol of a custom weak learner. A model's `learner=` function must return a new one in each call.

    For the model to be saved, the learner also needs `state_dict` and `load_state_dict`, as a torch module has.

    Examples:
        >>> import torch
        >>> from torchboost import GradientBoosting
        >>> class Slope:
        ...     def fit(self, x, y, weights):
        ...         self.slope = (weights * x[:, 0] * y).sum() / (weights * x[:, 0] ** 2).sum()
        ...
        ...     def predict(self, x):
        ...         return self.slope * x[:, 0]
        >>> x, y = torch.tensor([[-1.0], [0.0], [1.0]]), torch.tensor([0.5, 2.5, 4.5])
        >>> model = GradientBoosting(1, 1.0, loss="squared", learner=Slope).fit(x, y)
        >>> model.predict(x).tolist()
        [0.5, 2.5, 4.5]
    """

    def fit(self, x: Tensor, y: Tensor, weights: Tensor, /) -> object:
        """Train on weighted rows. The result is ignored.

        Args:
            x: The training rows.
            y: int64 class indices from 0, or float64 regression targets.
            weights: float64 row weights with mean 1.
        """

    def predict(self, x: Tensor, /) -> Any:
        """Predict for some rows.

        Args:
            x: The rows, in the same form as in `fit`.

        Returns:
            One class index or value per row. A classifier may return (rows, classes) scores instead.
        """


@runtime_checkable
class SaveableLearner(Protocol):
    def state_dict(self) -> dict[str, Any]: ...

    def load_state_dict(self, state: dict[str, Any], /) -> object: ...


LearnerFactory = Callable[[], Learner]


class LearnerFactoryError(ValueError):
    """A saved model is intact, but the `learner` argument cannot recreate its learners."""


class CustomOutputs(NamedTuple):
    """A custom learner's outputs, which an algorithm may only scale. A leaf is a group of rows with one output."""

    leaf_of_row: Tensor  # on the training device
    outputs: Tensor  # (leaves, outputs), on the CPU


@dataclass(frozen=True)
class CustomLearners:
    """Round m adds `scales[m]` times the outputs of `members[m]`: one classifier, or one regressor per output."""

    link: str
    output_count: int
    members: tuple[tuple[Learner, ...], ...]
    scales: Tensor  # (rounds,) float64

    @property
    def rounds(self) -> int:
        return len(self.members)

    def concatenate(self, later: Self) -> Self:
        return replace(later, members=self.members + later.members, scales=torch.cat([self.scales.cpu(), later.scales]))

    def truncate(self, rounds: int) -> Self:
        return replace(self, members=self.members[:rounds], scales=self.scales[:rounds])

    def to(self, device: torch.device) -> Self:
        """Move the scales, and move the learners that are modules in place."""
        for learners in self.members:
            for learner in learners:
                if isinstance(learner, nn.Module):
                    learner.to(device)
        return replace(self, scales=self.scales.to(device))

    def predict_round(self, round_index: int, x: Tensor) -> Tensor:
        """Return one round's (rows, outputs) contribution to the scores."""
        learners = self.members[round_index]
        if self.link == LABEL_LINK:
            outputs = encode_labels(predict_labels(learners[0], x, max(2, self.output_count)), self.output_count)
        else:
            outputs = predict_outputs(learners, x, self.link)
        return float(self.scales[round_index]) * outputs

    def get_state_tensors(self) -> dict[str, Tensor]:
        """Return every learner's tensors under the keys ROUND.OUTPUT.NAME."""
        tensors: dict[str, Tensor] = {}
        for round_index, learners in enumerate(self.members):
            for output, learner in enumerate(learners):
                state = learner.state_dict() if isinstance(learner, SaveableLearner) else None
                if state is None or not all(isinstance(value, Tensor) for value in state.values()):
                    raise ValueError(
                        f"A {type(learner).__name__} cannot be saved; give it a state_dict() that returns tensors by"
                        " name, and a load_state_dict()."
                    )
                tensors |= {f"{round_index}.{output}.{name}": value for name, value in state.items()}
        return tensors

    def restore_members(self, factory: LearnerFactory | None, tensors: dict[str, Tensor]) -> Self:
        """Return a copy with new learners from `factory`, loaded with a result of `get_state_tensors`."""
        if factory is None:
            raise LearnerFactoryError("it has custom learners; pass the function that creates them as learner=")
        states = defaultdict[tuple[str, ...], dict[str, Tensor]](dict)
        for key, value in tensors.items():
            *prefix, name = key.split(".", 2)
            states[tuple(prefix)][name] = value.clone()
        outputs = range(1 if self.link == LABEL_LINK else self.output_count)
        members = tuple(
            tuple(restore_learner(factory, states[str(round_index), str(output)]) for output in outputs)
            for round_index in range(len(self.scales))
        )
        return replace(self, members=members)


class CustomGrower:
    """The `GradientGrower` of custom learners.

    A classifier is fitted to the classes. A regressor is fitted to gradient / hessian, which is the Newton step.
    """

    uses_sampling = False
    uses_device_graph = False

    def __init__(
        self, x: Tensor, rows: WeightedRows, buffers: GradientBuffers[Tensor], factory: LearnerFactory, link: str
    ) -> None:
        self.x = x if len(rows) == len(x) else x[rows.indices]
        self.rows = rows
        self.buffers = buffers
        self.factory = factory
        self.link = link
        self._recorded_members: list[tuple[Learner, ...]] = []
        self._seen_objects: dict[int, object] = {}  # by id. The references keep the ids from being reused

    def grow(self) -> CustomOutputs:
        hessians, gradients = self.buffers.hessians, self.buffers.gradients
        if self.link == LABEL_LINK:
            self._learners: tuple[Learner, ...] = (self._train_learner(self.rows.y.long(), hessians[0]),)
            leaf_of_row = predict_labels(self._learners[0], self.x, self.rows.class_count)
            outputs = encode_labels(torch.arange(self.rows.class_count, device="cpu"), self.rows.output_count)
        else:
            responses = torch.where(hessians > 0, gradients / hessians, 0)
            self._learners = tuple(
                self._train_learner(y, weights) for y, weights in zip(responses, hessians, strict=True)
            )
            leaf_of_row = torch.arange(len(self.x), device=self.x.device)
            outputs = predict_outputs(self._learners, self.x, self.link).cpu()
        self._latest = CustomOutputs(leaf_of_row, outputs)
        return self._latest

    def update_scores(self, leaf_values: Tensor, loss: Loss | None) -> None:
        leaf_of_row = self._latest.leaf_of_row
        self.buffers.scores.add_(leaf_values.to(leaf_of_row.device)[leaf_of_row].T)
        if loss is not None:
            compute_gradients(loss, self.buffers)

    def record_learner(self, values: Tensor) -> tuple[Tensor]:
        """Return the factor by which the algorithm scaled the outputs to get `values`."""
        self._recorded_members.append(self._learners)
        outputs = self._latest.outputs
        largest = outputs.abs().argmax()
        scale = (values.take(largest) / outputs.take(largest)).nan_to_num(0)
        return (scale[None],)

    def run_rounds(self, run_round: RoundFunction, first_round: int, count: int) -> Tensor:
        return run_rounds_on_host(lambda: tuple(value for part in run_round() for value in part.tolist()), count)

    def collect_learners(self, records: Tensor) -> CustomLearners:
        members = tuple(self._recorded_members[: len(records)])
        self._recorded_members = []
        return CustomLearners(self.link, self.rows.output_count, members, records[:, 0].clone())

    @torch.inference_mode(False)  # a module cannot be trained in inference mode
    def _train_learner(self, y: Tensor, weights: Tensor) -> Learner:
        learner = self.factory()
        if not isinstance(learner, Learner):
            raise TypeError(
                f"learner returned a {type(learner).__name__}, which lacks fit(x, y, weights) or predict(x);"
                " wrap a module as learner=lambda: ModuleLearner(module)."
            )
        self._require_new(learner)
        learner.fit(self.x, y.clone(), weights / weights.mean() if weights.any() else torch.ones_like(weights))
        if isinstance(learner, nn.Module):
            learner.eval()  # dropout would make its predictions differ from call to call
        return learner

    def _require_new(self, learner: Learner) -> None:
        """Training an object again would change the predictions of earlier rounds. Frozen parameters may be shared."""
        parameters = learner.parameters() if isinstance(learner, nn.Module) else ()
        for component in (learner, *parameters):
            if id(component) in self._seen_objects and getattr(component, "requires_grad", True):
                raise ValueError(
                    "learner returned the same learner, or parameters, twice; build new ones in each call."
                )
            self._seen_objects[id(component)] = component


def restore_learner(factory: LearnerFactory, state: dict[str, Tensor]) -> Learner:
    learner = factory()
    try:
        cast(SaveableLearner, learner).load_state_dict(state)
    except (AttributeError, KeyError, RuntimeError) as error:
        raise LearnerFactoryError(
            f"learner= does not create the kind of learner that was saved ({error}); pass a function that does"
        ) from error
    if isinstance(learner, nn.Module):
        learner.eval()
    return learner


def encode_labels(labels: Tensor, output_count: int) -> Tensor:
    """Return ±1 for two classes. For more, return SAMME's code: 2 higher for the label than the rest, with sum 0."""
    if output_count == 1:
        return labels[:, None].double() * 2 - 1
    return 2 * nn.functional.one_hot(labels, output_count).double() - 2 / output_count


def predict_labels(classifier: Learner, x: Tensor, class_count: int) -> Tensor:
    predictions = predict_and_validate(classifier, x, (len(x), class_count))
    labels = predictions.argmax(1) if predictions.shape[1:] == (class_count,) else predictions.reshape(len(x))
    is_invalid = (labels != labels.long()) | (labels < 0) | (labels >= class_count)
    if is_invalid.any():
        raise ValueError(
            f"The learner predicted {labels[is_invalid][0].item()}; it must return a class index from 0 to"
            f" {class_count - 1}, or a score for each class."
        )
    return labels.long()


def predict_outputs(regressors: tuple[Learner, ...], x: Tensor, link: str) -> Tensor:
    predictions = [predict_and_validate(regressor, x).reshape(len(x)).double() for regressor in regressors]
    return LINKS[link](torch.stack(predictions, 1))


def predict_and_validate(learner: Learner, x: Tensor, *other_shapes: tuple[int, ...]) -> Tensor:
    """Return the learner's predictions, which must be finite, and have one value per row or one of `other_shapes`."""
    with torch.no_grad():
        predictions = torch.as_tensor(learner.predict(x), device=x.device).detach()
    shape = tuple(predictions.shape)
    if shape not in ((len(x),), (len(x), 1), *other_shapes):
        expected = " or ".join(map(str, [(len(x),), *other_shapes]))
        raise ValueError(f"The learner predicted shape {shape}; give it outputs of shape {expected}.")
    if not predictions.isfinite().all():
        has_missing = x.flatten(1).isnan().any(0)
        if has_missing.any():
            raise ValueError(
                f"The learner predicted NaN, and feature {int(has_missing.byte().argmax())} has missing values or rare"
                " categories, which it receives as NaN; impute them, drop the column, or handle NaN in the learner."
            )
        raise ValueError("The learner predicted NaN or infinity; lower its learning rate, or scale the features.")
    return predictions
