"""The schema of a model's features, and the encoding of any input table as the dense matrix that its learners read.

In that matrix a missing value is NaN, and a date is in seconds since 1970. A category is its index among the feature's
categories, or NaN if it is rare or unseen. A column of integers that floats would merge is relative to its offset.
"""

import operator
import reprlib
from collections import ChainMap
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property, reduce
from typing import TYPE_CHECKING, Any, Self

import torch
from torch import Tensor

from torchboost.data.arrays import CATEGORY, CPU, DATE, NUMBER, get_exact_float_dtype, get_score_dtype, join_truncated
from torchboost.data.categories import MAX_CATEGORIES, CategoryLookup, find_text_category
from torchboost.data.column_lookup import AmbiguousColumnError, ColumnLookup, is_position
from torchboost.data.offsets import apply_offsets, find_offsets
from torchboost.data.tables import DenseTable, InputTable, SparseTable, as_table, require_flat
from torchboost.distributed import SINGLE_PROCESS, Communicator

if TYPE_CHECKING:
    from torchboost.data.frames import FrameTable

# The memory that must be free next to a sparse table that is made dense, in bytes per cell.
INDEX_BYTES = 6  # an estimate for a fit's sorted index
FLOAT_COPY_BYTES = 8  # an upper bound for the copy in which categories are encoded


