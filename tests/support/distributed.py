"""Runs a function on several forked processes that form a gloo process group."""

import multiprocessing
import pickle
import traceback
from datetime import timedelta

import torch
from torch import distributed

TIMEOUT = timedelta(seconds=120)


def run_on_ranks(size, directory, function):
    """Return each rank's result of `function(group)`, or None for a rank that died.

    A fork inherits the kernels that this process has already compiled or loaded.
    """
    result_paths = [directory / f"rank {rank}" for rank in range(size)]

    def run_rank(rank):
        torch.set_num_threads(1)
        store = distributed.FileStore(str(directory / "store"), size)
        distributed.init_process_group("gloo", store=store, rank=rank, world_size=size, timeout=TIMEOUT)
        result, error = None, None
        try:
            result = function(distributed.group.WORLD)
        except BaseException:
            error = traceback.format_exc()
        result_paths[rank].write_bytes(pickle.dumps((result, error)))
        distributed.destroy_process_group()

    directory.mkdir(exist_ok=True)
    processes = [multiprocessing.get_context("fork").Process(target=run_rank, args=(rank,)) for rank in range(size)]
    for process in processes:
        process.start()
    for process in processes:
        process.join()
    outcomes = [pickle.loads(path.read_bytes()) if path.exists() else (None, None) for path in result_paths]
    results, errors = zip(*outcomes, strict=True)
    assert not any(errors), "\n".join(filter(None, errors))
    return results
