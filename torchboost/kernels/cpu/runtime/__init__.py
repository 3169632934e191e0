"""Support code for the Numba kernels: compilation, parallelism, array utilities, scalar math and LLVM intrinsics."""