@dataclass(frozen=True)
class FeatureSchema:
    """The features that a fitted model takes. It is `model.columns`, and is saved with the model.

    Only dates and categories are stored per feature, so the schema of a wide numeric table is small.

    Attributes:
        features: The number of features. For a custom learner, it is the number of elements in a row.
        names: The column names, or None if the model was not fitted on a frame.
        dates: The indices of the date features.
        categories: The sorted category names of each categorical feature, by feature index.
        offsets: The value that is subtracted from each feature of integers beyond 2⁵³, by feature index.

    Examples:
        >>> from torchboost import AdaBoost
        >>> x = {"color": ["red", "red", "blue", "blue"], "price": [1.0, 2.0, 3.0, 4.0]}
        >>> columns = AdaBoost(1).fit(x, [0, 0, 1, 1]).columns
        >>> columns.kinds, columns.levels
        (('category', 'number'), (('blue', 'red'), ()))
    """

    features: int
    names: tuple[str, ...] | None = None
    dates: tuple[int, ...] = ()
    categories: dict[int, tuple[str, ...]] = field(default_factory=dict)
    offsets: dict[int, int] = field(default_factory=dict)
    # The first category that is not a number. If there is one, a tensor cannot represent the model's input.
    _text_category: str | None = field(init=False, repr=False, compare=False)
    _lookups: dict[tuple[torch.dtype, torch.device], CategoryLookup] = field(init=False, repr=False, compare=False)

    def __post_init__(self) -> None:
        all_categories = [name for names in self.categories.values() for name in names]
        vars(self).update(_text_category=find_text_category(all_categories), _lookups={})  # the class is frozen

    def __reduce__(self) -> tuple[Any, ...]:
        """Pickles the public fields only, without the caches."""
        return type(self), (self.features, self.names, self.dates, self.categories, self.offsets)

    @cached_property
    def categorical(self) -> tuple[int, ...]:
        """The indices of the categorical features, ascending."""
        return tuple(sorted(self.categories))

    @cached_property
    def kinds(self) -> tuple[str, ...]:
        """The kind of each feature: "number", "date" or "category"."""
        kind_by_feature = dict.fromkeys(self.dates, DATE) | dict.fromkeys(self.categories, CATEGORY)
        return tuple(kind_by_feature.get(feature, NUMBER) for feature in range(self.features))

    @cached_property
    def levels(self) -> tuple[tuple[str, ...], ...]:
        """The category names of each feature. They are empty for a feature that is not categorical."""
        return tuple(self.categories.get(feature, ()) for feature in range(self.features))

    @classmethod
    def fit_encode(
        cls,
        table: InputTable,
        categorical: Any = (),
        frequency_weights: Tensor | None = None,
        device: torch.device = CPU,
        communicator: Communicator = SINGLE_PROCESS,
    ) -> tuple[Self, Tensor]:
        """Infers the schema of a training table, and returns it with the encoded matrix on `device`.

        `categorical` is the argument of `fit`, and `frequency_weights` has the number of rows that each row counts as.
        """
        feature_count = table.shape[1]
        communicator.require_same({"the number of features": feature_count, "the columns": table.names})
        with communicator.propagate_errors():
            declared_features = resolve_categorical(categorical, table)
            if isinstance(table, SparseTable):
                extra_bytes = INDEX_BYTES + FLOAT_COPY_BYTES if declared_features else INDEX_BYTES
                table = DenseTable(table.to_dense(device, extra_bytes), table.name)
            text_kinds = infer_text_kinds(table, declared_features)
        kinds = resolve_kinds(table, declared_features, text_kinds, communicator)
        categorical_features = {feature for feature, kind in kinds.items() if kind == CATEGORY}

        with communicator.propagate_errors():
            if isinstance(table, DenseTable):
                matrix = table.to_tensor(copy_as_float=bool(categorical_features))
            else:
                numeric_features = [feature for feature in kinds if feature not in categorical_features]
                matrix = table.to_tensor(feature_count, {feature: feature for feature in numeric_features})
        offsets = find_offsets(table, matrix, categorical_features, communicator)
        matrix = apply_offsets(table, matrix, ((feature, feature, offset) for feature, offset in offsets.items()))

        categories = {}
        for feature in sorted(categorical_features):
            column = table.factorize(feature)
            categories[feature] = column.select_categories(frequency_weights, communicator)
            matrix[:, feature] = column.encode(categories[feature])
        dates = tuple(feature for feature, kind in kinds.items() if kind == DATE)
        schema = cls(feature_count, table.names, dates, categories, offsets)
        return schema, promote_across_ranks(matrix, communicator).to(device)

    def encode(self, x: Any) -> Tensor:
        """Encodes `x` as the matrix that the model's learners read.

        Args:
            x: A tensor, array, frame, dict or sparse matrix with the model's features.

        Returns:
            A (rows, features) tensor on the device of `x`. A missing value is NaN, a date is in seconds since 1970, and
            a category is its index in `levels`, or NaN if it is not among them.

        Raises:
            ValueError: A feature is absent from `x`, or has another kind than in training.

        Examples:
            >>> from torchboost import AdaBoost
            >>> model = AdaBoost(1).fit({"color": ["red", "red", "blue", "blue"]}, [0, 0, 1, 1])
            >>> model.columns.encode({"color": ["blue", "red", "amber"]}).tolist()
            [[0.0], [1.0], [nan]]
        """
        return self.encode_table(as_table(x, flat=False))[0]

    def encode_table(self, table: InputTable) -> tuple[Tensor, torch.dtype]:
        """Returns the encoded matrix of `table`, and the dtype of the model's scores for it."""
        column_indices = self._find_column_indices(table)
        if isinstance(table, SparseTable):
            table = DenseTable(table.to_dense(table.device, FLOAT_COPY_BYTES if self.categories else 0), table.name)
        if isinstance(table, DenseTable):
            matrix = self._apply_offsets(table, table.to_tensor(copy_as_float=bool(self.categories)), column_indices)
            score_dtype = get_score_dtype(table.values.dtype)
            if self.categories and table.missing_mask is None and self._text_category is None:
                lookup = self._get_category_lookup(table.values.dtype, table.device)
                matrix[:, lookup.features] = lookup.find_indices(table.values, exportable=False).to(matrix.dtype)
                return matrix, score_dtype
        else:
            numeric_columns = {
                feature: index for feature, index in enumerate(column_indices) if feature not in self.categories
            }
            self._convert_to_training_kinds(table, numeric_columns)
            matrix = self._apply_offsets(table, table.to_tensor(self.features, numeric_columns), column_indices)
            score_dtype = table.get_score_dtype(list(numeric_columns.values()))
        for feature, names in self.categories.items():
            matrix[:, feature] = encode_categories(table, column_indices[feature], names) if names else torch.nan
        return matrix, score_dtype

    def encode_chunks(self, table: InputTable) -> Iterator[tuple[Tensor, torch.dtype]]:
        """Yields `encode_table` for chunks of rows, each valid until the next. Only a sparse table has several."""
        if isinstance(table, SparseTable):
            return (self.encode_table(DenseTable(chunk, table.name)) for chunk in table.iterate_dense_chunks())
        return map(self.encode_table, [table])

    def require_feature_count(self, feature_count: int, name: str) -> None:
        """Raises ValueError unless the argument `name` has as many features as the model."""
        if feature_count != self.features:
            raise ValueError(
                f"{name} has {feature_count} features but the model takes {self.features}; pass the columns it was"
                " fitted on."
            )

    def require_traceable(self) -> None:
        """Raises ValueError unless a traced tensor, whose values cannot be inspected, can be the model's input."""
        if any(self.offsets.values()):
            raise ValueError(
                "The model shifts a column of integers beyond 2**53, which a traced graph cannot do exactly; fit it on"
                " model.columns.encode(frame), with categorical=model.columns.categorical."
            )
        if self._text_category is not None:
            raise ValueError(
                f"The model was fitted on text, such as {self._text_category!r}, which a tensor cannot represent; fit"
                " it on model.columns.encode(frame), with categorical=model.columns.categorical."
            )

    def to_json(self) -> dict[str, Any]:
        """Returns the schema as a model file stores it."""
        categories = [[feature, names] for feature, names in self.categories.items()]
        saved = {"features": self.features, "names": self.names, "dates": self.dates, "categories": categories}
        if self.offsets:
            saved["offsets"] = [[feature, offset] for feature, offset in self.offsets.items()]
        return saved

    @classmethod
    def from_json(cls, saved: dict[str, Any]) -> Self:
        """Validates and restores the result of `to_json`. The caller prefixes an error's message with the file."""
        feature_count = operator.index(saved["features"])
        names = saved["names"]
        if feature_count < 1 or not (names is None or (is_unique_name_list(names) and len(names) == feature_count)):
            raise ValueError(f"its columns do not have {feature_count} different names")
        non_numeric = [*saved["dates"], *(feature for feature, _ in saved["categories"])]
        are_in_range = all(type(feature) is int and 0 <= feature < feature_count for feature in non_numeric)
        if not are_in_range or len(set(non_numeric)) < len(non_numeric):
            raise ValueError(f"its dates and categories are not different columns among its {feature_count}")
        categories = {}
        for feature, levels in saved["categories"]:
            if not is_unique_name_list(levels) or levels != sorted(levels) or len(levels) > MAX_CATEGORIES:
                raise ValueError(f"the levels of its column {feature} are not up to {MAX_CATEGORIES} names in order")
            categories[feature] = tuple(levels)
        offsets = {operator.index(feature): operator.index(offset) for feature, offset in saved.get("offsets", ())}
        if not all(0 <= feature < feature_count and feature not in non_numeric for feature in offsets):
            raise ValueError(f"its offsets are not for columns of numbers among its {feature_count}")
        return cls(feature_count, None if names is None else tuple(names), tuple(saved["dates"]), categories, offsets)

    def _apply_offsets(self, table: "DenseTable | FrameTable", matrix: Tensor, column_indices: Sequence[int]) -> Tensor:
        if not self.offsets:
            return matrix
        offsets = ((feature, column_indices[feature], offset) for feature, offset in self.offsets.items())
        return apply_offsets(table, matrix, offsets)

    def _get_category_lookup(self, dtype: torch.dtype, device: torch.device) -> CategoryLookup:
        if (dtype, device) not in self._lookups:
            self._lookups[dtype, device] = CategoryLookup.create(self.categories, dtype, device)
        return self._lookups[dtype, device]

    def _find_column_indices(self, table: InputTable) -> Sequence[int]:
        """Returns each feature's column in `table`: by name if both have names, and otherwise by position."""
        if self.names and table.names is not None and self.names != table.names:
            lookup = ColumnLookup(table.names)
            indices = list(map(lookup.find_name, self.names))
            absent_names = [repr(name) for name, index in zip(self.names, indices, strict=True) if index is None]
            if absent_names:
                noun = "column" if len(absent_names) == 1 else "columns"
                raise ValueError(
                    f"{table.name} lacks the {noun} {join_truncated(absent_names, 10)}, which the model was fitted on;"
                    f" it has {reprlib.repr(table.names)}. Add or rename columns."
                )
            return [index for index in indices if index is not None]
        self.require_feature_count(table.shape[1], table.name)
        if self.categories:
            require_flat(table)
        return range(self.features)

    def _convert_to_training_kinds(self, frame: "FrameTable", index_by_feature: dict[int, int]) -> None:
        """Parses text where the model has numbers or dates, and raises ValueError for any other change of kind."""
        for feature, index in index_by_feature.items():
            kind = self.kinds[feature]
            if frame.get_kind(index) == kind:
                continue
            series = frame.get_series(index)
            if series.is_all_missing():
                continue
            if series.family in ("text", "categories") and series.factorize().is_text:
                frame.parse_text(index, kind)
            elif series.family != "categories" or kind != NUMBER:
                raise ValueError(
                    f"{frame.describe_column(index)} holds {series.family}, but the model was fitted on {kind}s;"
                    " convert it."
                )


