"""The data sources that `data=` selects, and the train, validation and test splits that they load.

Each `DataSource` is a dataclass, and also the schema of its file in conf/data. A resumed run loads its data again, so
the rows of each split for a given config and seed must never change.
"""

from dataclasses import dataclass, field, replace
from itertools import compress
from typing import Any, NamedTuple, Self

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from torchboost import Booster
from torchboost.data.holdout import choose_holdout_rows
from torchboost.data.labels import MAX_CLASSES, ClassLabels, has_too_many_classes, is_regression_target
from torchboost.distributed import SINGLE_PROCESS, Communicator
from torchboost.io.options import CLASSIFIER_OVERRIDES, ColumnRoles, ReadOptions
from torchboost.io.schema import FileSchema, LabeledRows

REGRESSOR_OVERRIDES = "model=adaboost_regressor, or model=gradient_boosting with model.loss=squared"
EARLY_STOPPING_VALIDATION_FRACTION = 0.1  # the default of `validation_fraction` if a model has `patience`
# These are appended to the seed, so that the test split, the flips and the validation split are independent.
FLIP_STREAM = 1
VALIDATION_STREAM = 2
CHI_SQUARED_10_MEDIAN = 9.34
WAVES_STANDARD_DEVIATION = 3  # of a sum of waves; the noise on a regression target has 1


class DataSplit(NamedTuple):
    """The rows of one split. On several processes, `x` has only this rank's shard, and the other fields all rows."""

    x: Any  # a tensor, or an Arrow table from a file
    y: NDArray[Any]
    weights: NDArray[Any] | None = None
    error_context: str = ""  # a sentence that names the source of y, to append to an error message
    is_flipped: Tensor | None = None  # for each row, whether `flip_labels` changed its label
    notices: tuple[str, ...] = ()  # what the reader skipped or changed in the file
    file_schema: FileSchema | None = None
    shard_offset: int = 0  # the index in `y` of the first row of `x`
    source_indices: NDArray[Any] | None = None  # each row's index in the data source; None if the split has all rows

    def get_local_rows(self) -> tuple[Any, NDArray[Any], NDArray[Any] | None]:
        """Returns x, y and the weights of this rank's shard."""
        shard = slice(self.shard_offset, self.shard_offset + len(self.x))
        return self.x, self.y[shard], None if self.weights is None else self.weights[shard]

    def get_source_indices(self) -> NDArray[Any]:
        return np.arange(len(self.y)) if self.source_indices is None else self.source_indices

    def find_labels(self) -> set[Any]:
        """Returns the distinct labels of the rows of positive weight."""
        return set(np.unique(self.y if self.weights is None else self.y[self.weights > 0]).tolist())

    def select_shard(self, communicator: Communicator) -> Self:
        """Keeps only this rank's rows of a tensor `x`. A file is already sharded by its reader."""
        if communicator.size == 1 or not isinstance(self.x, Tensor):
            return self
        shard = communicator.get_shard(len(self.y))
        return self._replace(x=self.x[shard].clone(), shard_offset=shard.start)

    def select_rows(self, rows: Any) -> Self:
        """`rows` is a mask over all rows. If `x` is an unsharded tensor, it may also be a slice."""
        if isinstance(self.x, Tensor):
            x = self.x[rows]
        else:
            x = self.x.filter(rows[self.shard_offset : self.shard_offset + len(self.x)])
        return self._replace(
            x=x,
            y=self.y[rows],
            weights=None if self.weights is None else self.weights[rows],
            shard_offset=int(rows[: self.shard_offset].sum()) if self.shard_offset else 0,
            source_indices=self.get_source_indices()[rows],
        )

    def to(self, device: torch.device) -> Self:
        return self._replace(x=self.x.to(device)) if isinstance(self.x, Tensor) else self

    def flip_labels(self, fraction: float, seed: int) -> Self:
        """Gives `fraction` of the rows the label of another class, chosen uniformly at random."""
        rng = np.random.default_rng([seed, FLIP_STREAM])
        labels, class_indices = np.unique(self.y, return_inverse=True)
        if len(labels) < 2:  # the model reports this error
            return self
        row_count = len(class_indices)
        is_flipped = rng.permutation(row_count) < round(fraction * row_count)
        shifts = np.where(is_flipped, rng.integers(1, len(labels), row_count), 0)
        return self._replace(y=labels[(class_indices + shifts) % len(labels)], is_flipped=torch.from_numpy(is_flipped))


