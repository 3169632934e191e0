"""Selects a run's device, and joins the process group if `torchrun` started the process."""

import os

import torch
from torch import distributed

from torchboost import kernels
from torchboost.distributed import SINGLE_PROCESS, Communicator, GroupCommunicator

DEVICE_NAMES = "auto", "cpu", "cuda"


def select_device(name: str) -> torch.device:
    """Returns the device for the `device` setting. "auto" is CUDA if there is a GPU and Triton is installed."""
    if name not in DEVICE_NAMES:
        raise ValueError(f"device is {name!r}; choose from {', '.join(DEVICE_NAMES)}.")
    if name == "cuda" and not torch.cuda.is_available():
        raise ValueError("device=cuda, but torch finds no GPU; use device=cpu, or install a CUDA build of torch.")
    if name == "auto":
        name = "cuda" if torch.cuda.is_available() and kernels.check_triton() else "cpu"
    return torch.device(name)


def get_world_size() -> int:
    """Returns the number of processes. A scheduler may set WORLD_SIZE alone, which does not make a process group."""
    if {"WORLD_SIZE", "RANK", "MASTER_ADDR"} <= os.environ.keys():
        return int(os.environ["WORLD_SIZE"])
    return 1


def is_main_process() -> bool:
    """Returns whether this process is rank 0, the only one that prints and writes files."""
    return get_world_size() == 1 or os.environ["RANK"] == "0"


def join_process_group(device: torch.device) -> tuple[Communicator, torch.device]:
    """Returns the communicator, and the device of the local rank. All jobs of a sweep use the same process group."""
    if get_world_size() == 1:
        return SINGLE_PROCESS, device
    if device.type == "cuda":
        local_rank = int(os.environ.get("LOCAL_RANK", 0))
        gpu_count = torch.cuda.device_count()
        if local_rank >= gpu_count:
            raise ValueError(
                f"This machine has more processes than GPUs; pass --nproc-per-node={gpu_count}, or device=cpu."
            )
        device = torch.device("cuda", local_rank)
        torch.cuda.set_device(device)
    if not distributed.is_initialized():
        # gloo is used on GPUs too: after losing a rank, NCCL would abort rank 0 before its final checkpoint.
        distributed.init_process_group("gloo")
    return GroupCommunicator(distributed.group.WORLD, device), device


def leave_process_group() -> None:
    if distributed.is_available() and distributed.is_initialized():
        distributed.destroy_process_group()
