"""The examples in the Markdown pages and in the docstrings run."""

import doctest
import runpy
import shlex
import sys
from importlib import import_module

import pytest
import torch

from tests.docs.pages import PAGES, README, get_page_id, read_code_blocks, read_commands
from tests.support.processes import ROOT, run_python
from torchboost import Booster

# A `console` block is not executed, so it may hold only commands that install, serve, test or benchmark.
UNEXECUTED_COMMAND_PREFIXES = (
    "python3 -m venv ",
    "source ",
    "pip install ",
    "pre-commit install",
    "tensorboard ",
    "mkdocs serve",
    "pytest ",
    ".ci/run",
    "python -m benchmarks ",
)
DOCTEST_MODULES = [
    ".".join(path.relative_to(ROOT).with_suffix("").parts).removesuffix(".__init__")
    for path in sorted(ROOT.glob("torchboost/**/*.py"))
    if ">>> " in path.read_text(encoding="utf-8")
]


@pytest.fixture(autouse=True)
def isolate_example(tmp_path, monkeypatch):
    """Run each example in an empty directory, with a fixed seed."""
    monkeypatch.chdir(tmp_path)
    torch.manual_seed(0)


def create_shell_parameters():
    parameters = []
    for page in PAGES:
        commands = read_commands(page, "sh")
        is_distributed = any(command.startswith("torchrun ") for command in commands)
        if commands:
            marks = [pytest.mark.distributed] if is_distributed else []
            parameters.append(pytest.param(page, id=get_page_id(page), marks=marks))
    return parameters


def write_input_files(page, directory):
    """Create the tables and the experiment config that the shell examples name."""
    rows = "".join(f"a{row},{row},{row % 7 > 2}\n" for row in range(80))
    for name in "table.csv", "new.csv":
        (directory / name).write_text("id,x,label\n" + rows)
    for config in read_code_blocks(page, "yaml"):
        (directory / "my_conf/experiment").mkdir(parents=True)
        (directory / "my_conf/experiment/slow.yaml").write_text(config)


@pytest.mark.slow
@pytest.mark.parametrize("page", [page for page in PAGES if read_code_blocks(page, "python")], ids=get_page_id)
def test_python_examples_run(page):
    scope = {}
    exec(compile("\n".join(read_code_blocks(page, "python")), get_page_id(page), "exec"), scope)
    models = [value for value in scope.values() if isinstance(value, Booster)]
    assert models
    assert all(model.round_count > 0 for model in models)


@pytest.mark.slow
@pytest.mark.parametrize("page", create_shell_parameters())
def test_shell_examples_run(page, tmp_path, monkeypatch, capsys):
    write_input_files(page, tmp_path)
    for command in read_commands(page, "sh"):
        # The README's commands first install the package, which CI does before it runs the tests.
        program, *arguments = shlex.split(command.split("&&")[-1])
        if arguments == ["-m", "pytest"]:
            continue
        if program == "torchrun":
            output = run_python("-m", "torch.distributed.run", *arguments, cwd=tmp_path).stdout
        else:
            assert (program.removeprefix(".venv/bin/"), arguments[0]) == ("python", "-m")
            monkeypatch.setattr(sys, "argv", arguments[1:])
            runpy.run_module(arguments[1], run_name="__main__")
            output = capsys.readouterr().out
        assert "error" in output or "rmse" in output.lower(), f"{command} printed no metric"


@pytest.mark.parametrize("page", PAGES, ids=get_page_id)
def test_console_blocks_hold_no_runnable_example(page):
    commands = read_commands(page, "console")
    assert [command for command in commands if not command.startswith(UNEXECUTED_COMMAND_PREFIXES)] == []


def test_ci_runs_the_test_command_of_the_readme():
    (command,) = (command for command in read_commands(README, "sh") if "pytest" in command)
    assert command in (ROOT / ".ci/run").read_text()


def test_docstrings_use_the_examples_heading():
    """mkdocstrings renders `>>>` lines as code under "Examples:", but as block quotes under "Example:"."""
    paths = ROOT.glob("torchboost/**/*.py")
    assert [path for path in paths if " Example:\n" in path.read_text(encoding="utf-8")] == []


@pytest.mark.slow
@pytest.mark.parametrize("module_name", DOCTEST_MODULES)
def test_docstring_examples_run(module_name):
    flags = doctest.ELLIPSIS | doctest.NORMALIZE_WHITESPACE
    results = doctest.testmod(import_module(module_name), optionflags=flags, verbose=False)
    assert results.attempted > 0
    assert results.failed == 0
