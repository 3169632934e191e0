"""Reads and writes the files of a run directory, except for the TensorBoard events. Every write is atomic.

A fit is complete if its directory has a finished model and no checkpoint. The checkpoint is therefore deleted last, so
that a run which is killed while it writes its results writes them again when it is resumed.
"""

import csv
import io
import json
from collections.abc import Mapping, Sequence
from itertools import zip_longest
from pathlib import Path
from typing import Any

from omegaconf import DictConfig, OmegaConf

from torchboost import Booster, Stop, load
from torchboost.cli.config import TrainConfig, flatten_config, get_field_names
from torchboost.models import atomic_write

CONFIG_FILE = "config.yaml"
LOCK_FILE = ".lock"
CHECKPOINT_FILE = "checkpoint.safetensors"
MODEL_FILE = "model.safetensors"
HISTORY_FILE = "history.csv"
HARDEST_ROWS_FILE = "hardest_rows.csv"
METRICS_FILE = "metrics.json"
RESULT_FILES = MODEL_FILE, HISTORY_FILE, HARDEST_ROWS_FILE, METRICS_FILE
# The directory of a sweep has these files, and a run directory for each job.
SWEEP_CONFIG_FILE = "multirun.yaml"
SWEEP_SUMMARY_FILE = "summary.csv"
OPTUNA_RESULTS_FILE = "optimization_results.yaml"

# A resumed run may change these paths, because the saved model verifies the rows by their checksums.
PATH_KEYS = "data.path", "data.test_path", "data.validation_path"
# A resumed run may change these settings, because they do not affect the model.
RUNTIME_KEYS = "device", "print_rounds", "checkpoint_seconds", "resume", "sweep_metric"
MODEL_ROUNDS_INTERPOLATION = "${model.rounds}"

CsvColumns = Mapping[str, Sequence[Any]]


