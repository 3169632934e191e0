"""The kernel that runs boosting rounds. The calling thread runs the serial steps, and shares the others with workers.

A round is recorded as a *command buffer*, which the kernel replays without returning to Python, as a GPU replays a
graph. The buffer is an int64 table with one row per command. Commands refer to their float64 scalars by address.
"""

from typing import NamedTuple

from torchboost.kernels.cpu.runtime import parallel
from torchboost.kernels.cpu.runtime.arrays import find_max
from torchboost.kernels.cpu.runtime.compiler import Array, helper, kernel, to_signed
from torchboost.kernels.cpu.runtime.intrinsics import call_address, load_float64
from torchboost.kernels.cpu.stumps import formulas, histograms, search
from torchboost.kernels.cpu.stumps.formulas import call_with_criterion
from torchboost.kernels.cpu.stumps.histograms import StumpFeatureGroups, sum_integers
from torchboost.kernels.cpu.stumps.weights import RowBlocks, update_block, update_offsets, write_row_mask
from torchboost.kernels.sorted_index import ASCENDING, SortedIndex
from torchboost.kernels.stump_tables import SPLIT_SCALAR_COUNT, ScreeningState, StumpWeights, WeightUpdate

# The opcodes. Any other opcode is the address of a compiled formula.
FIND_SPLIT, UPDATE_WEIGHTS, WRITE_RECORD = range(3)
# The columns of a command buffer. The addresses of a command's inputs start at FIRST_INPUT.
OPCODE, OUTPUT_ADDRESS, INPUT_COUNT, FIRST_INPUT = range(4)
# The job types, whose tasks are blocks of rows, groups of features, and ranges of scans.
REWEIGHT_JOB, HISTOGRAM_JOB, SEARCH_JOB = range(1, 4)


class StumpEngineState(NamedTuple):
    """All the arrays that a round reads or writes."""

    criterion_tag: tuple[int]  # see `formulas`
    sorted_index: SortedIndex[Array]
    groups: StumpFeatureGroups
    weights: StumpWeights[Array]
    update: WeightUpdate[Array]
    screening: ScreeningState[Array]
    blocks: RowBlocks
    smaller_side: Array  # (3,) int64: the split's scan, and the start and end positions of its smaller side
    scan_order: Array  # (rows,) int32: that scan's entries, unless it is ascending. Empty if all scans are
    # (threads, rows) uint8: 1 on the smaller side. Writing a copy per thread is faster than sharing one between cores.
    smaller_side_masks: Array
    group_max_scores: Array  # (groups,) float64: the best score at a bin boundary
    scratch: Array  # (threads, 2, SEARCH_BLOCK_ROWS) int64
    inputs: Array  # (MAX_SCALARS,) float64: the values of the current command's inputs
    split: Array  # float64: the output of FIND_SPLIT, a flattened `StumpSplit`
    update_results: Array  # (2,) float64: the output of UPDATE_WEIGHTS
    job_queue: Array
    task_counts: Array  # (4,) int64: by job type
    thread_count: int


@kernel
def run_commands(state: StumpEngineState, commands: Array, records: Array, thread: int, last_job_id: int) -> int:
    """Replay `commands` once per row of `records`, or until a record's status is nonzero. Return the number of replays.

    Any `thread` other than 0 runs the worker loop instead. A separate kernel for that would take seconds to compile.
    """
    if thread:
        run_worker(state, thread, last_job_id)
        return 0
    inputs = state.inputs
    for round_index in range(len(records)):
        for command in range(len(commands)):
            opcode = commands[command, OPCODE]
            for k in range(commands[command, INPUT_COUNT]):
                inputs[k] = load_float64(commands[command, FIRST_INPUT + k])
            if opcode == FIND_SPLIT:
                find_best_split(state)
            elif opcode == UPDATE_WEIGHTS:
                update_weights(state, int(inputs[0]), int(inputs[1]), inputs[2], inputs[3], inputs[4])
            elif opcode == WRITE_RECORD:
                for k in range(records.shape[1]):
                    records[round_index, k] = inputs[k]
                if inputs[0]:
                    return round_index + 1
            else:
                call_address(opcode, (inputs, commands[command, OUTPUT_ADDRESS]))
    return len(records)


@helper
def find_best_split(state: StumpEngineState) -> None:
    """Write `state.split`. The bins have already been screened by the last weight update."""
    run_job(state, SEARCH_JOB)
    split = state.split
    arguments = (
        state.sorted_index, state.weights, state.screening, state.groups.used_bin_counts, state.scan_order,
        split[SPLIT_SCALAR_COUNT:],
    )  # fmt: skip
    scan, position, log_fractions = call_with_criterion(state.criterion_tag, search.choose_split, arguments)
    split[0], split[1] = scan, position
    split[2], split[3], split[4], split[5] = log_fractions


@helper
def update_weights(state: StumpEngineState, scan: int, position: int, left: float, right: float, log_z: float) -> None:
    """Apply a stump to the weights, update and screen the histograms, and write `state.update_results`."""
    row_count = len(state.update.rows)
    if formulas.is_left_smaller(position, row_count):
        start, end = 0, position
        small_step, large_step = left, right
    else:
        start, end = position, row_count
        small_step, large_step = right, left
    state.smaller_side[0], state.smaller_side[1], state.smaller_side[2] = scan, start, end
    update_offsets(state.weights, state.update, small_step, large_step, log_z)
    for job_type in REWEIGHT_JOB, HISTOGRAM_JOB:
        run_job(state, job_type)
    if start == end:  # only then has the caller's mask been used
        for row in range(row_count):
            state.update.smaller_side_mask[row] = 0
    error = 0.0
    for block in range(len(state.blocks.errors)):
        error += state.blocks.errors[block]
    state.update_results[0], state.update_results[1] = error, state.weights.log_total[0]