DataSplits = dict[str, DataSplit]  # "train", then "test" and "validation" if they have rows


def hold_out_split(
    splits: DataSplits, name: str, fraction: float, seed: int | list[int], is_classification: bool
) -> DataSplits:
    """Moves `fraction` of the training rows, stratified by class, to a new split `name` unless that would be empty."""
    if not 0 <= fraction < 1:
        raise ValueError(f"data.{name}_fraction is {fraction}; pass a number in [0, 1).")
    if not fraction:
        return splits
    train = splits["train"]
    rng = np.random.default_rng(seed)
    is_held_out = choose_holdout_rows(train.y, fraction, rng, stratify=is_classification, weights=train.weights)
    if not is_held_out.any():
        return splits
    return splits | {"train": train.select_rows(~is_held_out), name: train.select_rows(is_held_out)}


@dataclass
class DataSource:
    name: str
    flip: float
    validation_fraction: float | None = field(default=None, kw_only=True)

    def load(
        self,
        seed: int,
        is_classification: bool = True,
        uses_early_stopping: bool = False,
        communicator: Communicator = SINGLE_PROCESS,
    ) -> DataSplits:
        """Returns this rank's shard of each split, with the training labels flipped according to `flip`."""
        self._validate_task(is_classification)
        splits = self.read_splits(seed, is_classification, communicator)
        if "validation" not in splits:
            fraction = self.validation_fraction
            if fraction is None:
                fraction = EARLY_STOPPING_VALIDATION_FRACTION if uses_early_stopping else 0
            splits = hold_out_split(splits, "validation", fraction, [seed, VALIDATION_STREAM], is_classification)
        if uses_early_stopping and "validation" not in splits:
            raise ValueError("patience requires validation rows, but there are none; raise data.validation_fraction.")
        splits = {name: split.select_shard(communicator) for name, split in splits.items()}
        if self.flip:
            splits["train"] = splits["train"].flip_labels(self.flip, seed)
        return splits

    def read_splits(self, seed: int, is_classification: bool, communicator: Communicator) -> DataSplits:
        """Returns the training and test splits, and a validation split if the source has a separate one."""
        raise NotImplementedError

    def has_class_labels(self) -> bool | None:
        """Returns whether the targets are class labels, or None if the model determines that."""
        return True

    def restore_schema(self, saved_model: Booster) -> None:
        """Makes `load` parse the rows as they were parsed for `saved_model`."""

    def _validate_task(self, is_classification: bool) -> None:
        if not 0 <= self.flip < 1:
            raise ValueError(f"data.flip is {self.flip}; pass a fraction of the training labels, in [0, 1).")
        if self.has_class_labels() is False and is_classification:
            raise ValueError(
                f"data={self.name} has a regression target, but model is a classifier; use {REGRESSOR_OVERRIDES}."
            )
        if self.has_class_labels() and not is_classification:
            raise ValueError(
                f"data={self.name} has class labels, but model is a regressor; use {CLASSIFIER_OVERRIDES}."
            )
        if self.flip and not is_classification:
            raise ValueError("data.flip requires a classifier, but model is a regressor; set data.flip=0.")


@dataclass
class BundledSource(DataSource):
    """A data set that is installed with scikit-learn."""

    test_fraction: float

    def has_class_labels(self) -> bool:
        return self.name != "diabetes"

    def read_splits(self, seed: int, is_classification: bool, communicator: Communicator) -> DataSplits:
        x, y = load_bundled_dataset(self.name)
        splits = {"train": DataSplit(torch.from_numpy(x), y)}
        return hold_out_split(splits, "test", self.test_fraction, seed, is_classification)


