"""Supports Hydra's --multirun: each job's objective, the log of job results, and the final summary.

A job's objective comes from its validation rows, never from its test rows. A launcher may run a job in another process
or on another host, so each job passes its `JobResult` to the launching process as a file in the `JobLog`.
"""

import json
import os
import shutil
import tempfile
from collections.abc import Callable
from contextvars import ContextVar
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from hydra.core.hydra_config import HydraConfig
from hydra.experimental.callback import Callback as HydraCallback
from hydra.types import RunMode
from omegaconf import DictConfig, OmegaConf

from torchboost.boosting.metrics import AUC
from torchboost.cli import console
from torchboost.cli.config import TrainConfig
from torchboost.cli.datasets import DataSplits
from torchboost.cli.errors import SweepDirectoryInUse
from torchboost.cli.run_directory import OPTUNA_RESULTS_FILE, SWEEP_CONFIG_FILE, SWEEP_SUMMARY_FILE, RunDirectory
from torchboost.io.escaping import escape_formula
from torchboost.models import atomic_write

SWEEP_VALIDATION_FRACTION = 0.2  # with or without early stopping, so that all jobs are scored on the same rows
TIE_BREAKING_METRICS = "validation_error", "validation_log_loss"
# The function that `SweepStartCallback` calls with the sweep's directory.
SWEEP_START_LISTENER = ContextVar[Callable[[Path], None]]("sweep_start_listener")


@dataclass
class JobResult:
    objective: float = float("inf")  # what the sweeper minimizes; Optuna accepts infinity, but not NaN
    ranked_by: str | None = None  # the key in `metrics` from which `objective` is computed
    metrics: dict[str, Any] = field(default_factory=dict)
    failure: str | None = None  # the error message, if the job failed


@dataclass
class JobRecord:
    number: int
    output_directory: Path
    overrides: list[str]
    result: JobResult


class JobLog:
    """Collects the results of a sweep's jobs. It ignores results until it is opened, and launchers pickle it."""

    def __init__(self) -> None:
        self.directory: Path | None = None  # a temporary subdirectory of the sweep's directory

    def open(self, sweep_directory: Path) -> None:
        sweep_directory.mkdir(parents=True, exist_ok=True)
        self.directory = Path(tempfile.mkdtemp(prefix=".jobs-", dir=sweep_directory)).absolute()

    def add_result(self, output_directory: Path, result: JobResult) -> None:
        """Records the result of the current Hydra job."""
        if self.directory:
            hydra_config = HydraConfig.get()
            record = hydra_config.job.num, str(output_directory), list(hydra_config.overrides.task), vars(result)
            atomic_write.write_atomically(self.directory / f"{hydra_config.job.num}.json", json.dumps(record).encode())

    def close(self) -> list[JobRecord]:
        """Deletes the log and returns its records, in job order."""
        if not self.directory:
            return []
        records = []
        for path in self.directory.glob("*.json"):
            number, output_directory, overrides, result = json.loads(path.read_bytes())
            records.append(JobRecord(number, Path(output_directory), overrides, JobResult(**result)))
        shutil.rmtree(self.directory, ignore_errors=True)
        return sorted(records, key=lambda record: record.number)


class SweepStartCallback(HydraCallback):
    """Passes `hydra.sweep.dir` to SWEEP_START_LISTENER. The launching process sees its config only in callbacks."""

    def on_multirun_start(self, config: DictConfig, **_: object) -> None:
        SWEEP_START_LISTENER.get()(Path(config.hydra.sweep.dir).absolute())


class UnusedDirectoryCallback(HydraCallback):
    """Rejects the directory of an earlier sweep, whose multirun.yaml Hydra would overwrite before any job starts."""

    def on_multirun_start(self, config: DictConfig, **_: object) -> None:
        directory = Path(config.hydra.sweep.dir)
        sweep_files = SWEEP_CONFIG_FILE, SWEEP_SUMMARY_FILE, OPTUNA_RESULTS_FILE
        has_sweep_files = any((directory / name).exists() for name in sweep_files)
        if has_sweep_files and any(path.is_dir() for path in directory.iterdir()):
            raise SweepDirectoryInUse(
                f"{directory} already contains a sweep; choose a new directory, omit hydra.sweep.dir, or continue that"
                " sweep by adding resume=DIRECTORY."
            )


def is_sweep() -> bool:
    return HydraConfig.get().mode == RunMode.MULTIRUN


