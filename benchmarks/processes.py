"""A fit on 1 to 4 processes over gloo: each rank's peak memory, its own rows included, and the time. It needs Linux."""

import argparse
import multiprocessing
import tempfile

import torch
from torch import distributed

from benchmarks import memory, timing
from torchboost import AdaBoost, GradientBoosting

MODELS = {
    "200 stumps": lambda: AdaBoost(200),
    "20 trees of depth 6": lambda: GradientBoosting(20, depth=6, max_leaves=None, feature_share=1),
}


def measure_rank(
    rank: int, world_size: int, store: str, name: str, row_count: int, feature_count: int
) -> tuple[int, float]:
    torch.set_num_threads(1)
    distributed.init_process_group(
        "gloo", store=distributed.FileStore(store, world_size), rank=rank, world_size=world_size
    )
    group = distributed.group.WORLD if world_size > 1 else None

    def generate_shard(count: int) -> tuple[torch.Tensor, torch.Tensor]:
        x = torch.randn(count, feature_count, generator=torch.Generator().manual_seed(rank))
        return x, x[:, :: -(-feature_count // 8)].sin().sum(1) > 0

    MODELS[name]().fit(*generate_shard(1000), group=group)  # loads the kernels
    before = memory.reset_peak()
    x, y = generate_shard(row_count // world_size)
    distributed.barrier()
    seconds = timing.measure_seconds(lambda: MODELS[name]().fit(x, y, group=group))
    distributed.destroy_process_group()
    return memory.read_memory_status("VmHWM") - before, seconds


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("table", nargs="?", default="1000000x100", help="ROWSxFEATURES")
    row_count, feature_count = map(int, parser.parse_args().table.split("x"))
    timing.print_header("Ranks", *(f"{name}: {unit}" for name in MODELS for unit in ("MB a rank", "seconds")))
    for world_size in range(1, 5):
        cells = []
        for name in MODELS:
            with (
                tempfile.TemporaryDirectory() as directory,
                multiprocessing.get_context("spawn").Pool(world_size) as pool,
            ):
                jobs = [
                    (rank, world_size, f"{directory}/store", name, row_count, feature_count)
                    for rank in range(world_size)
                ]
                peaks, times = zip(*pool.starmap(measure_rank, jobs, chunksize=1), strict=True)
            cells += [f"{max(peaks) / 1e6:,.0f}", f"{max(times):.1f}"]
        timing.print_row([world_size, *cells])


if __name__ == "__main__":
    main()
