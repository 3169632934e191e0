"""Errors while writing predictions."""

import gc
import signal
from pathlib import Path

import pytest


@pytest.mark.parametrize("extension", ["xlsx", "csv", "parquet", "jsonl"])
@pytest.mark.parametrize("row_count", [10, 2000])
@pytest.mark.filterwarnings("error::pytest.PytestUnraisableExceptionWarning")
@pytest.mark.slow
def test_failed_write_is_one_line_with_the_path(run_command, extension, row_count):
    resource = pytest.importorskip("resource")
    Path("t.csv").write_text("x,y\n1,low\n99,high\n")
    run_command("train", "data.test_fraction=0")
    Path("new.csv").write_text("x\n" + "1\n" * row_count)
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    handler = signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
    resource.setrlimit(resource.RLIMIT_FSIZE, (100, limits[1]))
    try:
        (line,) = run_command("predict", "data.path=new.csv", f"output=out.{extension}", status=1).splitlines()
        gc.collect()
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
        signal.signal(signal.SIGXFSZ, handler)
    assert line.startswith(f"error: Cannot write {Path(f'out.{extension}').resolve()}: File too large")
    assert sorted(path.name for path in Path().iterdir()) == ["new.csv", "run", "t.csv"]
