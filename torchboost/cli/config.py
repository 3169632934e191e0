"""Validates the config that Hydra composes, since plain YAML accepts any key and any value.

A `raw_config` is Hydra's DictConfig. `validate_config` converts it to a `TrainConfig`, which holds the data source and
the unfitted models. Each schema is a dataclass: the schema of a file in conf/data is its data source, and the schema of
a file in conf/model is generated from the signature of the model's constructor.
"""

import inspect
import re
from collections.abc import Collection, Mapping
from dataclasses import dataclass, fields, make_dataclass
from typing import Any

from omegaconf import DictConfig, ListConfig, OmegaConf
from omegaconf.errors import MissingMandatoryValue, OmegaConfBaseException

from torchboost import AdaBoost, AdaBoostRegressor, Booster, GradientBoosting, LogitBoost
from torchboost.boosting.params import SettingError
from torchboost.cli.datasets import DATA_SOURCES
from torchboost.io.options import CLASSIFIER_OVERRIDES
from torchboost.models.gradient_boosting import BUILT_IN_LOSSES
from torchboost.models.peer_names import PEER_NAMES

MODELS: dict[str, type[Booster]] = {
    "adaboost": AdaBoost,
    "logitboost": LogitBoost,
    "gradient_boosting": GradientBoosting,
    "adaboost_regressor": AdaBoostRegressor,
}
# A config cannot hold a callable. So it has no `learner`, its `loss` is a name, and that name implies the `task`.
EXCLUDED_PARAMETERS = "learner", "task"
CONFIG_TYPES = {"loss": str, "class_weight": Any}
# The valid values of `sweep_metric`. The first is the default.
CLASSIFIER_SWEEP_METRICS = "auc", "error", "log_loss"
REGRESSOR_SWEEP_METRICS = ("rmse",)


def create_model_schema(model_class: type[Booster]) -> type:
    field_types = [
        (name, CONFIG_TYPES.get(name, parameter.annotation))
        for name, parameter in inspect.signature(model_class).parameters.items()
        if name not in EXCLUDED_PARAMETERS
    ]
    return make_dataclass(model_class.__name__, [("name", str), *field_types])


# For each config group, the schema of each of its choices.
GROUP_SCHEMAS: dict[str, Mapping[str, type]] = {
    "data": DATA_SOURCES,
    "model": {name: create_model_schema(model_class) for name, model_class in MODELS.items()},
}


@dataclass
class TrainConfig:
    """The schema of conf/config.yaml. OmegaConf supports few field types, so the first three fields are Any."""

    data: Any  # a DataSource
    model: Any  # a Booster
    rivals: Any  # a dict from names to Boosters
    device: str
    seed: int
    print_rounds: bool
    track_margins: bool
    checkpoint_seconds: float
    resume: str | None
    sweep_metric: str | None = None  # `validate_config` replaces None with the default for the model

    @property
    def models(self) -> dict[str, Booster]:
        """The model and then its rivals, by name."""
        (name,) = (name for name, model_class in MODELS.items() if type(self.model) is model_class)
        return {name: self.model, **self.rivals}


def validate_config(raw_config: DictConfig) -> TrainConfig:
    """Returns the train command's validated config. Raises a ValueError that names the first invalid setting."""
    if "experiment" in raw_config:
        raise ValueError("The experiment file has no effect; make its first line '# @package _global_'.")
    config: TrainConfig = apply_schema(raw_config, TrainConfig)
    if not 0 <= config.seed < 2**63:
        raise ValueError(f"seed is {config.seed}; pass an integer from 0 to 2**63 - 1.")
    if not config.checkpoint_seconds >= 0:  # also rejects NaN
        raise ValueError(f"checkpoint_seconds is {config.checkpoint_seconds}; pass 0 or more, or inf for none.")

    config.data = apply_group_schema(raw_config.data, group="data", key="data")
    config.model = create_model(raw_config.model, key="model")
    if not isinstance(raw_config.rivals, DictConfig):
        raise ValueError("rivals must map names to models; add one with +model@rivals.NAME=logitboost.")
    config.rivals = {str(name): create_rival(raw_config, name, config.model) for name in raw_config.rivals}

    if config.track_margins and not config.model.classifies:
        raise ValueError(f"track_margins requires a classifier, but model is a regressor; use {CLASSIFIER_OVERRIDES}.")
    sweep_metrics = CLASSIFIER_SWEEP_METRICS if config.model.classifies else REGRESSOR_SWEEP_METRICS
    if config.sweep_metric is None:
        config.sweep_metric = sweep_metrics[0]
    elif config.sweep_metric not in sweep_metrics:
        raise ValueError(
            f"sweep_metric is {config.sweep_metric!r}; for this model choose from {', '.join(sweep_metrics)}."
        )
    return config