def load_bundled_dataset(name: str) -> tuple[NDArray[np.float64], NDArray[Any]]:
    """Returns the features and targets of scikit-learn's `load_{name}`. Class labels are the classes' names."""
    from sklearn import datasets  # slow to import

    if name == "diabetes":
        # Saved runs have checksums of exactly these values, so the rounding must not depend on scikit-learn's version.
        x, y = datasets.load_diabetes(return_X_y=True, scaled=False)
        return (x - x.mean(0)) / x.std(0) / len(x) ** 0.5, y
    dataset = getattr(datasets, f"load_{name}")()
    return np.ascontiguousarray(dataset.data), dataset.target_names[dataset.target]


@dataclass
class TextbookSource(DataSource):
    """The ten points of the AdaBoost example in Li Hang's Statistical Learning Methods."""

    def read_splits(self, seed: int, is_classification: bool, communicator: Communicator) -> DataSplits:
        return {"train": DataSplit(torch.arange(10.0)[:, None], np.array([1, 1, 1, -1, -1, -1, 1, 1, 1, -1]))}


@dataclass
class SyntheticSource(DataSource):
    rows: int
    test_rows: int

    def generate_rows(self, row_count: int, seed: int) -> tuple[Tensor, Tensor]:
        """Returns float32 features and targets. Two classes are labeled -1 and 1, and more are numbered from 0."""
        raise NotImplementedError

    def read_splits(self, seed: int, is_classification: bool, communicator: Communicator) -> DataSplits:
        if self.rows < 2 or self.test_rows < 0:
            raise ValueError(
                f"data.rows is {self.rows} and data.test_rows is {self.test_rows}; pass at least 2 and at least 0."
            )
        try:
            x, y = self.generate_rows(self.rows + self.test_rows, seed)
        except RuntimeError as error:  # torch raises this for a failed allocation
            raise ValueError(f"Cannot generate {self.rows:,} rows; lower data.rows. {error}") from error
        all_rows = DataSplit(x, y.numpy())
        splits = {"train": all_rows.select_rows(slice(self.rows))}
        if self.test_rows:
            splits["test"] = all_rows.select_rows(slice(self.rows, None))
        return splits


@dataclass
class HastieSource(SyntheticSource):
    def generate_rows(self, row_count: int, seed: int) -> tuple[Tensor, Tensor]:
        return generate_nested_spheres(row_count, seed)


def generate_nested_spheres(row_count: int, seed: int) -> tuple[Tensor, Tensor]:
    """Returns the features and labels of the problem in section 10.1 of The Elements of Statistical Learning."""
    x = torch.randn(row_count, 10, generator=torch.Generator().manual_seed(seed))
    return x, torch.where(x.square().sum(1) > CHI_SQUARED_10_MEDIAN, 1, -1)


@dataclass
class WavesSource(SyntheticSource):
    features: int
    classes: int

    def has_class_labels(self) -> bool:
        return self.classes != 0

    def generate_rows(self, row_count: int, seed: int) -> tuple[Tensor, Tensor]:
        if self.features < 1:
            raise ValueError(f"data.features is {self.features}; pass at least 1.")
        if self.classes < 0 or self.classes == 1:
            raise ValueError(f"data.classes is {self.classes}; pass 2 or more, or 0 for a regression target.")
        return generate_waves(row_count, self.features, seed, self.classes)


def generate_waves(
    row_count: int, feature_count: int, seed: int, class_count: int = 2, device: str = "cpu"
) -> tuple[Tensor, Tensor]:
    """Returns Gaussian features, and labels whose log-odds are a sum of sine waves in every third feature.

    Stumps keep improving on it for thousands of rounds. With more than two classes, each logit is such a sum. With
    `class_count=0`, the target is the sum plus Gaussian noise.
    """
    generator = torch.Generator(device).manual_seed(seed)
    x = torch.randn(row_count, feature_count, generator=generator, device=device)
    if class_count > 2:
        logits = torch.stack([sum_random_waves(x, generator) for _ in range(class_count)], 1)
        return x, logits.softmax(1).multinomial(1, generator=generator)[:, 0]
    scores = sum_random_waves(x, generator)
    if class_count == 0:
        return x, scores + torch.randn(row_count, generator=generator, device=device)
    return x, torch.where(torch.rand(row_count, generator=generator, device=device) < scores.sigmoid(), 1, -1)


