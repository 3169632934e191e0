"""Reads a training file, infers its schema, and describes the result.

The kind of a column depends on all of its cells. In a distributed run, each rank therefore parses all rows of a subset
of the columns. The ranks then exchange data so that each has its shard of the rows, and none holds the whole table.
"""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import pyarrow as pa
import pyarrow.compute as pc
import torch
from numpy.typing import NDArray

from torchboost.data.arrays import CATEGORY, NUMBER
from torchboost.data.text import any_true, clean_text, count_true
from torchboost.distributed import SINGLE_PROCESS, Communicator, GroupCommunicator
from torchboost.io.columns import ArrowArray, Column, cast_to_text, get_column, get_column_kind, map_in_threads
from torchboost.io.escaping import quote_value, quote_values
from torchboost.io.formats import open_table
from torchboost.io.formats.layout import drop_footer, reject_sum_row
from torchboost.io.formats.source import ReadContext, TableSource
from torchboost.io.numbers import infer_decimal_mark, reject_thousands_points
from torchboost.io.options import ColumnRoles, ReadOptions
from torchboost.io.parser import ColumnParser, ParsedTarget
from torchboost.io.schema import FileColumns, FileSchema, LabeledRows

MAX_DESCRIBED_FEATURES = 40


class TrainingFile(NamedTuple):
    """The parsed content of a training file."""

    rows: LabeledRows
    classes: list[Any]  # sorted; empty for regression
    categories: dict[str, pa.Array]  # categorical feature name -> all of its categories, including rare ones
    file_schema: FileSchema
    notices: list[str]  # messages about rows and columns that were skipped, and values that were merged


class ResolvedRoles(NamedTuple):
    """`ColumnRoles`, resolved to the column names of a file."""

    target: str
    weight: str | None
    features: list[str]
    categorical: set[str]
    numeric: set[str]

    @property
    def used_names(self) -> list[str]:
        names = [*self.features, self.target]
        return [*names, self.weight] if self.weight else names


def read_training_file(
    path: str,
    options: ReadOptions,
    roles: ColumnRoles,
    is_classification: bool,
    communicator: Communicator = SINGLE_PROCESS,
    resumed_schema: FileSchema | None = None,
) -> TrainingFile:
    """Read and parse the file at `path`. Each rank gets its shard of the features, and all targets and weights.

    With `resumed_schema`, the categorical columns and the decimal mark are those with which the run started.
    """
    with open_table(path, options, ReadContext(target=roles.target)) as source:
        table = read_local_columns(source, communicator)
        file_columns = FileColumns(source.names[: count_real_columns(source, table, communicator)])
        resolved = resolve_roles(source, file_columns, roles)
        if resumed_schema:
            resolved.categorical.update(name for name, kind in resumed_schema.kinds.items() if kind == CATEGORY)
            options = replace(options, decimal=options.decimal or resumed_schema.decimal)
        with communicator.propagate_errors():
            (table,) = drop_footer([table], options.footer, source)
            for name in resolved.used_names:
                file_columns.require_unique(name)
            local_names = set(table.column_names)
            columns = {name: get_column(table, name) for name in resolved.used_names if name in local_names}

        maybe_numeric = [column for name, column in columns.items() if name not in resolved.categorical]
        decimal_mark = options.decimal or agree_on_decimal_mark(maybe_numeric, source.separator, communicator)
        parser = ColumnParser(decimal_mark, options.date_order, options.missing, options.match_case)
        with communicator.propagate_errors():
            if options.decimal is None and decimal_mark != ",":
                reject_thousands_points(maybe_numeric, source.separator)
            features = parse_local_features(columns, resolved, parser)
        kinds = gather_feature_kinds(features, resolved, source, communicator)

        if options.footer is None and source.is_free_form:
            numeric_names = [name for name in features if kinds[name] == NUMBER]
            with communicator.propagate_errors():
                reject_sum_row([columns[name]._replace(cells=features[name]) for name in numeric_names])
        target, weights = parse_target_and_weights(columns, resolved, parser, is_classification, communicator)

    file_schema = FileSchema(
        kinds,
        names=source.names,
        header=source.has_header,
        target=resolved.target,
        weight=resolved.weight,
        labels=target.labels,
        separator=source.separator,
        decimal=decimal_mark,
        missing=options.missing,
        match_case=options.match_case,
        first_index=source.first_index,
        units=gather_by_name(parser.units, communicator),
        max_fractions=gather_by_name(parser.max_fractions, communicator),
        has_time_formats=True,
        date_orders=gather_by_name(parser.date_orders, communicator),
    )
    column_notices = gather_by_name(parser.notices, communicator)
    notices = source.notices + [column_notices[name] for name in resolved.used_names if name in column_notices]
    local_categories = {name: values.dictionary for name, values in features.items() if kinds[name] == CATEGORY}
    categories = gather_by_name(local_categories, communicator)
    x = exchange_columns_for_rows(features, list(kinds), len(target.y), communicator)
    return TrainingFile(LabeledRows(x, target.y, weights), target.classes, categories, file_schema, notices)


