"""Collective communication between the processes of a fit.

A single process uses the same calls through `SINGLE_PROCESS`, which returns its inputs without communicating. With
several processes, every rank must make the same calls in the same order.
"""

import reprlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor, distributed

# Multiplying eight bytes that are each 0 or 1 by this collects them in the top byte of the product, the first lowest.
PACK_MULTIPLIER = 0x0102040810204080
# Multiplying seven bits by this puts bit k at the bottom of byte k.
UNPACK_MULTIPLIER = 0x0002040810204081
LOW_BIT_OF_EACH_BYTE = 0x0101010101010101


class LostRankError(RuntimeError):
    """Another process of the fit has exited or does not respond."""


class Communicator:
    """The collective operations of a fit, implemented for a single process."""

    rank = 0
    size = 1
    group: Any = None

    def get_shard(self, row_count: int, rank: int | None = None) -> slice:
        """Return the rows that `rank`, by default this one, gets when `row_count` rows are divided evenly."""
        rank = self.rank if rank is None else rank
        return slice(rank * row_count // self.size, (rank + 1) * row_count // self.size)

    def all_gather_object[T](self, value: T) -> list[T]:
        """Return every rank's Python value, in rank order."""
        return [value]

    def all_gather(self, tensor: Tensor) -> Tensor:
        """Return every rank's tensor, stacked to (ranks, *tensor.shape) on the device of `tensor`."""
        return tensor[None]

    def all_gather_rows(self, shard: Tensor) -> Tensor:
        """Concatenate every rank's rows. The ranks may have different numbers of rows."""
        return shard

    @contextmanager
    def propagate_errors(self, *error_types: type[Exception]) -> Iterator[None]:
        """Raise on every rank if the block raises one of `error_types`, by default ValueError, on any rank.

        The block must not communicate. With several ranks, the error is raised as the first of `error_types`.
        """
        yield

    def require_same(self, values: dict[str, Any]) -> None:
        """Raise ValueError on every rank unless all ranks pass equal values. The keys describe them in the message."""
        all_values = self.all_gather_object(values)
        for rank, rank_values in enumerate(all_values):
            for name, expected in all_values[0].items():
                actual = rank_values.get(name)
                if actual != expected:
                    raise ValueError(
                        f"Ranks 0 and {rank} differ in {name}: {reprlib.repr(expected)} and {reprlib.repr(actual)};"
                        " make them the same."
                    )


SINGLE_PROCESS = Communicator()


class GroupCommunicator(Communicator):
    """The collective operations on a `torch.distributed` process group. Tensors are sent from `self.device`."""

    def __init__(self, group: Any, device: torch.device) -> None:
        if not isinstance(group, distributed.ProcessGroup):
            raise ValueError(
                f"group is {group!r}; call torch.distributed.init_process_group first, and pass a group that this"
                " process is in, such as torch.distributed.group.WORLD."
            )
        self.group = group
        self.rank = group.rank()
        self.size = group.size()
        backends = str(distributed.get_backend_config(group))
        # NCCL is used only if the group has no CPU backend: it aborts the process on a lost rank, where gloo raises.
        if "nccl" in backends and "cpu:" not in backends:
            self.device = device if device.type == "cuda" else torch.device("cuda")
        else:
            self.device = torch.device("cpu")

    def all_gather_object[T](self, value: T) -> list[T]:
        values: list[Any] = [None] * self.size
        with torch.cuda.device(self.device if self.device.type == "cuda" else -1):  # NCCL uses the current device
            self._run_collective(distributed.all_gather_object, values, value)
        return values

    def all_gather(self, tensor: Tensor) -> Tensor:
        sent = to_bytes(tensor).to(self.device)
        received = sent.new_empty(self.size, len(sent))
        self._run_collective(distributed.all_gather, list(received), sent)
        return received.flatten().view(tensor.dtype).view(self.size, *tensor.shape).to(tensor.device)

    def all_gather_rows(self, shard: Tensor) -> Tensor:
        row_counts = self.all_gather(torch.tensor([len(shard)], device="cpu"))[:, 0].tolist()
        padded = shard.new_zeros(max(row_counts), *shard.shape[1:])
        padded[: len(shard)] = shard
        return torch.cat([rows[:count] for rows, count in zip(self.all_gather(padded), row_counts, strict=True)])

    @contextmanager
    def propagate_errors(self, *error_types: type[Exception]) -> Iterator[None]:
        error_types = error_types or (ValueError,)
        local_error = None
        try:
            yield
        except error_types as error:
            local_error = error
        messages = self.all_gather_object(None if local_error is None else str(local_error))
        for rank, message in enumerate(messages):
            if message is not None:
                raise error_types[0](f"On rank {rank}: {message}") from local_error

    def all_reduce_any(self, flags: Tensor) -> Tensor:
        """Return the logical or of the ranks' bool vectors, sent as bits. No flag may be set on two ranks."""
        bits = pack_bits(flags).to(self.device)
        self._run_collective(distributed.all_reduce, bits)  # a sum, since NCCL has no bitwise or
        return unpack_bits(bits.to(flags.device), len(flags))

    def all_to_all(self, parts: list[Tensor], shapes: list[tuple[int, int]]) -> list[Tensor]:
        """Send `parts[k]` to rank k, and return the matrix of shape `shapes[k]` that rank k sent to this rank."""
        dtype = parts[0].dtype
        sent = [to_bytes(part) for part in parts]
        sent_sizes = [len(part) for part in sent]
        received_sizes = [row_count * column_count * dtype.itemsize for row_count, column_count in shapes]
        received = torch.empty(sum(received_sizes), dtype=torch.uint8, device=self.device)
        self._run_collective(
            distributed.all_to_all_single, received, torch.cat(sent).to(self.device), received_sizes, sent_sizes
        )
        received_parts = received.split(received_sizes)
        return [part.view(dtype).view(shape) for part, shape in zip(received_parts, shapes, strict=True)]

    def _run_collective(self, collective: Callable[..., object], *arguments: Any) -> None:
        try:
            collective(*arguments, group=self.group)
        except torch.OutOfMemoryError:
            raise
        except RuntimeError as error:  # gloo has no more specific exception type
            cause = " ".join(str(error).split())  # NCCL gives the cause on the last line, and gloo on the first
            raise LostRankError(
                f"Rank {self.rank} cannot reach the other ranks; see their output for the reason. ({cause})"
            ) from error


def to_bytes(tensor: Tensor) -> Tensor:
    """Copy `tensor` to a flat uint8 tensor, which every communication backend can send."""
    return tensor.new_empty(tensor.numel()).copy_(tensor.reshape(-1)).view(torch.uint8)


def pack_bits(flags: Tensor) -> Tensor:
    """Pack a bool vector into uint8, eight flags to a byte."""
    words = torch.nn.functional.pad(flags, (0, 8 - len(flags) % 8)).view(torch.int64)
    return ((words * PACK_MULTIPLIER) >> 56).to(torch.uint8)


def unpack_bits(bits: Tensor, count: int) -> Tensor:
    """Return the first `count` flags that `pack_bits` packed."""
    words = bits.long()
    low_flags = ((words & 127) * UNPACK_MULTIPLIER) & LOW_BIT_OF_EACH_BYTE
    top_flags = (words >> 7) << 56  # in the product, the top bit would carry into its neighbor
    return (low_flags | top_flags).view(torch.bool)[:count]