def sum_random_waves(x: Tensor, generator: torch.Generator) -> Tensor:
    total = x.new_zeros(len(x))
    for column in x.T[::3]:
        amplitude, frequency, phase = torch.rand(3, generator=generator, device=x.device)
        total += amplitude * torch.sin((0.5 + 2 * frequency) * column + 2 * torch.pi * phase)
    return WAVES_STANDARD_DEVIATION * (total - total.mean()) / total.std()


@dataclass
class FileSource(DataSource, ReadOptions, ColumnRoles):
    """The user's training file, with optional separate files for the test and validation splits."""

    path: str
    test_path: str | None = None
    test_fraction: float = 0.25
    validation_path: str | None = None

    def __post_init__(self) -> None:
        self.saved_schema: FileSchema | None = None  # not a field, since every field is a config key

    def has_class_labels(self) -> None:
        return None

    def restore_schema(self, saved_model: Booster) -> None:
        columns = saved_model.columns
        kinds = dict(zip(columns.names or (), columns.kinds, strict=False))
        self.saved_schema = FileSchema.from_metadata(saved_model.metadata, kinds)

    def read_splits(self, seed: int, is_classification: bool, communicator: Communicator) -> DataSplits:
        # Arrow and DuckDB are slow to import.
        from torchboost.io.inference import read_evaluation_file
        from torchboost.io.training import read_training_file

        if self.validation_path is not None and self.validation_fraction:
            raise ValueError("data.validation_path and data.validation_fraction are both set; keep one.")
        file = read_training_file(self.path, self, self, is_classification, communicator, self.saved_schema)
        file_schema = file.file_schema
        if is_classification:
            # A label whose rows all have weight 0 is not a class of the model.
            is_class = np.ones(len(file.classes), bool)
            if file.rows.weights is not None:
                is_class = np.isin(file.classes, file.rows.y[file.rows.weights > 0])
            self._validate_labels(file_schema.target, file.rows.y, np.asarray(file.classes), is_class)
            file_schema = replace(file_schema, labels=list(compress(file_schema.labels, is_class)))

        def create_split(path: str, rows: LabeledRows, notices: list[str]) -> DataSplit:
            return DataSplit(
                *rows,
                error_context=f"Here y is the column {file_schema.target!r} of {path}.",
                notices=tuple(f"{path}: {notice}" for notice in notices),
                file_schema=file_schema,
                shard_offset=communicator.get_shard(len(rows.y)).start,
            )

        train = create_split(self.path, file.rows, file.notices)
        if is_classification:
            # The labels of the whole file are valid, but the training split alone may have too few rows per label.
            train = train._replace(y=train.y.view(ClassLabels))
        splits = {"train": train}
        if self.test_path is None:
            splits = hold_out_split(splits, "test", self.test_fraction, seed, is_classification)
        for name, path in ("test", self.test_path), ("validation", self.validation_path):
            if path is not None:
                splits[name] = create_split(path, *read_evaluation_file(path, self, file, communicator))
        return splits

    def _validate_labels(
        self, target: str | None, y: NDArray[Any], labels: NDArray[Any], is_class: NDArray[np.bool_]
    ) -> None:
        """Applies the model's rules to the distinct `labels` first, so that the error names the command's settings."""
        classes = labels[is_class].tolist()
        if y.dtype.kind in "if" and (has_too_many_classes(len(labels), len(y)) or is_regression_target(classes)):
            raise ValueError(
                f"{self.path}: column {target!r} has {len(labels):,} different numbers in {len(y):,} rows."
                f" To predict a number, use {REGRESSOR_OVERRIDES}; to classify, name the column in data.categorical."
            )
        if len(classes) > MAX_CLASSES:
            raise ValueError(
                f"{self.path}: column {target!r} has {len(classes):,} different values, and the limit is"
                f" {MAX_CLASSES:,} classes. To predict a number, use {REGRESSOR_OVERRIDES}."
            )


DATA_SOURCES: dict[str, type[DataSource]] = {
    "breast_cancer": BundledSource,
    "digits": BundledSource,
    "diabetes": BundledSource,
    "textbook": TextbookSource,
    "hastie": HastieSource,
    "waves": WavesSource,
    "file": FileSource,
}