def set_validation_fraction(raw_config: DictConfig, config: TrainConfig, saved_config: DictConfig | None) -> None:
    """Makes a sweep's job hold out validation rows, unless its config already specifies them."""
    if not is_sweep() or specifies_validation(raw_config):
        return
    if saved_config is not None and not specifies_validation(saved_config):
        return  # version 0.2, which had no such default, started this sweep, and its training rows must not change
    config.data.validation_fraction = SWEEP_VALIDATION_FRACTION
    OmegaConf.update(raw_config, "data.validation_fraction", SWEEP_VALIDATION_FRACTION, force_add=True)


def specifies_validation(raw_config: DictConfig) -> bool:
    return any(raw_config.data.get(key) is not None for key in ("validation_fraction", "validation_path"))


def require_objective(config: TrainConfig, splits: DataSplits) -> None:
    """Raises a ValueError if the objective is undefined and the sweeper reads it, as all but the basic one do."""
    if not is_sweep() or HydraConfig.get().runtime.choices["hydra/sweeper"] == "basic":
        return
    if "validation" not in splits:
        raise ValueError("The sweeper requires validation rows, but there are none; raise data.validation_fraction.")
    if config.sweep_metric == AUC and len(splits["validation"].find_labels() & splits["train"].find_labels()) < 2:
        raise ValueError(
            "sweep_metric=auc requires two classes of the training rows in the validation rows, but they have fewer;"
            " hold out more rows, or set sweep_metric=log_loss."
        )


def create_job_result(config: TrainConfig, metrics: dict[str, Any]) -> JobResult:
    key = f"validation_{config.sweep_metric}"
    value = metrics.get(key)
    if value is None:
        return JobResult(metrics=metrics)
    objective = 1 - value if config.sweep_metric == AUC else value
    return JobResult(objective, key, metrics)


def report_sweep(sweep_directory: Path, records: list[JobRecord]) -> None:
    """Prints the jobs, best first, and writes summary.csv.

    If every job failed, an existing summary.csv is kept, so that a mistyped resume command does not erase it.
    """
    records = sorted(records, key=get_sort_key)
    directory = RunDirectory(sweep_directory)
    has_results = any(record.result.failure is None for record in records)
    if has_results:
        print_summary(records)
    if has_results or not directory.has_file(SWEEP_SUMMARY_FILE):
        directory.write_csv(SWEEP_SUMMARY_FILE, create_summary_columns(sweep_directory, records))
        console.print_escaped(f"Saved the summary in {sweep_directory / SWEEP_SUMMARY_FILE}")


def get_sort_key(record: JobRecord) -> tuple[Any, ...]:
    """Orders the jobs with the same metric from best to worst, then the jobs without one, then the failed jobs."""
    result = record.result
    if result.ranked_by is None:
        return 1, result.failure is not None
    return 0, result.ranked_by, result.objective, [result.metrics.get(key) or 0 for key in TIE_BREAKING_METRICS]


def print_summary(records: list[JobRecord]) -> None:
    common_overrides = set.intersection(*(set(record.overrides) for record in records))
    rows = {}
    for record in records:
        label = [str(record.number), *(override for override in record.overrides if override not in common_overrides)]
        if record.result.failure is not None:
            label.append("(failed)")
        metrics = record.result.metrics
        rows[" ".join(label)] = {key: value for key, value in metrics.items() if not key.startswith("train_")}
    ranking_keys = dict.fromkeys(record.result.ranked_by for record in records if record.result.ranked_by)
    if ranking_keys:
        print(f"Jobs by {', then by '.join(console.TABLE_FORMATS[key].heading for key in ranking_keys)}, best first:")
    else:
        print("Jobs in launch order, since they have no validation value of sweep_metric:")
    console.print_table("job", rows)


def create_summary_columns(sweep_directory: Path, records: list[JobRecord]) -> dict[str, list[Any]]:
    """Returns the columns of summary.csv: the job, its overrides, its metrics and its failure message."""
    jobs = [
        {"job": record.number, "directory": os.path.relpath(record.output_directory, sweep_directory)}
        for record in records
    ]
    overrides = [parse_overrides(record.overrides) for record in records]
    ranking_keys = [{"ranked_by": record.result.ranked_by} for record in records]
    metrics = [{key: value for key, value in record.result.metrics.items() if key != "margins"} for record in records]
    failures = [{"failure": record.result.failure} for record in records]

    sections: list[list[dict[str, Any]]] = [jobs, overrides, ranking_keys, metrics, failures]
    columns = {}
    for rows in sections:
        for key in dict.fromkeys(key for row in rows for key in row):
            columns[escape_formula(key)] = [escape_formula(row.get(key)) for row in rows]
    return columns


def parse_overrides(overrides: list[str]) -> dict[str, str]:
    """Returns the value of each of Hydra's `key=value` overrides, by its key without any leading +."""
    parts = (override.lstrip("+").partition("=") for override in overrides)
    return {key: value for key, _, value in parts}
