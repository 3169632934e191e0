"""Takes cumulative sums over the bins of a group or of one feature, and scores them. Results go to `Scratch`."""

import numpy as np

from torchboost.kernels.cpu.runtime.arrays import sort_indices
from torchboost.kernels.cpu.runtime.compiler import Array, helper, inlined, to_signed
from torchboost.kernels.cpu.runtime.intrinsics import call_address
from torchboost.kernels.cpu.trees.formulas import compute_category_key, compute_category_variance
from torchboost.kernels.cpu.trees.histograms import get_cell, get_tiles
from torchboost.kernels.cpu.trees.state import GROUP_SIZE, PREFIX_STRIDE, EngineState
from torchboost.kernels.cpu.trees.vectors import scan_tiles
from torchboost.kernels.criteria import VARIANCE_TIE_RATIO
from torchboost.kernels.tree_tables import NO_BIN, PENALTY

# The rows of `Scratch.prefixes` and `Scratch.scores`.
BIN_SCAN, ROW_SCAN, BOUNDS, CRITERION_SCRATCH = range(4)


@inlined
def apply_criterion(
    state: EngineState, thread: int, address: int, prefixes: Array, results: Array, cell_count: int, step: int,
    min_count: int,
) -> None:  # fmt: skip
    """Call `criteria.score_cells` or `bound_cells`."""
    scratch, layout = state.scratch, state.layout
    arrays = prefixes, scratch.totals[thread], state.output_channels, results, scratch.scores[thread, CRITERION_SCRATCH]
    sizes = cell_count, np.int64(step), np.int64(PREFIX_STRIDE), layout.output_count, np.int64(layout.is_packed)
    call_address(address, (*arrays, *sizes, np.int64(min_count), state.workspace.scales[PENALTY]))


@helper
def scan_group(state: EngineState, thread: int, slot: int, group: int, scan: int, shift: int) -> int:
    """Fill in the node's totals, and the prefixes of all of a group's features as (1 + rows, GROUP_SIZE).

    A row covers 2 ** `shift` bins. Returns the number of rows.
    """
    prefixes, groups, width = state.scratch.prefixes[thread, BIN_SCAN], state.groups, state.width
    for channel in range(len(prefixes)):
        for position in range(GROUP_SIZE):
            prefixes[channel, position] = 0
    if scan:
        swap_missing_bins(state, slot, group, prefixes)
    bin_count = groups.bin_counts[group]
    for block in range(len(state.channels)):
        start, _ = get_tiles(groups, width, group, block)
        tiles, block_prefixes = state.histograms[slot, start:], prefixes[block * width]
        if width == 1:
            scan_tiles(tiles, bin_count, block_prefixes, PREFIX_STRIDE, shift, 1)
        elif width == 2:
            scan_tiles(tiles, bin_count, block_prefixes, PREFIX_STRIDE, shift, 2)
        else:
            scan_tiles(tiles, bin_count, block_prefixes, PREFIX_STRIDE, shift, 4)
    if scan:
        restore_missing_bins(state, slot, group, prefixes)
    prefix_count = ((bin_count - 1) >> shift) + 1
    for channel in range(len(prefixes)):
        state.scratch.totals[thread, channel] = prefixes[channel, prefix_count * GROUP_SIZE]
    return prefix_count


@helper
def swap_missing_bins(state: EngineState, slot: int, group: int, prefixes: Array) -> None:
    """Move each feature's missing values from its histogram to its initial sums."""
    for position, feature in enumerate(state.groups.features[group]):
        if feature >= 0 and state.matrix.missing_bins[feature] != NO_BIN:
            for channel in range(state.layout.channel_count):
                cell = get_cell(state.groups, state.width, feature, channel)
                cell += state.matrix.missing_bins[feature] * GROUP_SIZE
                prefixes[channel, position] = state.histograms[slot, cell]
                state.histograms[slot, cell] = 0


@helper
def restore_missing_bins(state: EngineState, slot: int, group: int, prefixes: Array) -> None:
    for position, feature in enumerate(state.groups.features[group]):
        if feature >= 0 and state.matrix.missing_bins[feature] != NO_BIN:
            for channel in range(state.layout.channel_count):
                cell = get_cell(state.groups, state.width, feature, channel)
                state.histograms[slot, cell + state.matrix.missing_bins[feature] * GROUP_SIZE] = prefixes[
                    channel, position
                ]


@helper
def scan_feature(state: EngineState, thread: int, slot: int, feature: int, scan: int) -> int:
    """List one scan's nonempty bins, and fill in their prefixes and the node's totals. Returns the number of bins."""
    histogram, bins = state.histograms[slot], state.scratch.bins[thread]
    counts, length = histogram[get_cell(state.groups, state.width, feature, 0) :], 0
    moved_bin = state.matrix.missing_bins[feature] if scan else NO_BIN
    for bin_index in range(state.matrix.bin_counts[feature]):
        bins[length] = bin_index
        length += (counts[bin_index * GROUP_SIZE] != 0) & (bin_index != moved_bin)
    if state.matrix.is_categorical[feature]:
        sort_categories(state, thread, histogram, feature, bins[:length])

    for channel in range(state.layout.channel_count):
        sums = histogram[get_cell(state.groups, state.width, feature, channel) :]
        prefixes = state.scratch.prefixes[thread, BIN_SCAN, channel]
        prefixes[0] = total = sums[moved_bin * GROUP_SIZE] if moved_bin != NO_BIN else 0
        for i in range(length):
            prefixes[i + 1] = total = total + sums[np.uint64(bins[i] * GROUP_SIZE)]
        state.scratch.totals[thread, channel] = total
    return length


@helper
def sort_categories(state: EngineState, thread: int, histogram: Array, feature: int, bins: Array) -> None:
    """Order the bins by gradient / hessian, for the first output in which those differ most."""
    keys, sort_output = state.scratch.maxima[thread, GROUP_SIZE:], to_signed(0)
    if state.layout.output_count > 1:
        max_variance = 0.0
        for output in range(state.layout.output_count):
            max_variance = max(max_variance, compute_means(state, histogram, feature, output, bins, keys))
        while compute_means(state, histogram, feature, sort_output, bins, keys) < max_variance * VARIANCE_TIE_RATIO:
            sort_output += 1
    else:
        compute_means(state, histogram, feature, sort_output, bins, keys)
    sort_indices(keys, bins)


@helper
def compute_means(state: EngineState, histogram: Array, feature: int, output: int, bins: Array, means: Array) -> float:
    """Write each bin's gradient / hessian for one output, and return how much those differ if there are others."""
    hessians = histogram[get_cell(state.groups, state.width, feature, state.output_channels[output, 0]) :]
    gradients = histogram[get_cell(state.groups, state.width, feature, state.output_channels[output, 1]) :]
    mask, shift = state.layout.hessian_mask, state.layout.gradient_shift
    hessian_total = gradient_total = 0
    for bin_index in bins:
        hessian, gradient = hessians[bin_index * GROUP_SIZE] & mask, gradients[bin_index * GROUP_SIZE] >> shift
        means[bin_index] = compute_category_key(float(hessian), float(gradient))
        hessian_total += hessian
        gradient_total += gradient
    overall, total = compute_category_key(float(hessian_total), float(gradient_total)), 0.0
    if state.layout.output_count > 1:
        for bin_index in bins:
            hessian, gradient = hessians[bin_index * GROUP_SIZE] & mask, gradients[bin_index * GROUP_SIZE] >> shift
            total += compute_category_variance(
                float(hessian), float(gradient), overall, state.workspace.scales[PENALTY]
            )
    return total
