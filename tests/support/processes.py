"""Starts Python subprocesses that import this checkout."""

import os
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).parents[2]
TIMEOUT_SECONDS = 600


def create_environment(**overrides):
    search_path = os.pathsep.join(filter(None, [str(ROOT), os.environ.get("PYTHONPATH")]))
    return os.environ | {"PYTHONPATH": search_path} | overrides


def run_python(*arguments, cwd=ROOT, status=0, **environment_overrides):
    """Run a new interpreter, assert its exit status, and return the CompletedProcess."""
    process = subprocess.run(
        [sys.executable, *map(str, arguments)],
        cwd=cwd,
        env=create_environment(**environment_overrides),
        capture_output=True,
        text=True,
        timeout=TIMEOUT_SECONDS,
    )
    assert process.returncode == status, process.stdout + process.stderr
    return process
