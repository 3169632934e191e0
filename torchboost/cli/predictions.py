"""The predict command's config schemas, and the predictions and metrics of a model for a file, chunk by chunk."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from torchboost import Booster
from torchboost.cli.metrics import ErrorAccumulator, ProbabilityBuffer, compute_row_errors
from torchboost.data.arrays import CATEGORY
from torchboost.data.labels import NO_CLASS
from torchboost.io.columns import get_column
from torchboost.io.escaping import quote_value
from torchboost.io.inference import InferenceReader, describe_unknown_labels, open_inference_reader
from torchboost.io.options import ColumnRoles, ReadOptions
from torchboost.io.schema import FileSchema, create_default_names


@dataclass
class PredictConfig:
    """The schema of conf/predict.yaml. In `__main__`, a launcher would pickle the class by value, which corrupts it."""

    checkpoint: str
    output: str
    overwrite: bool
    device: str
    data: Any


@dataclass(kw_only=True)
class PredictDataConfig(ReadOptions):
    """The schema of `data` in conf/predict.yaml."""

    path: str
    keep: Any = None
    target: Any = None
    weight: Any = None
    drop: Any = None


class FilePredictor:
    """Predicts the rows of a file. The counts, metrics and messages are complete once `predict_chunks` is exhausted."""

    def __init__(self, model: Booster, data_config: PredictDataConfig) -> None:
        self.model = model
        self.data_config = data_config
        self.row_count = 0
        # These two cover the rows that have a target.
        self.error_accumulator = ErrorAccumulator(model.classifies)
        self.probability_buffer = ProbabilityBuffer()
        self.notices: list[str] = []
        self.warnings: list[str] = []
        self._unknown_label_count = 0

        columns = model.columns
        names = columns.names or create_default_names(len(columns.kinds))
        self._file_schema = FileSchema.from_metadata(model.metadata, dict(zip(names, columns.kinds, strict=True)))
        if columns.names is None:
            self._file_schema.header = False
        self._categories = {
            name: pa.array(categories, pa.string())
            for name, kind, categories in zip(names, columns.kinds, columns.levels, strict=True)
            if kind == CATEGORY
        }

        classes = model.classes if model.classifies else ()
        default_spellings = list(map(str, classes))
        if len(self._file_schema.labels) != len(classes):
            self._file_schema.labels = default_spellings
        spellings = self._file_schema.labels
        # Numeric labels are written as numbers, unless the training file spelled them differently, as in "+1".
        self._output_labels = pa.array(classes if spellings == default_spellings else spellings)
        self._output_names = ["prediction", *(f"probability_{label}" for label in spellings)]

    def predict_chunks(self) -> Iterator[Any]:
        """Yields an Arrow table for each chunk of the file: the columns in `data.keep`, then the predictions."""
        config = self.data_config
        roles = ColumnRoles(target=config.target, weight=config.weight, drop=config.drop)
        with open_inference_reader(
            config.path, config, roles, self._file_schema, self._categories, config.keep, keeps_empty_rows=True
        ) as reader:
            duplicate_names = set(reader.kept_columns) & set(self._output_names)
            if duplicate_names:
                raise ValueError(
                    f"the output already has a column {quote_value(min(duplicate_names))}; remove it from data.keep."
                )
            for chunk in reader.read_chunks():
                if not self.row_count:
                    reader.require_unambiguous_layout(chunk)
                yield self._predict_chunk(reader, chunk)
            self.warnings = reader.describe_empty_features()
            self.notices = reader.notices + self._create_notices(reader)

    def _predict_chunk(self, reader: InferenceReader, chunk: Any) -> Any:
        x = reader.parse_features(chunk, self.row_count)
        if self.model.classifies:
            predictions, probabilities = self._classify_rows(x)
            output_columns = [self._output_labels.take(predictions), *probabilities.T]
        else:
            predictions = np.asarray(self.model.predict(x))
            output_columns = [predictions]
        if reader.target:
            self._update_metrics(reader, chunk, x, predictions)
        self.row_count += len(chunk)
        kept_columns = [chunk[name] for name in reader.kept_columns]
        return pa.table(kept_columns + output_columns, names=reader.kept_columns + self._output_names)

    def _classify_rows(self, x: Any) -> tuple[NDArray[Any], NDArray[Any]]:
        """Returns class indices and probabilities. Only the rows whose probabilities tie are evaluated twice."""
        probabilities = self.model.predict_proba(x).cpu().numpy()
        class_indices = probabilities.argmax(1)
        is_tied = (probabilities == probabilities.max(1, keepdims=True)).sum(1) > 1
        if is_tied.any():
            labels = self.model.predict(x.filter(is_tied))
            class_indices[is_tied] = np.searchsorted(np.array(self.model.classes), labels)
        return class_indices, probabilities

    def _update_metrics(self, reader: InferenceReader, chunk: Any, x: Any, predictions: NDArray[Any]) -> None:
        target_column = get_column(chunk, reader.target or "", self.row_count)
        if self.model.classifies:
            class_indices, is_present = reader.match_categories(pa.array(self._file_schema.labels), target_column)
            targets = np.asarray(class_indices.fill_null(NO_CLASS))
            has_target = np.asarray(is_present)
            self._unknown_label_count += int((has_target & (targets == NO_CLASS)).sum())
        else:
            targets = reader.parse_regression_target(target_column, required=False)
            has_target = ~np.isnan(targets)
        weights = reader.parse_weights(chunk, self.row_count, has_target)[has_target] if reader.weight else None
        self.error_accumulator.add(compute_row_errors(predictions, targets, self.model.classifies)[has_target], weights)
        if self.model.classifies:
            logits = self.model.compute_logits(x).cpu().numpy()
            self.probability_buffer.add(logits[has_target], targets[has_target], weights)

    def _create_notices(self, reader: InferenceReader) -> list[str]:
        notices = []
        if self._unknown_label_count:
            notices.append(describe_unknown_labels(self._file_schema.labels, self._unknown_label_count))
        if reader.weight and self.error_accumulator.total_weight:
            notices.append(f"the error is weighted by {quote_value(reader.weight)}")
        for name, row_count in reader.unknown_category_counts.most_common():
            if row_count:
                notices.append(
                    f"column {quote_value(name)}: rows of rare or new categories, scored as missing: {row_count:,}"
                )
        return notices