def count_real_columns(source: TableSource, table: pa.Table, communicator: Communicator) -> int:
    """Count the columns without those that trailing separators create, so that position -1 is a real column."""

    def is_unnamed_and_empty(index: int) -> bool:
        name = source.names[index]
        if source.header_cells[index] or name not in table.column_names:
            return False
        return not any_true(clean_text(cast_to_text(table[name]), []).is_valid())

    column_count = len(source.names)
    if len(table) and source.is_free_form:
        while column_count > 1 and any(communicator.all_gather_object(is_unnamed_and_empty(column_count - 1))):
            column_count -= 1
    return column_count


def resolve_roles(source: TableSource, file_columns: FileColumns, roles: ColumnRoles) -> ResolvedRoles:
    target = resolve_target(source, file_columns, roles)
    weight = None if roles.weight is None else file_columns.resolve_column(roles.weight, "weight")
    dropped = set(file_columns.resolve_columns(roles.drop, "drop"))
    categorical = set(file_columns.resolve_columns(roles.categorical, "categorical"))
    numeric = set(file_columns.resolve_columns(roles.numeric, "numeric"))
    if target in {weight, *dropped} or categorical & numeric:
        conflict = min(categorical & numeric, default=target)
        raise ValueError(f"the settings give column {quote_value(conflict)} two roles; name it in only one of them.")
    features = [name for name in file_columns.names if name not in dropped and name not in (target, weight)]

    # In a file that is sorted by the target, the row numbers that pandas and R write would leak it.
    row_names = source.row_name_columns - categorical - numeric
    skipped = [name for name in features if name in row_names]
    if skipped:
        source.notices.append(
            f"dropped as row numbers: {quote_values(skipped)} (data.numeric or data.categorical keeps a column)"
        )
    return ResolvedRoles(target, weight, [name for name in features if name not in row_names], categorical, numeric)


def resolve_target(source: TableSource, file_columns: FileColumns, roles: ColumnRoles) -> str:
    if source.target is not None:
        if roles.target not in (None, 0, source.target):
            raise ValueError("in this format the target is the first value on a line; do not set data.target.")
        return source.target
    if roles.target is None:
        raise ValueError(f"data.target is not set; set it to a position, or to one of {quote_values(source.names)}.")
    return file_columns.resolve_column(roles.target, "target")


def parse_local_features(
    columns: dict[str, Column], roles: ResolvedRoles, parser: ColumnParser
) -> dict[str, ArrowArray]:
    """Parse the features among this rank's `columns`, and omit those in which every value is missing."""

    def parse_feature(name: str) -> ArrowArray:
        if name in roles.categorical:
            return parser.parse_categories(columns[name])
        if name in roles.numeric:
            return parser.parse_numbers(columns[name])
        return parser.infer_and_parse(columns[name])

    names = [name for name in roles.features if name in columns]
    parsed = zip(names, map_in_threads(parse_feature, names), strict=True)
    return {name: values for name, values in parsed if values.null_count < len(values)}


def gather_feature_kinds(
    local_features: dict[str, ArrowArray], roles: ResolvedRoles, source: TableSource, communicator: Communicator
) -> dict[str, str]:
    """Return the kind of every rank's features, in file order, and add a notice about features without values."""
    kinds = gather_by_name({name: get_column_kind(values) for name, values in local_features.items()}, communicator)
    empty_names = [name for name in roles.features if name not in kinds]
    if empty_names:
        source.notices.append(f"dropped columns with no values: {quote_values(empty_names)}")
    if not kinds:
        raise ValueError("the file has no features; add some, or set data.separator if its columns were not split.")
    return {name: kinds[name] for name in roles.features if name in kinds}


def parse_target_and_weights(
    columns: dict[str, Column],
    roles: ResolvedRoles,
    parser: ColumnParser,
    is_classification: bool,
    communicator: Communicator,
) -> tuple[ParsedTarget, NDArray[Any] | None]:
    """Parse the target and the weights on the ranks that hold their columns, and return them on every rank."""
    local: dict[str, Any] = {}
    with communicator.propagate_errors():
        if roles.target in columns and is_classification:
            local["target"] = parser.parse_labels(columns[roles.target], roles.target in roles.categorical)
        elif roles.target in columns:
            local["target"] = ParsedTarget(parser.parse_regression_target(columns[roles.target]), [], [])
        if roles.weight in columns:
            local["weights"] = parser.parse_weights(columns[roles.weight])
    gathered = gather_by_name(local, communicator)
    return gathered["target"], gathered.get("weights")


def read_local_columns(source: TableSource, communicator: Communicator) -> pa.Table:
    """Read all rows of the columns that this rank parses. The columns are assigned round-robin."""
    if communicator.size == 1:
        return source.read_all()
    indices = list(range(communicator.rank, len(source.names), communicator.size))
    with communicator.propagate_errors():
        # Serializing copies the columns, which may otherwise keep the buffer of the whole chunk alive.
        chunks = [deserialize_table(serialize_table(chunk.select(indices))) for chunk in source.read_chunks()]
    return pa.concat_tables(chunks) if chunks else pa.table({})


