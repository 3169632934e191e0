"""Limits torch's intra-op threads while the CPU kernels' own thread pool is running."""

import ctypes
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache

import torch
from threadpoolctl import ThreadpoolController


@contextmanager
def limit_torch_threads() -> Iterator[None]:
    """Make the calling thread's torch operations single-threaded. Other threads are not affected.

    Otherwise torch's workers spin for milliseconds after each operation, on the cores that the kernels need.
    """
    torch.get_num_threads()  # the first call in a thread initializes both of the limits below
    set_mkl_limit = load_mkl_limit_setter()
    previous_limit = set_mkl_limit(1)
    try:
        with get_openmp_controller().limit(limits=1):
            yield
    finally:
        set_mkl_limit(previous_limit)


@cache
def get_openmp_controller() -> ThreadpoolController:
    return ThreadpoolController().select(user_api="openmp")


@cache
def load_mkl_limit_setter() -> Callable[[int], int]:
    """Return a function that sets the calling thread's MKL thread limit and returns the previous one.

    Builds of torch with MKL use it for `exp`, `log` and `@`. In other builds the function does nothing.
    """
    return getattr(ctypes.CDLL(torch._C.__file__), "MKL_Set_Num_Threads_Local", lambda count: count)
