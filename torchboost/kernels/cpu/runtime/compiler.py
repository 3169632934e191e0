"""Decorators that compile and cache Numba functions, and the conversion of their arguments.

There are four kinds of compiled function:

- a `kernel` is called from Python;
- a `helper` is called from compiled code only;
- an `inlined` function is a helper that is always inlined;
- a callback (`compile_callback`) is called from compiled code through a function pointer.

None of them can allocate memory, so the caller passes in every output and scratch array.
"""

import zlib
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any, cast

import numba
import numpy as np
from numba.core.caching import FunctionCache
from numba.core.codegen import JITCodeLibrary
from numba.core.compiler import Compiler
from numba.extending import register_jitable
from numpy.typing import NDArray
from torch import Tensor

type Array = NDArray[Any]

# Kernels use unsigned indices, for which Numba omits the negative-index check. This converts one back to int64.
# Applied to a literal argument, it also prevents Numba from compiling the callee again for the literal's type.
to_signed: Callable[[Any], int] = np.int64  # type: ignore[assignment]

# Disabling Numba's runtime (NRT) removes atomic reference counting, on which threads would contend.
COMPILE_OPTIONS = {"_nrt": False, "error_model": "numpy"}

# Numba invalidates a cached kernel only when the kernel's own file changes. Every kernel's name ends with this
# checksum, so that a change to a helper or a formula in another file invalidates it too.
SOURCE_PATHS = sorted([*Path(__file__).parents[1].rglob("*.py"), *Path(__file__).parents[2].glob("*.py")])
SOURCE_CHECKSUM = zlib.crc32(b"".join(path.read_bytes() for path in SOURCE_PATHS))


class LockedFunctionCache(FunctionCache):
    """Numba's disk cache, with a file lock around writes.

    Without the lock, two processes that save different specializations of a kernel can choose the same file name.
    """

    def save_overload(self, signature: Any, compiled: Any) -> None:
        from filelock import FileLock

        with suppress(OSError), FileLock(Path(self.cache_path, ".lock")):  # an uncached kernel still works
            super().save_overload(signature, compiled)


def kernel[F: Callable[..., Any]](function: F) -> F:
    """Compile a function that Python calls. It releases the GIL and is cached on disk."""
    function.__qualname__ += f"_{SOURCE_CHECKSUM:08x}"
    compiled = numba.njit(nogil=True, no_cfunc_wrapper=True, **COMPILE_OPTIONS)(function)
    with suppress(RuntimeError):  # no cache directory is writable
        compiled._cache = LockedFunctionCache(function)
    return cast(F, compiled)


def compile_callback(function: Callable[..., None], signature: Any) -> Any:
    """Compile a C callback, whose `address` kernels pass to `call_address`. It receives arrays as pointers."""
    function.__qualname__ += f"_{SOURCE_CHECKSUM:08x}"
    try:
        return numba.cfunc(signature, cache=True, **COMPILE_OPTIONS)(function)
    except RuntimeError:  # no cache directory is writable
        return numba.cfunc(signature, **COMPILE_OPTIONS)(function)


class LinkOnlyLibrary(JITCodeLibrary):
    """A library of LLVM IR that skips optimization and code generation, which the kernels that link it perform.

    By default Numba does both for each helper together with its callees, so it repeats them at every call depth.
    """

    def _optimize_final_module(self) -> None:
        pass

    def _finalize_specific(self) -> None:
        self._finalized = True
        self._get_module_for_linking()  # caches a copy of the module with the original linkage
        for function in self.get_defined_functions():
            function.linkage = "available_externally"
        super()._finalize_specific()


class HelperCompiler(Compiler):
    """Numba's default pipeline, compiling into a `LinkOnlyLibrary`."""

    def compile_extra(self, function: Any) -> Any:
        self.state.library = LinkOnlyLibrary(self.state.targetctx.codegen(), function.__qualname__)
        return super().compile_extra(function)


HELPER_OPTIONS = COMPILE_OPTIONS | {"no_cfunc_wrapper": True, "pipeline_class": HelperCompiler}


def helper[F: Callable[..., Any]](function: F) -> F:
    """Compile a function that only compiled code calls."""
    return cast(F, register_jitable(**HELPER_OPTIONS)(function))


def inlined[F: Callable[..., Any]](function: F) -> F:
    """Compile a helper that is always inlined, because LLVM does not vectorize a loop that contains a call."""
    return cast(F, register_jitable(forceinline=True, **HELPER_OPTIONS)(function))


def get_entry_point(compiled_kernel: Any, *example_arguments: Any) -> Any:
    """Return the specialization of `compiled_kernel` for the types of `example_arguments`.

    Calling it bypasses Numba's type dispatch, which would take a third of the time of a round on a small dataset.
    """
    return compiled_kernel.compile(tuple(map(numba.typeof, example_arguments)))


def get_numpy_views[T: tuple[Any, ...]](tensors: T) -> Any:
    """Return a copy of the named tuple `tensors` in which each tensor is replaced by a NumPy view of it."""
    return type(tensors)(*(field.numpy() if isinstance(field, Tensor) else field for field in tensors))
