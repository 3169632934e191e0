"""The kernel that grows a tree. The calling thread runs the serial steps, and shares the others with the workers."""

from torchboost.kernels.buffers import GRADIENT_TOTAL, HESSIAN_TOTAL
from torchboost.kernels.cpu.runtime import parallel
from torchboost.kernels.cpu.runtime.compiler import helper, kernel, to_signed
from torchboost.kernels.cpu.trees import growth, histograms, rows, search, splits
from torchboost.kernels.cpu.trees.formulas import compute_scales, get_wide_scale
from torchboost.kernels.cpu.trees.state import END_NODE, FIRST_NODE, LEVEL, SUBTRACTS, EngineState
from torchboost.kernels.tree_tables import LEAF_COUNT, ROW_COUNT

# The commands: the methods of `TreeEngine`, and the workers' loop.
GROW_TREE, START_TREE, FIND_SPLITS, SPLIT_NODES, PARTITION_ROWS, SUM_LEAVES, UPDATE_SCORES, RUN_WORKER = range(8)
# The jobs, whose tasks run in parallel.
QUANTIZE, BUILD, SEARCH, REFINE, CHOOSE, PARTITION, SUM, UPDATE = range(1, 9)


@kernel
def run_command(state: EngineState, command: int, thread: int, argument: int) -> None:
    """`argument` is a level, or for RUN_WORKER the last job ID before the worker started."""
    if command == RUN_WORKER:
        job_id = parallel.wait_for_job(state.job_queue, argument)
        while parallel.decode_job_id(job_id)[0] != parallel.STOP_JOB:
            run_tasks(state, thread, job_id)
            job_id = parallel.wait_for_job(state.job_queue, job_id)
    elif command == UPDATE_SCORES:
        update_scores(state)
    elif command == GROW_TREE:
        start_tree(state)
        level, level_starts = to_signed(0), state.workspace.level_starts
        while level < state.config.max_depth and level_starts[level] < level_starts[level + 1]:
            find_splits(state, level)
            growth.split_nodes(state, level)
            partition_rows(state, level)
            level += 1
        sum_leaves(state)
    elif command == START_TREE:
        start_tree(state)
    elif command == FIND_SPLITS:
        find_splits(state, argument)
    elif command == SPLIT_NODES:
        growth.split_nodes(state, argument)
    elif command == PARTITION_ROWS:
        partition_rows(state, argument)
    else:
        sum_leaves(state)


@helper
def start_tree(state: EngineState) -> None:
    workspace, config, totals = state.workspace, state.config, state.buffers.totals
    scales = compute_scales(
        totals[HESSIAN_TOTAL], totals[GRADIENT_TOTAL], config.weight_total, config.penalty,
        state.layout.is_packed, config.is_newton,
    )  # fmt: skip
    for index, scale in enumerate(scales):
        workspace.scales[index] = scale
    run_job(state, to_signed(QUANTIZE), len(state.block_totals))
    growth.create_node(workspace.nodes, state.node_scores, to_signed(0), to_signed(0))
    workspace.nodes[0, ROW_COUNT] = len(workspace.node_of_row)
    workspace.level_starts[0], workspace.level_starts[1] = 0, 1


@helper
def find_splits(state: EngineState, level: int) -> None:
    """A level subtracts while there is a slot for each pair of siblings so far. Deeper levels reuse the slots."""
    start, end, job = state.workspace.level_starts[level], state.workspace.level_starts[level + 1], state.job
    subtracts, group_count = level > 0 and end // 2 < state.slot_count, len(state.groups.sizes)
    job[LEVEL], job[SUBTRACTS] = level, subtracts
    for first_node in range(start, end, state.batch_size):
        node_count = min(state.batch_size, end - first_node)
        job[FIRST_NODE], job[END_NODE] = first_node, first_node + node_count
        run_job(state, to_signed(BUILD), histograms.plan_histograms(state))
        run_job(state, to_signed(SEARCH), (node_count // 2 if subtracts else node_count) * group_count)
        if state.config.exact:
            run_job(state, to_signed(REFINE), node_count * group_count)
        run_job(state, to_signed(CHOOSE), node_count)


@helper
def partition_rows(state: EngineState, level: int) -> None:
    state.job[LEVEL] = level
    run_job(state, to_signed(PARTITION), growth.plan_partition(state, level))
    growth.set_row_starts(state, level)


@helper
def sum_leaves(state: EngineState) -> None:
    run_job(state, to_signed(SUM), len(state.block_totals))
    workspace, quantized = state.workspace, state.scratch.quantized_leaf_sums
    hessian_scale = get_wide_scale(state.buffers.totals[HESSIAN_TOTAL])
    gradient_scale = get_wide_scale(state.buffers.totals[GRADIENT_TOTAL])
    for output in range(quantized.shape[1]):
        for leaf in range(workspace.counters[LEAF_COUNT]):
            hessian = gradient = 0
            for thread in range(state.thread_count):
                sums = quantized[thread, output, leaf]
                hessian += sums[0]
                gradient += sums[1]
                sums[0] = sums[1] = 0
            workspace.leaf_hessians[leaf, output] = hessian / hessian_scale
            workspace.leaf_gradients[leaf, output] = gradient / gradient_scale


@helper
def update_scores(state: EngineState) -> None:
    """The totals are added block by block, so they do not depend on the threads."""
    run_job(state, to_signed(UPDATE), len(state.block_totals))
    for entry in range(len(state.buffers.totals)):
        total = 0.0
        for block in range(len(state.block_totals)):
            total += state.block_totals[block, entry]
        state.buffers.totals[entry] = total


@helper
def run_job(state: EngineState, job: int, task_count: int) -> None:
    run_tasks(state, to_signed(0), parallel.post_job(state.job_queue, job, task_count))
    parallel.wait_for_tasks(state.job_queue, task_count)


@helper
def run_tasks(state: EngineState, thread: int, job_id: int) -> None:
    """Each thread starts with the same part of the tasks every time, for a warm cache, and then takes others'."""
    (job, task_count), finished_count = parallel.decode_job_id(job_id), 0
    for step in range(task_count):
        task = (thread * task_count // state.thread_count + step) % task_count
        if not parallel.claim_task(state.job_queue, job_id, task):
            continue
        if job == QUANTIZE:
            rows.quantize_block(state, thread, task)
        elif job == BUILD:
            histograms.build_histograms(state, thread, task)
        elif job == SEARCH:
            search.search_boundaries(state, thread, task)
        elif job == REFINE:
            search.search_inside_bins(state, thread, task)
        elif job == CHOOSE:
            splits.choose_split(state, thread, task)
        elif job == PARTITION:
            growth.partition_rows(state, thread, task)
        elif job == SUM:
            rows.sum_block(state, thread, task)
        else:
            rows.update_block(state, thread, task)
        finished_count += 1
    parallel.report_finished_tasks(state.job_queue, finished_count)
