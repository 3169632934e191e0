"""Runs the train and predict commands in the test process, on a small CSV file."""

import csv
import runpy
import sys
from pathlib import Path
from unittest import mock

import pytest

HEADER = "id", "size", "city", "label"
ROWS = [(f"{row:03}", row + 0.5, ("Oslo", "Rome")[row % 2], "+1" if row > 19 else "-1") for row in range(40)]
LABELS = [row[-1] for row in ROWS]
DEFAULT_ARGUMENTS = {
    "train": ["data=file", "data.path=t.csv", "data.target=-1", "model.rounds=5", "hydra.run.dir=run"],
    "predict": ["checkpoint=run", "data.path=t.csv", "output=out.csv", "overwrite=true"],
}


def run_in_process(command, *arguments):
    """Run `python -m torchboost.COMMAND ARGUMENTS` in this process, and return its exit status."""
    with mock.patch.object(sys, "argv", [command, *arguments]):
        try:
            runpy.run_module(f"torchboost.{command}", run_name="__main__")
        except SystemExit as exit_:
            return exit_.code
    return 0


def disable_figures(monkeypatch):
    """Skip the dashboard's figures, which take most of the time of a short run."""
    monkeypatch.setattr("torchboost.dashboard.figures.plot_cards", lambda *_: [])


def write_csv(name, rows, column_indices=range(4), separator=","):
    with Path(name).open("w", newline="", encoding="utf-8") as file:
        csv.writer(file, delimiter=separator).writerows([row[index] for index in column_indices] for row in rows)


def read_output(name="out.csv"):
    """Return the columns of a CSV or TSV file by name, as lists of strings."""
    with Path(name).open(newline="", encoding="utf-8") as file:
        names, *rows = csv.reader(file, delimiter="\t" if name.endswith("tsv") else ",")
    return dict(zip(names, map(list, zip(*rows, strict=True)), strict=True))


@pytest.fixture
def run_command(tmp_path, monkeypatch, capsys):
    """A function that runs "train" or "predict" with DEFAULT_ARGUMENTS, in a directory that contains t.csv.

    The function checks the exit status, and returns stdout if `status` is 0 and stderr otherwise.
    """
    monkeypatch.chdir(tmp_path)
    disable_figures(monkeypatch)
    write_csv("t.csv", [HEADER, *ROWS])

    def run_command(command, *arguments, status=0):
        actual_status = run_in_process(command, *DEFAULT_ARGUMENTS[command], *arguments)
        output = capsys.readouterr()
        assert actual_status == status, output.err
        return output.err if status else output.out

    return run_command
