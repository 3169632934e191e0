"""Runs a command under Hydra: once, or once for each job of a sweep.

Hydra creates an output directory before it calls a job, and it reads its arguments only from `sys.argv`. A process that
must not get a new directory, because it resumes a run or is not rank 0, therefore redirects Hydra to a temporary one.
"""

import argparse
import gc
import os
import re
import signal
import sys
import tempfile
import warnings
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import hydra
from hydra.core.config_store import ConfigStore
from hydra.core.hydra_config import HydraConfig
from omegaconf import DictConfig

from torchboost.cli import console, devices
from torchboost.cli.errors import USER_ERRORS, UsageError, format_error
from torchboost.cli.run_directory import CONFIG_FILE, SWEEP_CONFIG_FILE, RunDirectory
from torchboost.cli.sweeps import SWEEP_START_LISTENER, JobLog, JobResult, report_sweep
from torchboost.distributed import LostRankError

PACKAGE_DIRECTORY = Path(__file__).parents[1]
# conf/ is inside the package in a wheel, and next to the package in a checkout.
CONFIG_DIRECTORY = PACKAGE_DIRECTORY / "conf"
if not CONFIG_DIRECTORY.is_dir():
    CONFIG_DIRECTORY = PACKAGE_DIRECTORY.parent / "conf"

TRAIN_CONFIG_NAME = "config"
RESUME_CONFIG_NAME = "resume"
RESUME_PREFIX = "resume="
MULTIRUN_ARGUMENTS = "-m", "--multirun", "hydra.mode=MULTIRUN"
OVERRIDE_PATTERN = re.compile(r"[+~]*[\w.@/]+=")
OUTPUT_OVERRIDE_PATTERN = re.compile(r"\+*hydra\.(run|sweep)\.dir=")
# Arguments that compose a config from files. They indicate a complete command line, not changes to a saved config.
COMPOSING_ARGUMENT_PATTERN = re.compile(r"(data|model)=|[+~](?!\+?hydra)|--config-|-c[dnp]$")
INTERRUPTED_STATUS = 130

# Takes the composed config and the output directory. A float result is the objective.
Command = Callable[[DictConfig, Path], JobResult | float]


def run_command(command: Command, config_name: str = TRAIN_CONFIG_NAME) -> None:
    """Calls `command` for each job of the command line. Exits with status 1 if a job fails, and 130 on a signal."""
    gc.freeze()  # otherwise each collection traverses all of torch's objects, which adds seconds to a first compilation
    runner = CommandRunner(command, config_name)
    try:
        runner.run_jobs()
    except (*USER_ERRORS, LostRankError) as error:  # a sweep cannot continue without one of its ranks
        runner.report_error(error)
    except ValueError as error:
        if runner.has_started_job:
            raise
        runner.report_error(error)  # it is about the command line or a config file
    except KeyboardInterrupt:
        sys.exit(INTERRUPTED_STATUS)
    if runner.has_failed:
        sys.exit(1)


@dataclass
class ResumeRequest:
    """The argument resume=DIRECTORY. It is parsed before Hydra starts, since it selects the config to compose."""

    directory: Path  # of a run or a sweep
    config_name: str
    temporary_directory: Path  # where Hydra creates its output directories instead

    def get_actual_path(self, hydra_path: Path) -> Path:
        return self.directory / hydra_path.relative_to(self.temporary_directory)


