"""The built wheel runs on its own."""

import zipfile

import pytest

from tests.support.processes import ROOT, run_python


@pytest.mark.slow
def test_the_wheel_runs_an_experiment_outside_the_checkout(tmp_path):
    run_python("-m", "hatchling", "build", "--target", "wheel", "--directory", tmp_path)
    (wheel,) = tmp_path.glob("*.whl")
    site = tmp_path / "site"
    zipfile.ZipFile(wheel).extractall(site)
    assert len(list(site.glob("torchboost/conf/**/*.yaml"))) == len(list(ROOT.glob("conf/**/*.yaml")))

    isolated = {"cwd": tmp_path, "PYTHONPATH": str(site), "NUMBA_OPT": "0"}  # which compiles sooner
    assert (
        str(site)
        in run_python(
            "-c", "from torchboost.cli.app import CONFIG_DIRECTORY; print(CONFIG_DIRECTORY)", **isolated
        ).stdout
    )
    assert "train error 0.00%" in run_python("-m", "torchboost.train", "+experiment=textbook", **isolated).stdout
