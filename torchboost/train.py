"""The train command: `python -m torchboost.train +experiment=breast_cancer`."""

from contextlib import ExitStack, suppress
from pathlib import Path

import torch
from hydra.core.hydra_config import HydraConfig
from omegaconf import DictConfig

from torchboost import drive
from torchboost.cli import app, devices, sweeps
from torchboost.cli.callbacks import FitInterrupted, InterruptHandler
from torchboost.cli.config import TrainConfig, validate_config
from torchboost.cli.datasets import DataSplits
from torchboost.cli.errors import convert_value_errors, synchronize_errors
from torchboost.cli.fit import ModelFit
from torchboost.cli.recorder import RunRecorder
from torchboost.cli.run_directory import CONFIG_FILE, RunDirectory, restore_exact_default
from torchboost.distributed import Communicator, LostRankError


def train(raw_config: DictConfig, output_directory: Path) -> sweeps.JobResult:
    """Runs one job: loads the data, fits the model and its rivals, and saves their results in `output_directory`."""
    with convert_value_errors():
        config = prepare_config(raw_config, output_directory)
        communicator, device = devices.join_process_group(devices.select_device(config.device))

    with ExitStack() as stack:
        recorder = None  # only rank 0 prints and writes files
        saved_models = {}
        with synchronize_errors(communicator):
            if communicator.rank == 0:
                recorder = stack.enter_context(RunRecorder(output_directory, raw_config, config))
                saved_models = recorder.load_saved_models()

        with convert_value_errors():
            saved_models = communicator.all_gather_object(saved_models)[0]
            for name in saved_models:
                config.data.restore_schema(saved_models[name])
            splits = load_splits(config, device, communicator)
            sweeps.require_objective(config, splits)
            fits = {
                name: ModelFit(
                    model.to(device), splits, config.track_margins, saved_models.pop(name, None), communicator
                )
                for name, model in config.models.items()
            }

        with synchronize_errors(communicator):
            if recorder:
                recorder.start_run(splits, fits, device)
        run_fits(fits, recorder, communicator)

    metrics_by_model = communicator.all_gather_object(recorder.metrics_by_model if recorder else {})[0]
    return sweeps.create_job_result(config, metrics_by_model[raw_config.model.name])


def prepare_config(raw_config: DictConfig, output_directory: Path) -> TrainConfig:
    """Validates `raw_config`, and sets in it the defaults that depend on the sweep or on the resumed run."""
    saved_config = None
    if raw_config.get("resume") is not None:
        saved_config = find_saved_config(output_directory)
    if saved_config is not None:
        overrides = sweeps.parse_overrides(HydraConfig.get().overrides.task)
        restore_exact_default(raw_config, saved_config, set(overrides))
    config = validate_config(raw_config)
    sweeps.set_validation_fraction(raw_config, config, saved_config)
    return config


def find_saved_config(output_directory: Path) -> DictConfig | None:
    """Returns the config of the resumed run. A sweep's job that has not started gets that of another job."""
    paths = list(output_directory.glob(CONFIG_FILE))
    if sweeps.is_sweep():
        paths += output_directory.parent.glob(f"*/{CONFIG_FILE}")
    return RunDirectory(paths[0].parent).read_config() if paths else None


def load_splits(config: TrainConfig, device: torch.device, communicator: Communicator) -> DataSplits:
    uses_early_stopping = any(model.settings()["patience"] for model in config.models.values())
    splits = config.data.load(config.seed, config.model.classifies, uses_early_stopping, communicator)
    return {name: split.to(device) for name, split in splits.items()}


def run_fits(fits: dict[str, ModelFit], recorder: RunRecorder | None, communicator: Communicator) -> None:
    """Runs each fit that has no saved results, in order. After a signal, it saves and raises KeyboardInterrupt."""
    completed_names = communicator.all_gather_object(list(recorder.metrics_by_model) if recorder else [])[0]
    with InterruptHandler() as interrupt_handler:
        for name, fit in fits.items():
            if name not in completed_names and not any(communicator.all_gather_object(interrupt_handler.is_requested)):
                run_fit(name, fit, interrupt_handler, recorder)
        if recorder:
            recorder.end_run(fits)
    if any(communicator.all_gather_object(interrupt_handler.is_requested)):
        raise KeyboardInterrupt


def run_fit(name: str, fit: ModelFit, interrupt_handler: InterruptHandler, recorder: RunRecorder | None) -> None:
    try:
        # The fit has finished already if a rank was lost between its last round and its results.
        if not fit.training.finished:
            callbacks = [*fit.trackers, *recorder.create_callbacks(name, fit)] if recorder else []
            with suppress(FitInterrupted), convert_value_errors():  # a diverging fit raises a ValueError
                drive(fit.model, fit.training, [interrupt_handler, *callbacks])
        fit.evaluate()
    except LostRankError:
        if recorder:
            with suppress(OSError):
                recorder.save_checkpoint(name, fit)
        raise
    with synchronize_errors(fit.communicator):
        if recorder:
            recorder.save_results(name, fit)


if __name__ == "__main__":
    app.run_command(train)