def create_model(node: Any, key: str) -> Booster:
    """Returns the unfitted model that `node`, the value of `key`, describes."""
    settings = vars(apply_group_schema(node, group="model", key=key))
    model_class = MODELS[settings.pop("name")]
    try:
        return model_class(**settings)
    except SettingError as error:
        requirement = error.requirement
        if model_class is GradientBoosting and error.name == "loss":  # its own error also suggests a function
            requirement = f"choose from {', '.join(BUILT_IN_LOSSES)}"
        raise SettingError(f"{key}.{error.name}", error.value, requirement) from error
    except ValueError as error:
        raise ValueError(f"{key}: {error}") from error


def create_rival(raw_config: DictConfig, name: Any, model: Booster) -> Booster:
    key = f"rivals.{name}"
    if name == raw_config.model.name or not re.fullmatch(r"[\w-]+", str(name)):
        raise ValueError(
            f"{key} is not valid as a subdirectory name; use letters, digits, _ and -, and a name other than"
            " model.name."
        )
    rival = create_model(raw_config.rivals[name], key)
    if rival.classifies != model.classifies:
        raise ValueError(f"model and {key} must both be classifiers or both be regressors; change one of them.")
    return rival


def apply_group_schema(node: Any, group: str, key: str) -> Any:
    """Validates `node`, the value of `key`, against the schema of the choice from `group` that `node.name` names."""
    schemas = GROUP_SCHEMAS[group]
    if not isinstance(node, DictConfig) or str(node.get("name")) not in schemas:
        override = group if key == group else f"+{group}@{key}"
        raise ValueError(f"{key} must be chosen with {override}=NAME, from {', '.join(schemas)}.")
    return apply_schema(node, schemas[node.name], prefix=f"{key}.")


def apply_schema(node: DictConfig, schema: type, prefix: str = "") -> Any:
    """Converts `node` to an instance of the dataclass `schema`. Error messages put `prefix` before each key."""
    names = get_field_names(schema)
    for name in map(str, node):
        if name not in names:
            suggestion = find_equivalent_key(prefix + name, names) or ", ".join(prefix + known for known in names)
            raise ValueError(f"There is no setting '{prefix}{name}'; use {suggestion}.")
    try:
        values = OmegaConf.to_container(node, resolve=True, throw_on_missing=True)
    except MissingMandatoryValue as error:
        raise ValueError(f"{error.full_key} is not set; add {error.full_key}=VALUE.") from error
    try:
        return OmegaConf.to_object(OmegaConf.merge(OmegaConf.structured(schema), values))
    except OmegaConfBaseException as error:
        raise ValueError(f"Invalid value for {prefix}{error.key}: {str(error).splitlines()[0]}.") from error


def get_field_names(schema: type) -> list[str]:
    return [field.name for field in fields(schema)]


def find_equivalent_key(key: str, model_settings: Collection[str]) -> str | None:
    """Translates another library's parameter, as in model.n_estimators, to the key of one of `model_settings`."""
    parent, _, name = key.rpartition(".")
    if parent.partition(".")[0] in ("model", "rivals") and PEER_NAMES.get(name) in model_settings:
        return f"{parent}.{PEER_NAMES[name]}"
    return None


def find_choices_with_key(key: str) -> list[str]:
    """Returns the overrides, such as data=file, that add `key` to the config."""
    group, _, name = key.partition(".")
    schemas = GROUP_SCHEMAS.get(group, {})
    return [f"{group}={choice}" for choice, schema in schemas.items() if name in get_field_names(schema)]


def get_dashboard_settings(raw_config: DictConfig, model_name: str) -> dict[str, Any]:
    """Returns the flattened config of a run that has only the model or rival named `model_name`."""
    excluded_keys = "rivals", "resume", "checkpoint_seconds", "sweep_metric"
    settings = {key: value for key, value in raw_config.items() if key not in excluded_keys}
    settings["model"] = raw_config.rivals.get(model_name, raw_config.model)
    return flatten_config(settings)


def flatten_config(node: Mapping[Any, Any], prefix: str = "") -> dict[str, Any]:
    """Returns the leaves of `node` by dotted key. A list becomes a string, since TensorBoard accepts no lists."""
    leaves: dict[str, Any] = {}
    for name, value in node.items():
        key = f"{prefix}{name!s}"
        if isinstance(value, Mapping):
            leaves |= flatten_config(value, f"{key}.")
        elif isinstance(value, ListConfig):
            leaves[key] = ", ".join(map(str, value))
        else:
            leaves[key] = value
    return leaves
