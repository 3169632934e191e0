"""An LSD radix sort of one feature's float32 values, which produces the feature's sorted order.

An *entry* of a sorted order is a row index, with the sign bit set if the next row has the same value.

NumPy's vectorized sort is as fast on some processors, but five times slower on AMD's Zen 4.
"""

from typing import Any

import numpy as np

from torchboost.kernels.cpu.runtime.compiler import Array, helper, inlined, kernel
from torchboost.kernels.cpu.runtime.intrinsics import prefetch_for_write
from torchboost.kernels.sorted_index import ROW_MASK, TIED_FLAG

PREFETCH_DISTANCE = 16  # elements
DIGIT_BITS = 11
PASS_COUNT = 3  # enough digits for a 32-bit key
RADIX = 2**DIGIT_BITS
MIN_SEPARATED_ZERO_FRACTION = 0.25  # above this fraction of zeros, it is faster to exclude them from the sort
ZERO_KEY = 2**31
NAN_KEY = 2**32 - 1
MAGNITUDE_MASK = 2**31 - 1  # all bits of a float32 except the sign
INFINITY_BITS = 0x7F800000  # any larger magnitude is NaN


def create_sort_scratch(row_count: int) -> tuple[Array, Array, Array]:
    """Return the `pairs`, `keys` and `offsets` arrays of `sort_column`."""
    return np.empty(row_count, np.uint64), np.empty(row_count, np.uint32), np.empty((PASS_COUNT, RADIX), np.uint32)


@kernel
def sort_column(column: Array, pairs: Array, keys: Array, offsets: Array) -> int:
    """Replace the float32 bit patterns in `column` by the entries of its sorted order. Return the number of NaNs.

    The other arrays are scratch space. Each element of `pairs` packs a key and a row index.
    """
    missing_count = zero_count = negative_count = 0
    for row in range(len(column)):
        # Convert sign and magnitude to a biased integer, which also makes −0 and +0 equal.
        magnitude = column[row] & MAGNITUDE_MASK
        key = ZERO_KEY - magnitude if column[row] > MAGNITUDE_MASK else ZERO_KEY + magnitude
        keys[row] = NAN_KEY if magnitude > INFINITY_BITS else key
        column[row] = row
        missing_count += magnitude > INFINITY_BITS
        zero_count += magnitude == 0
        negative_count += keys[row] < ZERO_KEY
    separated_count = zero_count if zero_count > MIN_SEPARATED_ZERO_FRACTION * len(column) else 0
    if separated_count:
        separate_zeros(keys, column, separated_count)
    sort_by_key(keys[: len(keys) - separated_count], column[separated_count:], pairs[separated_count:], offsets)
    if separated_count:
        rotate_right(column[: separated_count + negative_count], negative_count, keys)  # negatives precede zeros
    return missing_count


@helper
def separate_zeros(keys: Array, column: Array, zero_count: int) -> None:
    """Write the entries of the zeros to `column`, followed by the other rows. Compact `keys` to those other rows."""
    nonzero_count = 0
    for row in range(len(keys)):
        is_zero = keys[row] == ZERO_KEY
        keys[np.uint64(nonzero_count)] = keys[row]
        column[np.uint64(row - nonzero_count if is_zero else zero_count + nonzero_count)] = row | TIED_FLAG * is_zero
        nonzero_count += not is_zero
    column[zero_count - 1] &= ROW_MASK


@helper
def sort_by_key(keys: Array, rows: Array, pairs: Array, offsets: Array) -> None:
    """Sort `rows` stably by `keys`, and turn them into entries by flagging ties."""
    for radix_pass in range(PASS_COUNT):
        for digit in range(RADIX):
            offsets[radix_pass, digit] = 0
    for i in range(len(keys)):
        for radix_pass in range(PASS_COUNT):
            offsets[radix_pass, get_digit(keys[i], radix_pass)] += 1
    for radix_pass in range(PASS_COUNT):
        prefix_sum = 0
        for digit in range(RADIX):
            count = offsets[radix_pass, digit]
            offsets[radix_pass, digit] = prefix_sum
            prefix_sum += count

    for i in range(len(keys)):
        destination = take_next_offset(offsets, 0, keys[i])
        prefetch_next_line(pairs, destination)
        pairs[destination] = np.int64(keys[i]) << 32 | np.int64(rows[i])
    for pair in pairs:
        destination = take_next_offset(offsets, 1, np.uint32(pair >> np.uint64(32)))
        prefetch_next_line(keys, destination)
        prefetch_next_line(rows, destination)
        keys[destination], rows[destination] = pair >> np.uint64(32), pair
    for i in range(len(keys)):
        pairs[take_next_offset(offsets, 2, keys[i])] = np.int64(keys[i]) << 32 | np.int64(rows[i])

    for i in range(len(pairs) - 1):
        is_tied = pairs[i] ^ pairs[i + 1] < np.uint64(2**32)
        rows[i] = np.uint32(pairs[i]) | (TIED_FLAG if is_tied else 0)
    if len(rows):
        rows[-1] = pairs[-1]


@helper
def rotate_right(entries: Array, shift: int, scratch: Array) -> None:
    """Move the last `shift` elements of `entries` to the front."""
    if not shift:
        return
    remaining_count = len(entries) - shift
    for i in range(shift):
        scratch[i] = entries[remaining_count + i]
    for i in range(remaining_count - 1, -1, -1):
        entries[i + shift] = entries[i]
    for i in range(shift):
        entries[i] = scratch[i]


@inlined
def prefetch_next_line(array: Array, index: Any) -> None:
    """Prefetch the cache line after `array[index]`. The hardware prefetcher cannot track a write stream per digit."""
    prefetch_for_write(array, np.int64(index) + PREFETCH_DISTANCE)


@inlined
def get_digit(key: Any, radix_pass: int) -> Any:
    return np.uint64(np.int64(key) >> DIGIT_BITS * radix_pass & RADIX - 1)


@inlined
def take_next_offset(offsets: Array, radix_pass: int, key: Any) -> Any:
    """Return the output position of `key` in this pass, and increment its bucket's offset."""
    offset = offsets[radix_pass, get_digit(key, radix_pass)]
    offsets[radix_pass, get_digit(key, radix_pass)] = offset + 1
    return offset
