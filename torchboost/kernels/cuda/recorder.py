"""Replays a round of a tree fit as a graph, and keeps its results on the device until the host reads them."""

import torch
import triton
import triton.language as tl
from torch import Tensor

from torchboost.kernels.backend import HostArray, RoundFunction
from torchboost.kernels.cuda.runtime import launch
from torchboost.kernels.cuda.runtime.launch import kernel
from torchboost.kernels.cuda.trees.common import ROUND

MAX_ROUNDS_PER_READ = 128  # a fit that has ended takes steps of zero until the host next reads the log
MAX_LOG_BYTES = 2**26
COPY_BLOCK = 1024


class RoundRecorder:
    def __init__(self, counters: Tensor) -> None:
        self.counters = counters  # of the `TreeWorkspace`
        self.results: tuple[Tensor, ...] = ()

    def run(self, run_round: RoundFunction, first_round: int, max_count: int) -> list[HostArray]:
        """Run up to `max_count` rounds, and return each of their results with a leading dimension of rounds."""
        finished_count = 0
        if not self.results:
            self._run_and_log(run_round)  # compiles and loads the kernels, which must precede the capture
            self.replay = launch.capture_graph(lambda: self._run_and_log(run_round), self.counters.device)
            finished_count = 1
        count = min(max_count, len(self.log))
        for _ in range(finished_count, count):
            self.replay()
        entries = self.log.roll(-first_round, 0)[:count].cpu().split([result.numel() for result in self.results], 1)
        pairs = zip(entries, self.results, strict=True)
        return [entry.view(result.dtype).view(count, *result.shape).numpy() for entry, result in pairs]

    def _run_and_log(self, run_round: RoundFunction) -> None:
        results = run_round()
        sizes = tuple(result.numel() for result in results)
        if not self.results:
            length = max(1, min(MAX_ROUNDS_PER_READ, MAX_LOG_BYTES // (8 * sum(sizes))))
            self.results, self.log = results, self.counters.new_empty(length, sum(sizes))
        arguments = {
            "sources": tuple(result.view(torch.int64) for result in results),
            "sizes": sizes,
            "counters": self.counters,
            "log": self.log,
            "log_length": len(self.log),
            "entry_size": sum(sizes),
            "BLOCK": COPY_BLOCK,
        }
        launch.launch(append_entry, (triton.cdiv(max(sizes), COPY_BLOCK),), arguments, 4, self.counters.device)


@kernel
def append_entry(
    sources: tl.tuple, sizes: tl.tuple, counters: tl.tensor, log: tl.tensor, log_length: int, entry_size: int,
    BLOCK: tl.constexpr,
) -> None:  # fmt: skip
    """The log is a ring, indexed by the number of the round that has just finished."""
    destination = log + (tl.load(counters + ROUND) - 1) % log_length * entry_size
    index = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    for source in tl.static_range(len(sources)):
        size = sizes[source]
        tl.store(destination + index, tl.load(sources[source] + index, index < size), index < size)
        destination += size
