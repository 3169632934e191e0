"""Compiles the Triton stump kernels for an H100 with the arguments of real fits. It needs no GPU, and runs no kernel.

It prints a JSON list that describes each compiled kernel. It is a script because the other tests enable Triton's
interpreter, which cannot be disabled after Triton has been imported.
"""

import json
import re
import subprocess
import tempfile
from types import SimpleNamespace

import numpy as np
import torch
import triton
from triton.backends.compiler import GPUTarget

from tests.support.backends import build_test_index, create_boosting_loop
from tests.support.tables import make_many_categories
from torchboost import AdaBoost, kernels
from torchboost.kernels import criteria, cuda, reference
from torchboost.kernels.cuda import sorted_index
from torchboost.kernels.cuda.runtime import launch
from torchboost.kernels.cuda.stumps import histograms
from torchboost.learners.rows import WeightedRows
from torchboost.learners.stump_grower import create_stump_weights

compiled_kernels = {}  # descriptions by hash


def compile_only(kernel, grid, arguments, warp_count, device):
    """Replace `launch.launch`: compile the kernel and describe it, without running it."""
    values = [arguments[name] for name in kernel.arg_names]
    binary = kernel.warmup(*values, grid=grid, **launch.get_options(arguments, warp_count))
    if binary.hash in compiled_kernels:
        return
    ptx = binary.asm["ptx"]
    compiled_kernels[binary.hash] = {
        "name": binary.name,
        "cubin_bytes": len(binary.asm["cubin"]),
        **get_resource_usage(binary.asm["cubin"]),
        "shared_arrays": ptx.count("cells[32768]"),
        "shared_additions": ptx.count("atom.shared.add.u32") * 32 * warp_count,
        "shared_atomics": ptx.count(".shared.add.u32") * 32 * warp_count,
        "float32_arithmetic": re.findall(r"(?:math\.\w+|arith\.(?:add|sub|mul|div)f) .*f32", binary.asm["ttir"]),
    }


def get_resource_usage(cubin):
    """Return the registers and the stack size per thread. Spilled registers count as stack."""
    with tempfile.NamedTemporaryFile() as file:
        file.write(cubin)
        file.flush()
        report = subprocess.check_output([triton.knobs.nvidia.cuobjdump.path, "-res-usage", file.name], text=True)
    registers, stack = re.search(r"REG:(\d+) STACK:(\d+)", report).groups()
    return {"registers": int(registers), "stack_bytes": int(stack)}


def install_mock_h100():
    h100 = SimpleNamespace(
        get_current_target=lambda: GPUTarget("cuda", 90, 32),
        get_current_device=lambda: 0,
        get_current_stream=lambda device: 0,
    )
    triton.runtime.driver.set_active(h100)
    launch.launch = compile_only
    kernels.get_backend = lambda device: cuda
    cuda.build_index = build_reference_index


def build_reference_index(x, rows, binning):
    """Replace `cuda.build_index`, because the engines choose their block sizes from the contents of the index."""
    index = reference.build_index(x, rows, binning)
    padding = 0 if binning.for_trees else -x.shape[1] % histograms.GROUP_SIZE.value
    return index._replace(codes=torch.nn.functional.pad(index.codes, (0, padding)))


def print_compiled_kernels():
    print(json.dumps(list(compiled_kernels.values())))


def compile_fit(row_count, feature_count, negative_count, sample_weights, algorithm, criterion):
    model = AdaBoost(algorithm=algorithm, criterion=criterion)
    x = torch.randn(row_count, feature_count)
    loop = create_boosting_loop(model, x, torch.arange(row_count) >= negative_count, sample_weights)
    for histogram_kernel in histograms.accumulate_global, histograms.accumulate_shared:
        loop.grower.engine.histogram_kernel = histogram_kernel
        loop.grower.run_rounds(loop.run_round, 0, 2)


def compile_round(row_count, feature_count, category_count, bin_count, categorical, sample_weights, criterion):
    rng = np.random.default_rng(0)
    x, y = map(torch.from_numpy, make_many_categories(rng, row_count, feature_count, category_count))
    rows = WeightedRows(y > 0, 2, sample_weights)
    index = build_test_index(cuda, x, rows.indices, bin_count, categorical=categorical)
    engine = cuda.StumpEngine(index, create_stump_weights(rows, torch.zeros(row_count).double(), 0.0), criterion)
    engine.update_weights(engine.find_best_split(), *[engine.create_scalar(0)] * 3)


def main():
    install_mock_h100()

    # Triton specializes on whether an integer argument is 1, a multiple of 16, or neither.
    compile_fit(2, 1, 1, None, "discrete", "error")
    compile_fit(600_001, 3, 32, torch.ones(600_001).double(), "real", "gini")
    compile_fit(1024, 16, 5, None, "gentle", "entropy")

    compile_round(600_001, 3, 255, 256, [0], torch.ones(600_001).double(), criteria.score_gini)
    compile_round(600_001, 16, 40, 256, [], None, criteria.score_error)
    compile_round(32, 1, 3, 4, [0], None, criteria.score_error)

    for dtype in torch.float32, torch.float64, torch.bfloat16, torch.int64, torch.bool:
        sorted_index.sort_rows(torch.zeros(100, 3, dtype=dtype), torch.arange(100).int(), torch.zeros(3, 100).int())
    build_test_index(sorted_index, torch.zeros(100, 1), torch.arange(100).int(), 8)
    print_compiled_kernels()


if __name__ == "__main__":
    main()
