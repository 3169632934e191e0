"""`Booster`, the public interface of every model: fitting, prediction, fitted attributes and saving."""

import os
from collections.abc import Iterator
from typing import Any, ClassVar, Never, Self, cast

import torch
from numpy.typing import NDArray
from torch import Tensor

from torchboost.boosting.callbacks import Callbacks, drive, validate_callbacks
from torchboost.boosting.evaluation import TrainingRowState
from torchboost.boosting.resume import ResumeState
from torchboost.boosting.state import VALIDATION, FitProgress, Stop
from torchboost.boosting.trainer import Training, read_training_data
from torchboost.data import loaders, tables
from torchboost.data.arrays import CPU
from torchboost.data.labels import LabelEncoder
from torchboost.data.schema import FeatureSchema
from torchboost.learners.custom import Learner
from torchboost.learners.stumps import Stumps
from torchboost.learners.trees import Trees
from torchboost.models import outputs
from torchboost.models.module_state import BoosterModule, compute_on_cpu, is_on_mps, is_traced, reject_mps
from torchboost.models.outputs import format_scores, unflatten_batch
from torchboost.models.peer_names import PEER_NAMES, hide_variadic_keywords, reject_keywords, translate_peer_names
from torchboost.models.serialization import write_model_file
from torchboost.models.soft import Soft