def resolve_categorical(categorical: Any, table: InputTable) -> set[int]:
    """Returns the indices of the columns that the `categorical` argument lists by name or position."""
    if hasattr(categorical, "tolist"):
        categorical = categorical.tolist()
    if categorical is None:
        return set()
    columns = [categorical] if isinstance(categorical, str | int | float) else list(categorical)
    if not columns:
        return set()
    require_flat(table)
    lookup = ColumnLookup(table.names, table.shape[1])
    return {find_categorical_column(lookup, column) for column in columns}


def find_categorical_column(lookup: ColumnLookup, column: Any) -> int:
    if not isinstance(column, str) and not is_position(column):
        raise ValueError(f"categorical lists {column!r}; pass names or positions of columns.")
    try:
        index = lookup.find_column(column)
    except AmbiguousColumnError as error:
        raise ValueError(
            f"categorical lists {column}, which is a position but also labels the column at position"
            f" {error.name_index}; pass labels as text, such as '{column}'."
        ) from None
    if index is not None:
        return index
    if is_position(column):
        raise ValueError(
            f"categorical lists {column}, but x has {lookup.column_count} columns; count positions from 0."
        )
    available = f"has the columns {reprlib.repr(lookup.names)}" if lookup.names else "has no column names"
    raise ValueError(f"categorical lists {column!r}, but x {available}; pass a name in x, or a position.")


