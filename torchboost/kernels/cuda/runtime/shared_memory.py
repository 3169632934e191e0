"""Inline PTX for int64 histograms in shared memory, which the stump and tree kernels both use.

Triton 3.6 exposes shared-memory atomics only through inline PTX, and only the 32-bit ones are native. Each int64 sum is
therefore kept as a low and a high 32-bit word. Triton's interpreter cannot run PTX, so each kernel that uses it has a
fallback with atomics on global memory.
"""

import torch
import triton.language as tl

BINS = tl.constexpr(256)
GROUP_SIZE = tl.constexpr(16)  # features whose histograms fit a program's shared memory: 16 x 256 x 8 bytes
GROUP_WORDS = tl.constexpr(GROUP_SIZE.value // 4)  # a thread loads four bin codes of a row as one int32

# Declares the shared array, and returns its address.
DECLARE_SHARED = tl.constexpr("{.shared .align 128 .b8 cells[32768]; mov.u32 $0, cells;}")
# Zeroes the eight bytes at address $1.
CLEAR_SHARED = tl.constexpr("st.shared.u64 [$1], 0; mov.u32 $0, 0;")
# Atomically adds the int64 $3 to the sum whose low word is at address $1 and whose high word is at address $2.
ADD_WITH_CARRY = tl.constexpr(
    "{.reg .b32 lo, hi; mov.b64 {lo, hi}, $3; atom.shared.add.u32 $0, [$1], lo;"
    " add.cc.u32 $0, $0, lo; addc.u32 hi, hi, 0; red.shared.add.u32 [$2], hi;}"
)
# Returns the sum whose low word is at address $1 and whose high word is at address $2.
READ_SPLIT_SUM = tl.constexpr(
    "{.reg .b32 lo, hi; ld.shared.u32 lo, [$1]; ld.shared.u32 hi, [$2]; mov.b64 $0, {lo, hi};}"
)


def supports_shared_atomics(device: torch.device) -> bool:
    """Return whether `device` can run the inline PTX, which requires an NVIDIA GPU."""
    return device.type == "cuda" and bool(torch.version.cuda)


def check_histogram_totals(is_consistent: bool) -> None:
    """Raise an error unless `is_consistent`. A lost or repeated atomic addition would silently corrupt the model."""
    if not is_consistent:
        raise RuntimeError(
            "The histogram totals computed on the GPU differ from the sums over the rows. Please report this as a bug,"
            " and train on the CPU until it is fixed."
        )