@helper
def run_job(state: StumpEngineState, job_type: int) -> None:
    """Post a job, run its tasks together with the workers, and wait until all are finished."""
    run_tasks(state, to_signed(0), parallel.post_job(state.job_queue, job_type, state.task_counts[job_type]))
    parallel.wait_for_tasks(state.job_queue, state.task_counts[job_type])


@helper
def run_worker(state: StumpEngineState, thread: int, job_id: int) -> None:
    """Run tasks of each job after `job_id`, until STOP_JOB is posted."""
    while True:
        job_id = parallel.wait_for_job(state.job_queue, job_id)
        if parallel.decode_job_id(job_id)[0] == parallel.STOP_JOB:
            return
        run_tasks(state, thread, job_id)


@helper
def run_tasks(state: StumpEngineState, thread: int, job_id: int) -> None:
    """Claim and run tasks of a job. A thread starts with the same tasks in every round, which keeps its cache warm."""
    job_type, task_count = parallel.decode_job_id(job_id)
    index, blocks = state.sorted_index, state.blocks
    scan_count = len(index.scan_directions)
    finished_count = 0
    for step in range(task_count):
        task = (thread * task_count // state.thread_count + step) % task_count
        if not parallel.claim_task(state.job_queue, job_id, task):
            continue
        if job_type == REWEIGHT_JOB:
            if not finished_count:  # the thread's first task builds its mask
                scan, start, end = state.smaller_side
                is_ascending = index.scan_directions[scan] == ASCENDING
                order = index.order[index.scan_features[scan]] if is_ascending else state.scan_order
                write_row_mask(order[start:end], state.update.smaller_side_mask, state.smaller_side_masks[thread])
            mask = state.smaller_side_masks[thread]
            blocks.changed_counts[task], blocks.errors[task] = update_block(
                state.weights, state.update, mask, blocks.starts[task], blocks.starts[task + 1]
            )
        elif job_type == HISTOGRAM_JOB:
            update_group(state, thread, task)
        else:
            best_boundary_score = find_max(state.group_max_scores)
            for scan in range(task * scan_count // task_count, (task + 1) * scan_count // task_count):
                used_bin_count = state.groups.used_bin_counts[index.scan_features[scan]]
                arguments = (
                    index, state.weights, state.screening, scan, used_bin_count, best_boundary_score,
                    state.scratch[thread],
                )  # fmt: skip
                call_with_criterion(state.criterion_tag, search.search_inside_bins, arguments)
        finished_count += 1
    parallel.report_finished_tasks(state.job_queue, finished_count)


@helper
def update_group(state: StumpEngineState, thread: int, group: int) -> None:
    """Update the histograms of a group of features, and screen them while they are in the cache."""
    index, weights, screening, groups = state.sorted_index, state.weights, state.screening, state.groups
    first_feature = group * groups.width
    end_feature = min(first_feature + groups.width, len(groups.used_bin_counts))
    total0 = update_class_histograms(state, group, end_feature, to_signed(0))
    total1 = update_class_histograms(state, group, end_feature, to_signed(1))
    scales, log_total = formulas.compute_weight_scales(total0, total1, weights.offsets[0], weights.offsets[1])
    if group == 0:  # every group computes the same values
        weights.scales[0], weights.scales[1], weights.scales[2], weights.scales[3] = scales
        weights.log_total[0] = log_total

    first_scan, end_scan = index.first_scan[first_feature], index.first_scan[end_feature]
    for scan in range(first_scan, end_scan):
        feature = index.scan_features[scan]
        bin_count = groups.used_bin_counts[feature]
        bin_sums = screening.histograms[0, feature, :bin_count], screening.histograms[1, feature, :bin_count]
        if index.scan_directions[scan] != ASCENDING:
            bin_sums = search.reorder_bin_sums(index, screening, scan, bin_sums, state.scratch[thread])
        arguments = screening, scan, bin_sums, scales, state.update.drift_factors
        call_with_criterion(state.criterion_tag, search.screen_bins, arguments)
    state.group_max_scores[group] = find_max(screening.scan_max_scores[first_scan:end_scan])


@helper
def update_class_histograms(state: StumpEngineState, group: int, end_feature: int, class_index: int) -> int:
    """Add one class's weight changes to the histograms of a group, and return the class's new quantized total."""
    groups, blocks = state.groups, state.blocks
    first_feature = group * groups.width
    is_sparse = len(groups.row_starts) > 0
    sums = state.screening.histograms[class_index, first_feature:]
    total = sum_integers(sums[0, : groups.used_bin_counts[first_feature]])
    for block in range(len(blocks.changed_counts)):
        start = blocks.starts[block]
        if (start >= state.weights.negative_count) == class_index:
            changed = slice(start, start + blocks.changed_counts[block])
            rows, deltas = state.update.rows[changed], state.update.deltas[changed]
            total += sum_integers(deltas)
            if is_sparse:
                histograms.accumulate_sparse(sums, groups.row_starts[group, start:], groups.bin_offsets, rows, deltas)
            else:
                histograms.accumulate_dense(sums, state.sorted_index.codes[group, start:], rows, deltas)
    if is_sparse:
        for feature in range(first_feature, end_feature):
            feature_sums = sums[feature - first_feature, : groups.used_bin_counts[feature]]
            feature_sums[groups.most_frequent_bins[feature]] += total - sum_integers(feature_sums)
    return total