class CommandRunner:
    """The state that the jobs of one command line share. A launcher may pickle it to run a job in another process."""

    def __init__(self, command: Command, config_name: str) -> None:
        self.command = command
        self.config_name = config_name
        self.is_training = config_name == TRAIN_CONFIG_NAME
        self.resume_request: ResumeRequest | None = None
        self.job_log = JobLog()
        self.has_started_job = False
        self.has_failed = False

    def run_jobs(self) -> None:
        SWEEP_START_LISTENER.set(self._open_job_log)
        with ExitStack() as stack:
            stack.enter_context(configure_process())
            stack.callback(devices.leave_process_group)
            if not devices.is_main_process():
                stack.enter_context(redirect_hydra_output())
            if self.is_training:
                self.resume_request = stack.enter_context(parse_resume_request())
            stack.callback(self._close_job_log)
            config_name = self.resume_request.config_name if self.resume_request else self.config_name
            hydra.main(str(CONFIG_DIRECTORY), config_name, version_base="1.3")(self.run_job)()

    def run_job(self, raw_config: DictConfig) -> float:
        """Returns the job's objective. If it runs in another process, its only other effect here is on `job_log`."""
        self.has_started_job = True
        output_directory = self._get_actual_path(Path(HydraConfig.get().runtime.output_dir))
        try:
            if self.resume_request:
                raw_config.resume = str(output_directory)
            elif raw_config.get("resume") is not None:
                raise UsageError("resume is set in a config file; pass resume=DIRECTORY on the command line instead.")
            reject_shadowed_files()
            apply_device_override(raw_config)
            result = self.command(raw_config, output_directory)
        except USER_ERRORS as error:
            result = JobResult(failure=self.report_error(error))  # a sweep continues with its other jobs
            remove_empty_directory(output_directory)
        except Exception as error:
            self.job_log.add_result(output_directory, JobResult(failure=f"{type(error).__name__}: {error}"))
            raise
        if not isinstance(result, JobResult):
            result = JobResult(objective=result)
        self.job_log.add_result(output_directory, result)
        return result.objective

    def report_error(self, error: BaseException) -> str:
        """Prints `error` as one line, and returns its message."""
        self.has_failed = True
        message = format_error(error, self.is_training)
        console.print_escaped(f"error: {message}", sys.stderr)
        return message

    def _get_actual_path(self, hydra_path: Path) -> Path:
        return self.resume_request.get_actual_path(hydra_path) if self.resume_request else hydra_path

    def _open_job_log(self, sweep_directory: Path) -> None:
        if devices.is_main_process():
            self.job_log.open(self._get_actual_path(sweep_directory))

    def _close_job_log(self) -> None:
        records = self.job_log.close()
        if not records:
            return
        self.has_started_job = True
        if any(record.result.failure is not None for record in records):
            self.has_failed = True
        if self.is_training and self.job_log.directory:
            report_sweep(self.job_log.directory.parent, records)


def remove_empty_directory(directory: Path) -> None:
    with suppress(OSError):
        if not directory.samefile("."):
            directory.rmdir()


def reject_shadowed_files() -> None:
    """Raises a UsageError if a user's config file has the name of a built-in one, which Hydra would silently use."""
    runtime = HydraConfig.get().runtime
    for source in runtime.config_sources:
        if source.schema != "file":
            continue
        for group, choice in runtime.choices.items():
            user_file = Path(source.path, group, f"{choice}.yaml")
            built_in_file = CONFIG_DIRECTORY / group / f"{choice}.yaml"
            if user_file.exists() and built_in_file.exists() and not user_file.samefile(built_in_file):
                raise UsageError(f"{user_file} has the name of a built-in {group}, which shadows it; rename the file.")


def apply_device_override(raw_config: DictConfig) -> None:
    """Gives device=NAME precedence over `device:` in an experiment file, which Hydra merges after the device group."""
    hydra_config = HydraConfig.get()
    if any(override.startswith("device=") for override in hydra_config.overrides.task):
        raw_config.device = hydra_config.runtime.choices["device"]


@contextmanager
def parse_resume_request() -> Iterator[ResumeRequest | None]:
    """Yields the command line's resume request, if it has one, and hides that argument from Hydra."""
    arguments = sys.argv[1:]
    values = [argument.removeprefix(RESUME_PREFIX) for argument in arguments if argument.startswith(RESUME_PREFIX)]
    if not values or values[-1] == "null":
        yield None
        return
    unquoted_path = re.sub(r"""^(["'])(.*)\1$""", r"\2", values[-1])  # Hydra's inner quotes are optional here
    directory = Path(unquoted_path).expanduser().absolute()
    config_name = select_resume_config(RunDirectory(directory), arguments)
    with redirect_hydra_output(RESUME_PREFIX) as temporary_directory:
        yield ResumeRequest(directory, config_name, temporary_directory)