class RunDirectory:
    """The directory of a run or, in a run with rivals, the subdirectory of one model."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._has_checked_results = False

    def has_file(self, name: str) -> bool:
        return (self.path / name).exists()

    def require_unused(self) -> None:
        for name in CONFIG_FILE, SWEEP_CONFIG_FILE, CHECKPOINT_FILE, *RESULT_FILES:
            if self.has_file(name):
                raise ValueError(
                    f"{self.path} already contains {name}; choose a new directory, omit hydra.run.dir, or continue"
                    " that run with resume=DIRECTORY."
                )

    def read_config(self) -> DictConfig:
        saved_config = OmegaConf.load(self.path / CONFIG_FILE)
        if not isinstance(saved_config, DictConfig) or not {"data", "model", "rivals"} <= saved_config.keys():
            raise ValueError(f"{self.path / CONFIG_FILE} is not the config of a run; set resume to a run directory.")
        return saved_config

    def save_config(self, raw_config: DictConfig) -> None:
        """Saves the resolved config with absolute paths, so that the run can be resumed from any directory."""
        values: Any = OmegaConf.to_container(raw_config, resolve=True)
        saved_config = OmegaConf.create({name: values.get(name) for name in get_field_names(TrainConfig)})
        saved_config.resume = None
        for key in PATH_KEYS:
            path = OmegaConf.select(saved_config, key)
            if path is not None:
                OmegaConf.update(saved_config, key, str(Path(str(path)).expanduser().absolute()))
        # This interpolation stays unresolved, so that raising model.rounds on resume also raises the rival's rounds.
        unresolved_rivals: Any = OmegaConf.to_container(raw_config.rivals)
        for name, rival in unresolved_rivals.items():
            if isinstance(rival, dict) and rival["rounds"] == MODEL_ROUNDS_INTERPOLATION:
                saved_config.rivals[name].rounds = MODEL_ROUNDS_INTERPOLATION
        self.write_text(CONFIG_FILE, OmegaConf.to_yaml(saved_config))

    def require_compatible_config(self, raw_config: DictConfig) -> None:
        """Raises a ValueError if `raw_config` differs from the saved config in a setting that defines the run."""
        values = flatten_config(raw_config)
        saved_values = flatten_config(self.read_config())
        # Only the first change in each config group is reported, since another model or data set changes many keys.
        changes_by_group: dict[str, str] = {}
        for key in values | saved_values:
            value, saved_value = values.get(key), saved_values.get(key)
            if not is_compatible_setting(key, value, saved_value):
                group = key.partition(".")[0]
                changes_by_group.setdefault(group, f"{key} is {value!r}, but the run has {saved_value!r}")
        if changes_by_group:
            raise ValueError(
                f"{'; '.join(changes_by_group.values())}. To resume, pass only resume=DIRECTORY and optionally a"
                " higher model.rounds; otherwise start a new run."
            )

    def load_latest_model(self) -> Booster | None:
        """Returns the model to resume from: the checkpoint if there is one, or else the saved result."""
        for name in CHECKPOINT_FILE, MODEL_FILE:
            if self.has_file(name):
                return load(self.path / name)
        return None

    def save_checkpoint(self, model: Booster) -> None:
        """Also deletes the results of an earlier interruption, which the predict command would otherwise prefer."""
        model.save(self.path / CHECKPOINT_FILE)
        if not self._has_checked_results and not self._has_finished_model():
            for name in RESULT_FILES:
                (self.path / name).unlink(missing_ok=True)
        self._has_checked_results = True

    def save_results(
        self, model: Booster, history: CsvColumns, hardest_rows: CsvColumns | None, metrics: dict[str, Any]
    ) -> None:
        self.write_csv(HISTORY_FILE, {"round": range(1, len(history["alpha"]) + 1), **history})
        if hardest_rows:
            self.write_csv(HARDEST_ROWS_FILE, hardest_rows)
        else:
            (self.path / HARDEST_ROWS_FILE).unlink(missing_ok=True)
        self.save_metrics(metrics)
        model.save(self.path / MODEL_FILE)
        if model.stop_reason != Stop.CALLER:
            (self.path / CHECKPOINT_FILE).unlink(missing_ok=True)

    def read_metrics(self) -> dict[str, Any]:
        metrics: dict[str, Any] = json.loads((self.path / METRICS_FILE).read_bytes())
        return metrics

    def save_metrics(self, metrics: dict[str, Any]) -> None:
        self.write_text(METRICS_FILE, json.dumps(metrics, indent=2) + "\n")

    def write_csv(self, name: str, columns: CsvColumns) -> None:
        buffer = io.StringIO()
        csv.writer(buffer).writerows([list(columns), *zip_longest(*columns.values())])
        self.write_text(name, buffer.getvalue())

    def write_text(self, name: str, text: str) -> None:
        """Replaces the file `name`, unless it already has this content."""
        content = text.encode()
        if not self.has_file(name) or (self.path / name).read_bytes() != content:
            atomic_write.write_atomically(self.path / name, content)

    def remove_temporary_files(self) -> None:
        """Deletes what a killed process left of its atomic writes."""
        for path in self.path.glob(atomic_write.TEMPORARY_FILE_PATTERN):
            path.unlink()

    def _has_finished_model(self) -> bool:
        try:
            return self.has_file(MODEL_FILE) and load(self.path / MODEL_FILE).stop_reason != Stop.CALLER
        except ValueError:  # a corrupt model file must not end the fit that will replace it
            return False


def is_compatible_setting(key: str, value: Any, saved_value: Any) -> bool:
    """Returns whether a run that was saved with `saved_value` for `key` may be resumed with `value`."""
    if value == saved_value or key in RUNTIME_KEYS:
        return True
    if key.endswith(".algorithm") and value is None and saved_value == "discrete":
        return True  # the default of version 0.2; the saved model verifies that its fit began with that default
    if value is None or saved_value is None:
        return False
    if key.endswith(".rounds"):
        return int(value) >= int(saved_value)
    return key in PATH_KEYS


def restore_exact_default(raw_config: DictConfig, saved_config: DictConfig, overridden_keys: set[str]) -> None:
    """Keeps a resumed gradient boosting model's exact=true, unless the command line sets `exact`.

    That was the default of version 0.2, so the command line that started such a run now composes exact=false.
    """
    saved_values = flatten_config(saved_config)
    for key, saved_value in saved_values.items():
        parent, _, name = key.rpartition(".")
        if name != "exact" or saved_values.get(f"{parent}.name") != "gradient_boosting" or key in overridden_keys:
            continue
        if saved_value is True and OmegaConf.select(raw_config, key) is False:
            OmegaConf.update(raw_config, key, True)


def find_model_file(checkpoint: Path) -> Path:
    """Returns the model file for the predict command's `checkpoint`, which is a model file or a run directory."""
    if checkpoint.is_file():
        return checkpoint
    names = MODEL_FILE, CHECKPOINT_FILE
    for name in names:
        if (checkpoint / name).is_file():
            return checkpoint / name
    subdirectories = sorted({path.parent.name for name in names for path in checkpoint.glob(f"*/{name}")})
    if subdirectories:
        raise ValueError(
            f"{checkpoint} has a subdirectory for each of its models ({', '.join(subdirectories[-10:])}); pass one, as"
            f" in checkpoint={checkpoint / subdirectories[-1]}."
        )
    raise ValueError(f"There is no model at {checkpoint}; set checkpoint to a run directory or a model file.")
