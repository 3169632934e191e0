"""Multithreading for the kernels, limited to `torch.get_num_threads()` threads. There are two mechanisms.

**Parallel loops** (`parallel_for_static`, `parallel_for_dynamic`) are called from Python, for coarse-grained work.

**The job queue** is used inside kernels, for tasks of a few microseconds, which is less than it takes to wake a thread.
The main thread posts a job, which is a job type and a number of tasks, and starts running its tasks. Workers poll the
queue and claim tasks too. The main thread waits only for tasks that have been claimed, never for a worker to arrive, so
on oversubscribed cores it runs more of the tasks itself.

The queue holds one job at a time. It is an int64 array, with the following slots on separate cache lines:

- the current job ID, which packs a sequence number, the task count and the job type into one increasing integer, so a
  late worker cannot combine the fields of two jobs;
- the number of finished tasks;
- for each task, the ID of the last job for which it was claimed.
"""

from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import numpy as np
import torch

from torchboost.kernels.cpu.runtime.compiler import Array, helper
from torchboost.kernels.cpu.runtime.intrinsics import atomic_add, atomic_load, atomic_max, yield_processor

SLOT_STRIDE = 16  # int64 elements
JOB_ID_SLOT = 0
FINISHED_COUNT_SLOT = SLOT_STRIDE
FIRST_CLAIM_SLOT = 2 * SLOT_STRIDE

MAX_JOB_TYPES = 16
MAX_TASKS = 2**26  # exceeds the task count of a tree level on the widest supported dataset
STOP_JOB = 0  # the job type that makes the workers return

# The number of polls after which a waiting thread yields its core. A worker that yields between tasks is rarely
# preempted during one. The main thread is on the critical path, so it rarely yields.
WORKER_SPIN_COUNT = 200
MAIN_SPIN_COUNT = 2_000_000


def choose_thread_count(work_size: int, min_work_per_thread: int) -> int:
    """Return the largest thread count, up to torch's, that gives each thread at least `min_work_per_thread`."""
    if work_size < min_work_per_thread:
        return 1
    return min(torch.get_num_threads(), work_size // min_work_per_thread)


def parallel_for_static[R](function: Callable[[slice], R], count: int, thread_count: int) -> list[R]:
    """Call `function` on equal chunks of `range(count)`, one per thread, and return the results in order."""
    thread_count = min(thread_count, count)
    if thread_count <= 1:
        return [function(slice(0, count))]
    chunks = [slice(k * count // thread_count, (k + 1) * count // thread_count) for k in range(thread_count)]
    # With one pool per call, no thread remains that a forked child process would wait for.
    with ThreadPoolExecutor(thread_count - 1) as pool:
        worker_results = pool.map(function, chunks[1:])
        return [function(chunks[0]), *worker_results]


def parallel_for_dynamic(function: Callable[[slice], None], count: int, chunk_size: int, thread_count: int) -> None:
    """Call `function` on chunks of `range(count)`. Each thread takes the next chunk when it has finished one."""
    if thread_count == 1:
        function(slice(0, count))
        return
    chunks = iter([slice(start, min(count, start + chunk_size)) for start in range(0, count, chunk_size)])

    def consume_chunks(_: slice) -> None:
        for chunk in chunks:
            function(chunk)

    parallel_for_static(consume_chunks, thread_count, thread_count)


def create_job_queue(max_task_count: int) -> Array:
    return np.zeros(FIRST_CLAIM_SLOT + max_task_count * SLOT_STRIDE, np.int64)


@contextmanager
def run_workers(
    pool: ThreadPoolExecutor, job_queue: Array, workers: Sequence[Callable[[int], object]]
) -> Iterator[None]:
    """Run `workers` in `pool` until the context exits. Each is called with the ID of the last job posted so far."""
    last_job_id = int(job_queue[JOB_ID_SLOT])
    try:
        futures = [pool.submit(worker, last_job_id) for worker in workers]
        yield
    finally:
        job_queue[JOB_ID_SLOT] = get_next_job_id(job_queue[JOB_ID_SLOT], STOP_JOB, 0)
    for future in futures:
        future.result()


@helper
def post_job(job_queue: Array, job_type: int, task_count: int) -> int:
    """Publish a job to the workers, and return its ID."""
    job_queue[FINISHED_COUNT_SLOT] = 0
    job_id = get_next_job_id(job_queue[JOB_ID_SLOT], job_type, task_count)
    atomic_max(job_queue, JOB_ID_SLOT, job_id)
    return job_id


@helper
def get_next_job_id(last_job_id: int, job_type: int, task_count: int) -> int:
    sequence_number = last_job_id // (MAX_JOB_TYPES * MAX_TASKS) + 1
    return (sequence_number * MAX_TASKS + task_count) * MAX_JOB_TYPES + job_type


@helper
def decode_job_id(job_id: int) -> tuple[int, int]:
    """Return the job type and the task count."""
    return job_id % MAX_JOB_TYPES, job_id // MAX_JOB_TYPES % MAX_TASKS


@helper
def claim_task(job_queue: Array, job_id: int, task: int) -> bool:
    """Return whether this thread is the first to claim `task`. It is always false for an outdated `job_id`."""
    slot = FIRST_CLAIM_SLOT + task * SLOT_STRIDE
    return atomic_load(job_queue, slot) < job_id and atomic_max(job_queue, slot, job_id) < job_id


@helper
def report_finished_tasks(job_queue: Array, task_count: int) -> None:
    if task_count:
        atomic_add(job_queue, FINISHED_COUNT_SLOT, task_count)


@helper
def wait_for_job(job_queue: Array, last_job_id: int) -> int:
    """Wait until a job newer than `last_job_id` is posted, and return its ID."""
    return wait_until_at_least(job_queue, JOB_ID_SLOT, last_job_id + 1, WORKER_SPIN_COUNT)


@helper
def wait_for_tasks(job_queue: Array, task_count: int) -> None:
    wait_until_at_least(job_queue, FINISHED_COUNT_SLOT, task_count, MAIN_SPIN_COUNT)


@helper
def wait_until_at_least(job_queue: Array, slot: int, min_value: int, spin_count: int) -> int:
    while True:
        for _ in range(spin_count):
            value = atomic_load(job_queue, slot)
            if value >= min_value:
                return value
        yield_processor()
