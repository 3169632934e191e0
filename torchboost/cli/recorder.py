"""Writes the files of a training run, and prints its progress and results. Only rank 0 has a recorder."""

import shlex
import tempfile
from contextlib import suppress
from pathlib import Path
from typing import Any, Self

import torch
from filelock import FileLock, Timeout
from omegaconf import DictConfig

from torchboost import Booster, Stop
from torchboost.boosting.callbacks import Callbacks
from torchboost.cli import console
from torchboost.cli.callbacks import CheckpointCallback, ProgressBarCallback, create_round_printer
from torchboost.cli.config import TrainConfig, get_dashboard_settings
from torchboost.cli.datasets import DataSplits
from torchboost.cli.errors import UsageError, convert_value_errors
from torchboost.cli.fit import ModelFit
from torchboost.cli.run_directory import CHECKPOINT_FILE, CONFIG_FILE, LOCK_FILE, METRICS_FILE, MODEL_FILE, RunDirectory
from torchboost.dashboard import Dashboard
from torchboost.distributed import LostRankError


class RunRecorder:
    """A context manager that holds the lock on a run directory. Models are identified by their names in the config."""

    def __init__(self, output_directory: Path, raw_config: DictConfig, config: TrainConfig) -> None:
        self.raw_config = raw_config
        self.config = config
        self.directory = RunDirectory(output_directory)
        self.model_directories = {
            name: RunDirectory(output_directory / name) if config.rivals else self.directory for name in config.models
        }
        self.metrics_by_model: dict[str, dict[str, Any]] = {}  # of the models whose results are saved
        self._lock = FileLock(output_directory / LOCK_FILE)  # the operating system releases it if the process dies
        self._has_saved_run = False  # whether the directory has a run to resume
        self._has_started = False
        self._is_complete = False

    def __enter__(self) -> Self:
        with convert_value_errors():
            self._validate_directory()  # before the lock file is created in it
            try:
                self._lock.acquire(blocking=False)
            except Timeout:
                raise UsageError(
                    f"Another process is running in {self.directory.path}; stop it, or let it finish."
                ) from None
            try:
                self._validate_directory()
                if not self._has_saved_run:
                    # The config is saved first, so that a run which is killed while it reads its data can be resumed.
                    self.directory.save_config(self.raw_config)
            except BaseException:
                self._lock.release()
                raise
        return self

    def __exit__(self, error_type: type[BaseException] | None, error: BaseException | None, *_: object) -> None:
        is_interrupted = isinstance(error, KeyboardInterrupt | LostRankError)
        has_failed = isinstance(error, Exception) and not is_interrupted
        if has_failed and not self._has_saved_run and not self._has_started:  # invalid input leaves no files
            for name in CONFIG_FILE, LOCK_FILE:
                with suppress(OSError):
                    (self.directory.path / name).unlink()
        self._lock.release()
        if is_interrupted and not self._is_complete:
            print("To resume:", f"  {self._format_resume_command()}", sep="\n")

    def load_saved_models(self) -> dict[str, Booster]:
        """Returns the models that have a checkpoint or a result to resume from."""
        models = {name: directory.load_latest_model() for name, directory in self.model_directories.items()}
        return {name: model for name, model in models.items() if model is not None}

    def start_run(self, splits: DataSplits, fits: dict[str, ModelFit], device: torch.device) -> None:
        """Prepares the directory and prints the data summary. Call it once all input has been validated."""
        self._has_started = True
        for name, fit in fits.items():
            if self._has_final_results(name, fit):
                self.metrics_by_model[name] = self.model_directories[name].read_metrics()
        if self._has_saved_run and len(self.metrics_by_model) < len(fits):
            self.directory.save_config(self.raw_config)
        if self.config.resume:
            for directory in self.directory, *self.model_directories.values():
                directory.remove_temporary_files()
        console.print_data_summary(splits, self.config.model, device)
        if self.config.resume:
            self._print_resume_status(fits)

    def create_callbacks(self, name: str, fit: ModelFit) -> Callbacks:
        """Returns the dashboard before the checkpoints, so that the event file has every round of a checkpoint."""
        directory = self.model_directories[name]
        dashboard = Dashboard(
            directory.path,
            get_dashboard_settings(self.raw_config, name),
            trackers=fit.trackers,
            is_comparison=bool(self.config.rivals),
            plot_sample=fit.plot_sample,
        )
        checkpoints = CheckpointCallback(lambda: self.save_checkpoint(name, fit), self.config.checkpoint_seconds)
        progress = create_round_printer(fit.model) if self.config.print_rounds else ProgressBarCallback()
        return [dashboard, checkpoints, progress]

    def save_checkpoint(self, name: str, fit: ModelFit) -> None:
        fit.update_metadata()
        self.model_directories[name].save_checkpoint(fit.model)

    def save_results(self, name: str, fit: ModelFit) -> None:
        """Saves the results of a finished or interrupted fit. An interrupted fit also gets a checkpoint."""
        directory = self.model_directories[name]
        metrics = fit.get_metrics()
        hardest_rows = fit.hardest_rows.get_columns() if fit.hardest_rows else None
        fit.update_metadata()
        try:
            if not fit.training.finished:
                directory.save_checkpoint(fit.model)
            directory.save_results(fit.model, fit.get_history(), hardest_rows, metrics)
        except OSError as error:
            backup_file = save_backup(fit.model)
            if backup_file:
                model_status = f"The model is saved in {backup_file}."
            else:
                model_status = f"The rounds since the last {CHECKPOINT_FILE} must be run again."
            raise UsageError(
                f"Cannot write to {directory.path} ({error.strerror}); its earlier files are intact. {model_status}"
                f" When the directory is writable, finish the run with: {self._format_resume_command()}"
            ) from error
        self.metrics_by_model[name] = metrics

    def end_run(self, fits: dict[str, ModelFit]) -> None:
        """Prints the results, and saves the combined metrics.json of a run with rivals."""
        results = {name: self.metrics_by_model[name] for name in fits if name in self.metrics_by_model}
        if self.config.rivals:
            self.directory.save_metrics(results)
            early_stopped_names = [name for name, fit in fits.items() if fit.training.stop_reason != Stop.ROUNDS]
            console.print_comparison(results, early_stopped_names)
        else:
            console.print_result(*results.values())
        console.print_tensorboard_command(self.directory.path)
        self._is_complete = all(fit.training.finished for fit in fits.values())

    def _validate_directory(self) -> None:
        """Requires a directory that is unused, or that has a compatible run if `resume` is set."""
        self._has_saved_run = self.config.resume is not None and self.directory.has_file(CONFIG_FILE)
        if self._has_saved_run:
            self.directory.require_compatible_config(self.raw_config)
        else:
            for directory in self.directory, *self.model_directories.values():
                directory.require_unused()

    def _has_final_results(self, name: str, fit: ModelFit) -> bool:
        directory = self.model_directories[name]
        if not fit.training.finished or directory.has_file(CHECKPOINT_FILE):
            return False
        if not directory.has_file(METRICS_FILE):
            raise UsageError(f"{directory.path} has no {METRICS_FILE}; to create it again, delete {MODEL_FILE} too.")
        return True

    def _print_resume_status(self, fits: dict[str, ModelFit]) -> None:
        for name, fit in fits.items():
            if name in self.metrics_by_model:
                print(f"{name} has finished already.")
            elif fit.training.done:
                print(f"{name} resumes after round {fit.training.done:,}.")
            else:
                print(f"{name} starts from round 1.")

    def _format_resume_command(self) -> str:
        return f"python -m torchboost.train resume={shlex.quote(str(self.directory.path))}"


def save_backup(model: Booster) -> Path | None:
    """Saves `model` in a new private temporary directory, which may be on another disk. Returns None on failure."""
    try:
        path = Path(tempfile.mkdtemp(prefix="torchboost-")) / MODEL_FILE
        model.save(path)
    except OSError:
        return None
    return path
