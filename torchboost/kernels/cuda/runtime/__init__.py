"""Support code for the Triton kernels: compilation and launching, array searches, and shared-memory atomics."""
