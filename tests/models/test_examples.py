"""Each example runs and achieves the improvement that its docstring claims."""

import runpy

import pytest
import torch

from tests.support.processes import ROOT


@pytest.mark.slow
@pytest.mark.parametrize("path", sorted(ROOT.glob("examples/*.py")), ids=lambda path: path.stem)
def test_example_reduces_the_test_error(path):
    with torch.random.fork_rng(devices=[]):
        results = runpy.run_path(str(path))
    assert results["test_error"] < 0.9 * min(results["baseline_error"], results.get("refit_error", torch.inf))