class Booster(BoosterModule):
    """The base class of all models: an `nn.Module` that adds one weak learner in each round of `fit`.

    The constructors of the subclasses document the settings. Each setting is also an attribute, and may be assigned
    before a fit. Reading a result of the fit from an unfitted model raises a ValueError.

    Attributes:
        metadata: A dict for your own JSON values, which is saved with the model.
        base: The scores before the first round, of shape (outputs,).

    Examples:
        >>> from torchboost import Booster, GradientBoosting
        >>> model = GradientBoosting(rounds=10).fit([[0], [1]], ["no", "yes"])
        >>> isinstance(model, Booster), model.round_count, model.classes
        (True, 10, ('no', 'yes'))
    """

    rounds: int
    learning_rate: float
    _peer_names: ClassVar[dict[str, str]] = PEER_NAMES

    @hide_variadic_keywords
    def fit(
        self,
        x: Any,
        y: Any = None,
        sample_weight: Any = None,
        validation: Any = None,
        *,
        categorical: Any = (),
        resume: bool = False,
        callbacks: Callbacks = (),
        group: Any = None,
        **unexpected: Never,
    ) -> Self:
        """Train the model. If the fit fails or is interrupted, the model is unchanged.

        The fit runs on the device of `x` if that is a tensor, and otherwise on the model's device.

        Args:
            x: The features, of shape (rows, features): a tensor, an array, a sparse matrix or a data frame. A `Dataset`
                or `DataLoader` supplies both `x` and `y`.
            y: The labels, as numbers or strings, or the regression targets.
            sample_weight: A non-negative weight for each row. A weight of k acts like k copies of the row.
            validation: `(x, y)`, `(x, y, sample_weight)`, a `Dataset` or a `DataLoader`. Its metrics are added to
                `history`, and `patience` monitors them.
            categorical: The names or indices of numeric columns to treat as categorical.
            resume: Whether to continue the existing fit up to `rounds`. The data and the other settings must be the
                same, and the result then equals that of an uninterrupted fit.
            callbacks: `Callback` objects, or functions of a `Round` that return True to stop the fit.
            group: A `torch.distributed` process group. Each rank passes its shard of the rows, and gets the model of
                all rows.

        Returns:
            This model.

        Raises:
            TypeError: If an argument has the wrong type. For a keyword of another library, such as `eval_set`, the
                message gives the equivalent.
            ValueError: If a setting or the data is invalid, or the fit diverges.

        Examples:
            >>> from torchboost import AdaBoost
            >>> x, y = [[1], [2], [3], [4], [5]], [0, 0, 1, 1, 0]
            >>> model = AdaBoost(rounds=3).fit(x, y, validation=(x, y))
            >>> model.history["validation_error"].tolist()
            [0.2, 0.2, 0.0]
        """
        reject_keywords(type(self), "fit", unexpected)
        training = self._create_training(x, y, sample_weight, validation, categorical, resume, group)
        callbacks = validate_callbacks(callbacks)
        with self._restore_fit_on_error():
            if callbacks or group is not None:  # other ranks may have callbacks
                drive(self, training, callbacks)
            else:
                training.advance(training.rounds)
        return self

    @translate_peer_names
    def start(
        self,
        x: Any,
        y: Any = None,
        sample_weight: Any = None,
        validation: Any = None,
        *,
        categorical: Any = (),
        resume: bool = False,
        group: Any = None,
    ) -> Training:
        """Begin the same fit as `fit`, but let the caller run its rounds.

        Args:
            x: The features, as for `fit`. They are not copied, so they must not be modified until the fit ends.
            y: The labels or the regression targets.
            sample_weight: A non-negative weight for each row.
            validation: The validation rows, as for `fit`.
            categorical: The names or indices of numeric columns to treat as categorical.
            resume: Whether to continue the existing fit up to `rounds`.
            group: A `torch.distributed` process group, as for `fit`.

        Returns:
            The fit in progress. Iterate over it, or call its `advance`.

        Examples:
            >>> from torchboost import AdaBoost
            >>> model = AdaBoost()
            >>> for round_ in model.start([[1], [2], [3], [4], [5]], [0, 0, 1, 1, 0]):
            ...     if model.margins.min() > 0:
            ...         break
            >>> model.round_count
            3
        """
        training = self._create_training(x, y, sample_weight, validation, categorical, resume, group)
        training.advance(0)
        return training

    def forward(self, x: Any) -> Tensor:
        """Compute the scores F(x). Call it as `model(x)`.

        Args:
            x: The features, of shape (..., features), in any form that `fit` takes.

        Returns:
            The scores on the device of `x`, of shape (...), or (..., classes) for more than two classes. With two
                classes, a positive score predicts `classes[1]`. The dtype is float64 for float64 input and for a frame
                that is not of float32, and otherwise float32. The scores have no gradient; see `soft`.

        Examples:
            >>> from torchboost import AdaBoost
            >>> model = AdaBoost().fit([[0], [1]], [0, 1])
            >>> model([[-1], [2]]).sign().tolist()
            [-1.0, 1.0]
        """
        if is_on_mps(x):
            return cast(Tensor, compute_on_cpu(self.forward, x))
        rows, batch_shape = self._flatten_batch(x)
        return unflatten_batch(format_scores(*self._compute_scores(rows)), batch_shape)

    def predict(self, x: Any) -> Tensor | NDArray[Any]:
        """Predict labels, or values for a regressor.

        Args:
            x: The features, of shape (..., features), in any form that `fit` takes.

        Returns:
            The predictions, of shape (...). They are a tensor on the device of `x` if `x` is a tensor, a `Dataset` or a
                `DataLoader` and the labels are not strings. Otherwise they are a NumPy array.

        Examples:
            >>> from torchboost import AdaBoost
            >>> AdaBoost().fit([[0], [1]], ["no", "yes"]).predict([[-1], [2]]).tolist()
            ['no', 'yes']
        """
        if is_on_mps(x):
            return cast(Tensor | NDArray[Any], compute_on_cpu(self.predict, x))
        fit_result = self.get_fit_result()
        as_tensor = isinstance(x, Tensor) or loaders.is_dataset_or_loader(x)
        rows, batch_shape = self._flatten_batch(x)
        scores, dtype = self._compute_scores(rows)
        if fit_result.labels is not None:
            labels = fit_result.labels.decode(outputs.compute_class_indices(scores), as_tensor)
            return unflatten_batch(labels, batch_shape)
        values = scores[:, 0] if fit_result.float64_values else format_scores(scores, dtype)
        values = unflatten_batch(values, batch_shape)
        return values if as_tensor else values.numpy()

    def predict_proba(self, x: Any) -> Tensor:
        """Predict class probabilities: those for which the scores minimize the expected loss.

        Args:
            x: The features, of shape (..., features), in any form that `fit` takes.

        Returns:
            The probabilities, of shape (..., classes), in the order of `classes`.

        Raises:
            ValueError: If the model is a regressor.

        Examples:
            >>> from torchboost import AdaBoost
            >>> model = AdaBoost(rounds=1).fit([[0], [0], [0], [1]], [0, 0, 1, 1])
            >>> [round(probability, 2) for probability in model.predict_proba([1]).tolist()]
            [0.25, 0.75]
        """
        self._get_label_encoder()
        if is_on_mps(x):
            return cast(Tensor, compute_on_cpu(self.predict_proba, x))
        rows, batch_shape = self._flatten_batch(x)
        scores, dtype = self._compute_scores(rows)
        probabilities = outputs.compute_probabilities(scores, self.get_fit_result().one_against_rest)
        return unflatten_batch(probabilities.to(dtype), batch_shape)

    def staged(self, x: Any) -> Iterator[Tensor]:
        """Compute the scores after each round.

        Args:
            x: The features, of shape (..., features), in any form that `fit` takes.

        Returns:
            An iterator over `round_count` tensors, each like the result of `forward`.

        Examples:
            >>> from torchboost import LogitBoost
            >>> len(list(LogitBoost(rounds=3).fit([[0], [1]], [0, 1]).staged([[2]])))
            3
        """
        if is_traced(x):
            from torchboost.models import export

            return export.compute_stages_outside_graph(self.staged, x)
        rows, batch_shape = self._flatten_batch(x)
        matrix, dtype = self.columns.encode_table(self._read_table(rows))
        stages = self.get_predictor().predict_staged(matrix)
        return (unflatten_batch(format_scores(scores, dtype, copy=True), batch_shape) for scores in stages)

    def compute_scores(self, x: Any) -> Tensor:
        """Compute the scores at full precision, with the same number of dimensions for every task.

        Args:
            x: The features, of shape (rows, features), in any form that `fit` takes.

        Returns:
            A float64 tensor of shape (rows, outputs). There is one output unless there are more than two classes.

        Examples:
            >>> from torchboost import AdaBoost
            >>> AdaBoost().fit([[0], [1]], [0, 1]).compute_scores([[2]])
            tensor([[18.]], dtype=torch.float64)
        """
        reject_mps(x)
        return self._compute_scores(x)[0]

    def compute_logits(self, x: Any) -> Tensor:
        """Compute the logits, which still rank rows whose probabilities round to 0 or 1.

        Args:
            x: The features, of shape (rows, features), in any form that `fit` takes.

        Returns:
            A float64 tensor of shape (rows, classes), whose softmax is `predict_proba(x)`.

        Raises:
            ValueError: If the model is a regressor.

        Examples:
            >>> from torchboost import AdaBoost
            >>> AdaBoost().fit([[0], [1]], [0, 1]).compute_logits([[2]]).tolist()
            [[-18.0, 18.0]]
        """
        self._get_label_encoder()
        return outputs.compute_logits(self.compute_scores(x), self.get_fit_result().one_against_rest)

    def soft(self, temperature: float = 0.1, x: Any = None) -> Soft:
        """Create a differentiable copy, in which each split is a sigmoid.

        Args:
            temperature: The width of each sigmoid, relative to its feature's spread (mean absolute deviation). As it
                approaches 0, the copy converges to this model.
            x: The rows on which to measure the spreads. Without them, the model's thresholds are used.

        Returns:
            A module that shares no tensor with this model.

        Raises:
            ValueError: If the model has custom learners or is an `AdaBoostRegressor`, or `temperature` is not positive.

        Examples:
            >>> from torchboost import AdaBoost
            >>> AdaBoost().fit([[0], [1]], [0, 1]).soft(temperature=0.5).temperature
            0.5
        """
        trees = self.get_predictor().learners
        if not isinstance(trees, Trees):
            raise ValueError("This model has custom learners, so it has no splits to soften; see model.learners.")
        sample = None
        if x is not None:
            rows, _ = self._flatten_batch(x)
            sample, _ = self.columns.encode_table(self._read_table(rows))
        return Soft(self.get_fit_result(), trees, self.base, temperature, sample)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the model to a safetensors file, which `torchboost.load` reads.

        The file has the settings, the learners, `history` and `metadata`, but no training rows.

        Args:
            path: The file to write. An existing file is replaced atomically, and missing directories are created.

        Raises:
            ValueError: If the model is not fitted, `metadata` is not JSON, or a custom learner has no `state_dict`.

        Examples:
            >>> from torchboost import AdaBoost
            >>> AdaBoost().fit([[0], [1]], [0, 1]).save("model.safetensors")
        """
        self.require_fitted()
        write_model_file(self._get_state(), path)

    def require_fitted(self) -> None:
        """Check that the model is fitted.

        Raises:
            ValueError: If it is not.

        Examples:
            >>> from torchboost import AdaBoost
            >>> AdaBoost().require_fitted()
            Traceback (most recent call last):
            ValueError: This AdaBoost is not fitted; call fit(x, y) first, or load a saved model.
        """
        self.get_fit_result()

    @property
    def classifies(self) -> bool:
        """Whether the model is a classifier. Before a fit, this follows from the settings."""
        if self._fit_result is None:
            return self._validate_settings().classifies
        return self._fit_result.labels is not None

    @property
    def columns(self) -> FeatureSchema:
        """The features that the model takes: their names, kinds and categories."""
        return self.get_fit_result().columns

    @property
    def classes(self) -> tuple[Any, ...]:
        """A classifier's labels, in sorted order. With two classes, a positive score predicts the second."""
        return self._get_label_encoder().values

    @property
    def round_count(self) -> int:
        """The number of rounds that the fit kept. It is less than `rounds` if the fit stopped early."""
        return len(self.history["alpha"])

    @property
    def history(self) -> dict[str, Tensor]:
        """The metrics by name, each a float64 CPU tensor of shape (round_count,)."""
        return self.get_fit_result().history

    @property
    def stop_reason(self) -> Stop:
        """The reason why the fit ended."""
        return self.get_fit_result().stop

    @property
    def trees(self) -> Trees:
        """The nodes of all trees, as flat tensors. A model with custom learners raises a ValueError."""
        if self._custom_learners:
            raise ValueError("This model has custom learners instead of trees; see model.learners.")
        return self._get_trees()

    @property
    def stumps(self) -> Stumps:
        """The trees as tensors with one row per stump. A model with a deeper tree raises a ValueError."""
        stumps = Stumps.from_trees(self.trees)
        if stumps is None:
            raise ValueError("Some of this model's trees have more than one split; see model.trees.")
        return stumps

    @property
    def learners(self) -> list[Learner]:
        """The custom learners, in the order in which they were fitted. The list is empty for a model of trees."""
        if self._custom_learners is None:
            return []
        return [learner for round_learners in self._custom_learners.members for learner in round_learners]

    @property
    def importances(self) -> Tensor:
        """Each feature's fraction of the total split gain. All are 0 if the model has no split."""
        return self.trees.compute_importances(self.columns.features)

    @property
    def has_training_state(self) -> bool:
        """Whether `margins` and `weights` are available. They are not after the model is loaded or unpickled."""
        return self._training_state is not None

    @property
    def margins(self) -> Tensor:
        """A classifier's margin y·F(x) on each training row, as float64 on the training device.

        With more than two classes, it is half the difference between the score of the row's class and the highest other
        score. It is NaN for a row whose label is not a class, because only rows of weight zero have that label.
        """
        self._get_label_encoder()
        return self._get_training_state().compute_margins()

    @property
    def weights(self) -> Tensor:
        """The distribution D of the next round: each training row's fraction of the total absolute gradient."""
        return self._get_training_state().compute_weights()

    def _create_training(
        self, x: Any, y: Any, sample_weight: Any, validation: Any, categorical: Any, resume: bool, group: Any
    ) -> Training:
        reject_mps(x)
        settings = self._validate_settings()
        device = CPU if self.base.is_meta else self.base.device
        reader, dataset = read_training_data(x, y, sample_weight, categorical, settings, device, group)
        resume_state = self._create_resume_state(reader.device) if resume else None
        training = Training(reader, dataset, settings, self._set_fit, resume_state, outputs.compute_logits)
        if validation is not None:
            training.watch(VALIDATION, *unpack_validation(validation))
        return training

    def _create_resume_state(self, training_device: torch.device) -> ResumeState | None:
        result = self._fit_result
        if result is None:
            return None
        learners = self.get_predictor().learners.to(training_device if self._custom_learners else CPU)
        return ResumeState(result, FitProgress(learners, result.reports, dict(result.history)), self.base.cpu())

    def _flatten_batch(self, x: Any) -> tuple[Any, tables.BatchShape]:
        """A row for custom learners may have any shape, so their input has only one batch dimension."""
        reject_mps(x)
        if self._custom_learners is not None:
            return x, None
        return tables.flatten_batch(x, self.get_fit_result().columns.features)

    def _compute_scores(self, x: Any) -> tuple[Tensor, torch.dtype]:
        """Return float64 scores of shape (rows, outputs), and the dtype for the results."""
        if not is_traced(x):
            return self._run_kernels(x)
        from torchboost.models import export

        return export.compute_traced_scores(self, x)

    def _get_label_encoder(self) -> LabelEncoder:
        labels = self.get_fit_result().labels
        if labels is None:
            raise ValueError(
                f"This {self.NAME} is a regressor, so it has no classes, probabilities or margins; use predict."
            )
        return labels

    def _get_training_state(self) -> TrainingRowState:
        self.require_fitted()
        if self._training_state is None:
            raise ValueError("margins and weights are not saved with a model; read them before saving it.")
        return self._training_state


def unpack_validation(validation: Any) -> tuple[Any, ...]:
    """Return the `validation` argument of `fit` as the data arguments of `Training.watch`."""
    if loaders.is_dataset_or_loader(validation):
        return (validation,)
    requirement = "validation must be a tuple, (x, y) or (x, y, sample_weight), or a Dataset or DataLoader"
    if not isinstance(validation, tuple | list):
        raise ValueError(f"{requirement}, but it has type {type(validation).__name__}.")
    if len(validation) not in (2, 3):
        raise ValueError(f"{requirement}, but it has length {len(validation)}.")
    return tuple(validation)
