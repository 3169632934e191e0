"""Separates the errors that invalid input causes, which are printed as one line, from bugs, which keep a traceback."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager

import torch
from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.errors import ConfigCompositionException, HydraException, MissingConfigException, OverrideParseException
from omegaconf.errors import ConfigAttributeError, ConfigKeyError, OmegaConfBaseException
from yaml import YAMLError

from torchboost.cli.config import (
    GROUP_SCHEMAS,
    find_choices_with_key,
    find_equivalent_key,
    get_field_names,
)
from torchboost.distributed import Communicator


class UsageError(Exception):
    """The command line, a config file or a data file is invalid."""


class SweepDirectoryInUse(BaseException):
    """It is not an Exception, because Hydra converts an Exception in one of its callbacks to a warning."""


OUT_OF_MEMORY_ERRORS = MemoryError, torch.OutOfMemoryError
# These are reported as one line, and fail only the current job of a sweep.
USER_ERRORS = (
    UsageError,
    SweepDirectoryInUse,
    OSError,
    HydraException,
    OmegaConfBaseException,
    YAMLError,
    *OUT_OF_MEMORY_ERRORS,
)


@contextmanager
def convert_value_errors(context: str = "") -> Iterator[None]:
    """Converts a ValueError to a UsageError, and appends the sentence `context` to its message."""
    try:
        yield
    except ValueError as error:
        raise UsageError(f"{error} {context}") from error


@contextmanager
def synchronize_errors(communicator: Communicator) -> Iterator[None]:
    """Raises a UsageError on every rank if the block fails on one, so that all ranks skip the same job of a sweep."""
    with communicator.propagate_errors(UsageError, OSError), convert_value_errors():
        yield


def format_error(error: BaseException, is_training: bool) -> str:
    """Returns a message of one line. `is_training` is True for the train command, and False for predict."""
    message = describe_override_error(error, is_training) or describe_error(error)
    return " ".join(message.split())


def describe_error(error: BaseException) -> str:
    if isinstance(error, MissingConfigException):
        group, _, choice = str(error.missing_cfg_file).rpartition("/")
        if error.options:
            return f"There is no {group} named {choice!r}; choose from {', '.join(error.options)}, or add --config-dir."
        return f"There is no config file {error.missing_cfg_file!r}; correct its name, or add --config-dir."
    if isinstance(error, OUT_OF_MEMORY_ERRORS) and not str(error):
        return "Out of memory; free memory that other processes use, or use fewer rows or features."
    if isinstance(error, UnicodeDecodeError):
        return f"A config file is not UTF-8; save it as UTF-8. {error}"
    if isinstance(error, OmegaConfBaseException):
        return str(error).partition("\n")[0]  # the other lines describe OmegaConf's nodes
    if isinstance(error, HydraException) and error.__cause__:
        return f"{error}: {describe_error(error.__cause__)}"
    return str(error)


def describe_override_error(error: BaseException, is_training: bool) -> str | None:
    """Returns a specific message if Hydra raised `error` for an override on the command line, or else None."""
    if isinstance(error, OverrideParseException):
        if "class_weight=" in error.override:
            advice = """write unusual labels in pairs: 'model.class_weight=[["+1",5]]'"""
        else:
            advice = """write key=value, and quote unusual values: 'key="a (1).csv"'"""
        return f"Cannot parse {error.override!r}; {advice}."

    if type(error) is ConfigCompositionException:
        key = find_unknown_key(error, is_training)
        if key is not None:
            suggestion = suggest_override(key) if is_training else None
            return f"There is no setting {key!r}; {suggestion or 'add --help to list the settings'}."

    if type(error) is ValueError and any(map(is_invalid_group_override, sys.argv[1:])):
        return "data, model and device each take a name, such as device=cuda; add --help to list them."
    return None


def find_unknown_key(error: ConfigCompositionException, is_training: bool) -> str | None:
    """Returns the key of the override that failed, if it names no setting or config group of the command."""
    if isinstance(error.__cause__, ConfigAttributeError | ConfigKeyError):
        return str(error.__cause__.full_key)
    # These groups are in conf/, but not in the command's defaults list. Hydra's error for them has no attributes.
    unlisted_groups = ["experiment"] if is_training else ["experiment", *GROUP_SCHEMAS]
    keys = [argument.partition("=")[0] for argument in sys.argv[1:] if "=" in argument]
    return next((key for key in keys if key in unlisted_groups), None)


def suggest_override(unknown_key: str) -> str | None:
    """Returns the advice for a key that the train command's config lacks, or None if there is no specific advice."""
    if unknown_key == "experiment":
        return "write +experiment=NAME"
    if choices := find_choices_with_key(unknown_key):
        return f"add {' or '.join(choices)}"
    model_settings = {name for schema in GROUP_SCHEMAS["model"].values() for name in get_field_names(schema)}
    if equivalent_key := find_equivalent_key(unknown_key, model_settings):
        return f"use {equivalent_key}"
    return None


def is_invalid_group_override(argument: str) -> bool:
    """Returns whether `argument` gives a config group a value that is not a name, as device=0 does."""
    if not argument.startswith(tuple(f"{group}=" for group in (*GROUP_SCHEMAS, "device"))):
        return False
    try:
        override = OverridesParser.create().parse_override(argument)
    except HydraException:
        return False
    return not override.is_sweep_override() and not isinstance(override.value(), str | list)
