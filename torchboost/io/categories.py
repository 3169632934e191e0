"""Parses text as categories, and matches text to the categories of a training file.

Values that differ only in letter case, character width, a trailing period or a trailing ".0" are variants of one
category. Columns are dictionary-encoded first, so that string operations run once per distinct value.
"""

from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from torchboost.data.text import (
    MISSING_CATEGORY_TOKENS,
    NULL_TEXT,
    any_true,
    clean_text,
    match_categories,
    match_pattern,
    normalize_categories,
    normalize_spelling,
)
from torchboost.io.columns import ArrowArray, Column, cast_to_text
from torchboost.io.escaping import quote_value

MAX_CODE_LENGTH = 2  # in values as short as Aa and AA, letter case may be significant


class DistinctCells(NamedTuple):
    original: pa.Array  # the distinct cells as text
    values: pa.Array  # the same without padding, in Unicode NFC, and null where missing
    indices: pa.Array  # each row's index into both


def encode_categories(
    column: Column, missing: list[str] | None, match_case: bool | None
) -> tuple[pa.DictionaryArray, str | None]:
    """Return `column` as a dictionary array, and a notice if variants were merged.

    A category is named after its most frequent variant. With `match_case`, no variants are merged.
    """
    distinct = get_distinct_cells(column, missing)
    encoded = distinct.values.dictionary_encode()
    variants = encoded.dictionary
    row_variants = encoded.indices.take(distinct.indices)
    keys = (variants if match_case else normalize_spelling(variants)).dictionary_encode()
    if len(keys.dictionary) == len(variants):
        return pa.DictionaryArray.from_arrays(row_variants, variants), None

    variant_categories = np.asarray(keys.indices)
    row_counts = np.bincount(np.asarray(row_variants.drop_null()), minlength=len(variants))
    order = np.lexsort((-row_counts, variant_categories))  # by category, and then most frequent first
    is_first_of_category = np.r_[True, np.diff(variant_categories[order]) > 0]
    canonical_variants = order[is_first_of_category]

    replacements = canonical_variants[variant_categories]
    example_index = int((replacements != np.arange(len(variants))).argmax())
    example = variants[example_index].as_py()
    canonical = variants[replacements[example_index]].as_py()
    if match_case is None and pc.max(pc.utf8_length(variants)).as_py() <= MAX_CODE_LENGTH:
        column.reject_rows(
            pc.equal(row_variants, example_index),
            f"and other cells are {canonical!r}; set data.match_case=true if they differ, or false if they are equal",
        )
    notice = (
        f"column {quote_value(column.name)}: {quote_value(example)} is read as {quote_value(canonical)}; other"
        f" variants merged: {len(variants) - len(canonical_variants) - 1:,} (data.match_case=true keeps them distinct)"
    )
    return pa.DictionaryArray.from_arrays(keys.indices.take(row_variants), variants.take(canonical_variants)), notice


def find_category_indices(
    categories: pa.Array, column: Column, missing: list[str] | None, match_case: bool | None
) -> tuple[pa.Array, pa.Array]:
    """Return each row's index in `categories`, or null if it has none, and a mask of the rows that are not missing."""
    if missing is None:  # a default token that is a category does not mean missing
        tokens = pa.array(MISSING_CATEGORY_TOKENS)
        missing = tokens.filter(pc.invert(pc.is_in(tokens, normalize_categories(categories)))).to_pylist()
    distinct = get_distinct_cells(column, missing)
    indices = match_categories(categories, distinct.original, distinct.values, missing, match_case)
    is_present = pc.or_(distinct.values.is_valid(), indices.is_valid())
    return indices.take(distinct.indices), is_present.take(distinct.indices)


def to_dictionary_array(cells: ArrowArray) -> pa.DictionaryArray:
    """Return `cells` as one dictionary array with int32 indices, whose dictionary has no unused value."""
    if isinstance(cells, pa.DictionaryArray):  # a result of this function, since a table's columns are chunked
        return cells
    if pa.types.is_dictionary(cells.type) and cells.type.index_type == pa.int32():
        encoded = cells.combine_chunks()
        if np.bincount(np.asarray(encoded.indices.drop_null()), minlength=len(encoded.dictionary)).all():
            return encoded
    if pa.types.is_dictionary(cells.type) or pa.types.is_null(cells.type) or cells.type == pa.float16():
        cells = cast_to_text(cells)
    return cells.dictionary_encode().combine_chunks()


def get_distinct_cells(column: Column, missing: list[str] | None) -> DistinctCells:
    """Dictionary-encode `column`. `missing` lists the missing-value tokens, or is None for the default ones."""
    encoded = to_dictionary_array(column.cells)
    original = cast_to_text(encoded.dictionary)
    indices = encoded.indices
    if indices.null_count:
        indices = indices.fill_null(len(original))
        original = pa.concat_arrays([original, pa.array([None], pa.string())])
    values = clean_with_default_tokens(original) if missing is None else clean_text(original, missing)
    return DistinctCells(original, pc.utf8_normalize(values, "NFC"), indices)


def clean_with_default_tokens(text: pa.Array) -> pa.Array:
    """Trim `text` and replace missing-value tokens with null. Among uppercase codes, NA is a code, as for Namibia."""
    values = clean_text(text, [token for token in MISSING_CATEGORY_TOKENS if token != "NA"])
    is_na = pc.equal(values, "NA")
    if not any_true(is_na):
        return values
    others = values.filter(pc.invert(is_na))
    are_uppercase_codes = len(others) > 0 and not any_true(pc.invert(match_pattern(others, "[A-Z]{2,5}")))
    return values if are_uppercase_codes else pc.if_else(is_na, NULL_TEXT, values)