def infer_text_kinds(table: "DenseTable | FrameTable", declared_features: set[int]) -> dict[int, str]:
    """Returns the kind of each text column that is not declared categorical, judging by this rank's rows."""
    if isinstance(table, DenseTable):
        return {}
    indices = [index for index in range(table.shape[1]) if index not in declared_features]
    text_indices = [index for index in indices if table.is_text_column(index)]
    return {index: table.infer_text_kind(index) for index in text_indices}


def resolve_kinds(
    table: "DenseTable | FrameTable",
    declared_features: set[int],
    text_kinds: dict[int, str],
    communicator: Communicator,
) -> dict[int, str]:
    """Returns the kinds that all ranks agree on, and parses a frame's text columns of numbers or dates.

    The result has every feature of a frame, and only the categorical features of a dense table.
    """
    # A text column that is categorical on one rank, such as codes with leading zeros, is categorical on all.
    text_categorical_features = {
        index
        for rank_kinds in communicator.all_gather_object(text_kinds)
        for index, kind in rank_kinds.items()
        if kind == CATEGORY
    }
    kinds = dict.fromkeys(declared_features, CATEGORY)
    with communicator.propagate_errors():
        if not isinstance(table, DenseTable):
            for index in text_kinds.keys() - text_categorical_features:
                table.parse_text(index, text_kinds[index])
            kinds = {index: kinds.get(index) or table.get_kind(index) for index in range(table.shape[1])}
    if communicator.size == 1:
        return kinds
    if not isinstance(table, DenseTable):
        # For a column without values here, the first rank with values decides the kind, or else rank 0.
        observed_kinds = {index: kind for index, kind in kinds.items() if not table.get_series(index).is_all_missing()}
        all_observed_kinds = communicator.all_gather_object(observed_kinds)
        kinds = dict(ChainMap(observed_kinds, *all_observed_kinds, communicator.all_gather_object(kinds)[0]))
    communicator.require_same(
        {f"the kind of column {index}": kinds.get(index, NUMBER) for index in range(table.shape[1])}
    )
    return dict(sorted(kinds.items()))


def promote_across_ranks(matrix: Tensor, communicator: Communicator) -> Tensor:
    """Casts `matrix` to a dtype that holds the values of every rank.

    The dtypes can differ: a null in one shard, for example, converts that shard's integer column to floats.
    """
    dtypes = {dtype for dtype, row_count in communicator.all_gather_object((matrix.dtype, len(matrix))) if row_count}
    if len({dtype.is_floating_point for dtype in dtypes}) > 1:
        dtypes = set(map(get_exact_float_dtype, dtypes))
    return matrix.to(reduce(torch.promote_types, dtypes))


def encode_categories(table: "DenseTable | FrameTable", index: int, categories: tuple[str, ...]) -> Tensor:
    """Returns the category indices of a column, and raises ValueError if it has numbers where the model has text."""
    column = table.factorize(index)
    if not column.is_text:
        text_category = find_text_category(categories)
        if text_category is not None and (column.codes >= 0).any():
            raise ValueError(
                f"{table.describe_column(index)} holds numbers, but the model was fitted on text there, such as"
                f" {text_category!r}; pass a data frame that has it as text."
            )
    return column.encode(categories)


def is_unique_name_list(names: Any) -> bool:
    return isinstance(names, list) and set(map(type, names)) <= {str} and len(set(names)) == len(names)