def agree_on_decimal_mark(columns: list[Column], separator: str | None, communicator: Communicator) -> str | None:
    """Return one decimal mark for all ranks. One rank's columns can resolve an ambiguity in another's."""
    if communicator.size > 1:
        votes = Counter(communicator.all_gather_object(infer_decimal_mark(columns, separator, default="ambiguous")))
        if votes["."] or votes[","]:
            return "," if votes[","] > votes["."] else "."
    with communicator.propagate_errors():
        decimal_mark = infer_decimal_mark(columns, separator, default=None)
    return next(filter(None, communicator.all_gather_object(decimal_mark)), None)


def gather_by_name[T](local: dict[str, T], communicator: Communicator) -> dict[str, T]:
    """Merge every rank's dictionary. The keys are sorted, so the result does not depend on the number of ranks."""
    merged = {name: value for values in communicator.all_gather_object(local) for name, value in values.items()}
    return {name: merged[name] for name in sorted(merged)}


def exchange_columns_for_rows(
    local_columns: dict[str, ArrowArray], names: list[str], row_count: int, communicator: Communicator
) -> pa.Table:
    """Send every rank its rows of `local_columns`, and return this rank's rows of all the columns in `names`."""
    table = pa.table(local_columns)
    if not isinstance(communicator, GroupCommunicator):
        return table
    shards = [table[communicator.get_shard(row_count, rank)] for rank in range(communicator.size)]
    sent = [torch.frombuffer(serialize_table(shard), dtype=torch.uint8) for shard in shards]
    sizes_by_sender = communicator.all_gather_object([len(buffer) for buffer in sent])
    buffers = communicator.all_to_all(sent, [(sizes[communicator.rank], 1) for sizes in sizes_by_sender])
    received = [deserialize_table(buffer.cpu().numpy().ravel()) for buffer in buffers]
    columns = {name: shard[name] for shard in received for name in shard.column_names}
    return pa.table({name: columns[name] for name in names})


def serialize_table(table: pa.Table) -> pa.Buffer:
    sink = pa.BufferOutputStream()
    with pa.ipc.new_stream(sink, table.schema) as writer:
        writer.write_table(table)
    return sink.getvalue()


def deserialize_table(buffer: Any) -> pa.Table:
    return pa.ipc.open_stream(pa.py_buffer(buffer)).read_all()


def describe_features(
    file_schema: FileSchema, x: pa.Table, kept_categories: Sequence[Sequence[str]], has_all_rows: bool
) -> Iterator[str]:
    """Yield lines that describe the target and each feature in the training rows `x`.

    `kept_categories` has the categories that the model kept for each feature. `has_all_rows` is False for a shard.
    """
    kinds = file_schema.kinds
    summary_parts = [f"target: {quote_value(file_schema.target)}"]
    if file_schema.weight is not None:
        summary_parts.append(f"weight: {quote_value(file_schema.weight)}")
    if file_schema.header is False:
        summary_parts.append("no header")
    if file_schema.decimal == ",":
        summary_parts.append("decimal commas")
    yield "; ".join(summary_parts) + (". In the training rows:" if has_all_rows else ". In rank 0's training rows:")

    missing_counts = {
        name: count_true(values.is_null(nan_is_null=True)) for name, values in zip(kinds, x.columns, strict=True)
    }
    # In a wide table, non-numeric features and then features with missing values have priority.
    by_priority = sorted(kinds, key=lambda name: (kinds[name] == NUMBER, missing_counts[name] == 0))
    described = set(by_priority[:MAX_DESCRIBED_FEATURES])
    name_width = max(len(quote_value(name)) for name in described)
    for (name, kind), categories in zip(kinds.items(), kept_categories, strict=True):
        if name not in described:
            continue
        details = [f"{missing_counts[name]:,} missing", file_schema.units.get(name), file_schema.date_orders.get(name)]
        if kind == CATEGORY:
            kept_row_count = count_true(pc.is_in(x[name].cast(pa.string()), pa.array(categories, pa.string())))
            rare_row_count = len(x) - missing_counts[name] - kept_row_count
            details.append(f"{len(categories):,} categories kept, {rare_row_count:,} rows in rare categories")
        yield f"  {quote_value(name):{name_width}}  {kind:8}  {', '.join(filter(None, details))}"

    omitted = [name for name in kinds if name not in described]
    if omitted:
        kind_counts = Counter(kinds[name] for name in omitted)
        breakdown = ", ".join(f"{kind}: {feature_count:,}" for kind, feature_count in kind_counts.items())
        missing_count = sum(missing_counts[name] for name in omitted)
        yield f"  and {len(omitted):,} more ({breakdown}), with {missing_count:,} missing"