def select_resume_config(directory: RunDirectory, arguments: list[str]) -> str:
    """Returns the name of the config to compose: the default one for a complete command line, or else the saved one."""
    is_multirun = any(argument in MULTIRUN_ARGUMENTS for argument in arguments)
    contains_run = directory.has_file(CONFIG_FILE)
    contains_sweep = directory.has_file(SWEEP_CONFIG_FILE)
    if contains_run and is_multirun:
        raise ValueError(f"{directory.path} contains one run; omit --multirun.")
    if contains_sweep and not is_multirun:
        raise ValueError(
            f"{directory.path} contains a sweep; add resume= to its complete command line, or name one of its runs."
        )
    if contains_sweep or any(map(COMPOSING_ARGUMENT_PATTERN.match, arguments)):
        return TRAIN_CONFIG_NAME
    if not contains_run:
        raise ValueError(f"{directory.path} has no {CONFIG_FILE}; set resume to a run directory, or start a new run.")
    ConfigStore.instance().store("saved_run", directory.read_config())
    return RESUME_CONFIG_NAME


@contextmanager
def redirect_hydra_output(*removed_prefixes: str) -> Iterator[Path]:
    """Yields a temporary directory, which replaces `hydra.run.dir` and `hydra.sweep.dir` in `sys.argv`.

    The overrides that start with one of `removed_prefixes` are removed as well.
    """
    program, *arguments = sys.argv
    # argparse requires the overrides to be consecutive, so the new ones go directly before the first one.
    override_indices = [index for index, argument in enumerate(arguments) if OVERRIDE_PATTERN.match(argument)]
    start = min(override_indices, default=len(arguments))
    remaining_arguments = [
        argument
        for argument in arguments[start:]
        if not OUTPUT_OVERRIDE_PATTERN.match(argument) and not argument.startswith(removed_prefixes)
    ]
    with tempfile.TemporaryDirectory() as directory:
        output_overrides = [f"hydra.run.dir='{directory}'", f"hydra.sweep.dir='{directory}'"]
        with override_attribute(sys, "argv", [program, *arguments[:start], *output_overrides, *remaining_arguments]):
            yield Path(directory)


@contextmanager
def configure_process() -> Iterator[None]:
    """Applies the process-wide settings of a command, and restores the previous ones afterwards."""
    with ExitStack() as stack:
        # A scheduler's SIGTERM has the same effect as Ctrl-C.
        previous_handler = signal.signal(signal.SIGTERM, signal.default_int_handler)
        stack.callback(signal.signal, signal.SIGTERM, previous_handler)
        # With this documented setting, Hydra raises its errors instead of printing them.
        stack.enter_context(override_environment("HYDRA_FULL_ERROR", "1"))
        stack.enter_context(override_attribute(warnings, "formatwarning", lambda message, *_: f"warning: {message}\n"))
        # Hydra 1.3's lazy help text fails this check, which Python 3.14 added. No setting of Hydra avoids that.
        stack.enter_context(override_attribute(argparse.ArgumentParser, "_check_help", lambda *_: None))
        yield


@contextmanager
def override_environment(name: str, value: str) -> Iterator[None]:
    previous_value = os.environ.get(name)
    os.environ[name] = value
    try:
        yield
    finally:
        if previous_value is None:
            del os.environ[name]
        else:
            os.environ[name] = previous_value


@contextmanager
def override_attribute(owner: object, name: str, value: object) -> Iterator[None]:
    """Sets an attribute of a module or class for the duration of the block. It may be inherited or absent before."""
    previous_attributes = dict(vars(owner))
    setattr(owner, name, value)
    try:
        yield
    finally:
        if name in previous_attributes:
            setattr(owner, name, previous_attributes[name])
        else:
            delattr(owner, name)
