"""Loads legacy pickles, which hold instance attributes instead of the versioned state and name internal classes.

`register_moved_names` makes the old names importable. An internal class resolves to `LegacyRecord`, which only stores
the pickled attributes, so that the current classes are free to change. `convert_legacy_model` turns those records into
the versioned state, which is then migrated and validated like a model file.
"""

import sys
from functools import partial
from pkgutil import resolve_name
from types import ModuleType
from typing import Any

from torchboost.learners.trees import Trees
from torchboost.models import serialization
from torchboost.models.serialization import ModelState, add_key_prefix

RECORD = f"{__name__}:LegacyRecord"
# From an old class name, relative to the package, to the current one.
MOVED_NAMES = {
    "data.columns.Columns": "torchboost.data.schema:FeatureSchema",
    "data.known_levels.KnownLevels": "torchboost.data.categories:CategoryLookup",
    "data.labels.Labels": RECORD,
    "fitting.fitted.Fitted": RECORD,
    "fitting.fitted.Stop": "torchboost:Stop",
    "fitting.origin.Origin": RECORD,
    "fitting.progress.Round": "torchboost:Round",
    "learners.own.OwnLearners": RECORD,
    "models.adaboost_regressor.AdaBoostRegressor": "torchboost:AdaBoostRegressor",
    "models.logitboost.LogitBoost": "torchboost:LogitBoost",
    "sklearn.fitted_trees.FittedTree": "torchboost.sklearn:FittedTree",
    "sklearn.gradient.GradientBoostingClassifier": "torchboost.sklearn:GradientBoostingClassifier",
    "sklearn.gradient.GradientBoostingRegressor": "torchboost.sklearn:GradientBoostingRegressor",
    "sklearn.gradient.LogitBoostClassifier": "torchboost.sklearn:LogitBoostClassifier",
    "sklearn.learners.Adapted": "torchboost.sklearn:EstimatorLearner",
    "sklearn.learners.Clones": "torchboost.sklearn:EstimatorLearnerFactory",
}
REMOVED_PACKAGES = ("fitting",)
LEGACY_PRIVATE_ATTRIBUTES = "_fitted", "_own", "_rows", "_scored", "_key"


class LegacyRecord:
    """The attributes of an instance of an internal class, as an old pickle holds them."""


def register_moved_names() -> None:
    """Make each old class name resolve on first use, and create an empty module for each that no longer exists.

    The old modules that still exist must already be imported.
    """
    old_modules = {name.rpartition(".")[0] for name in MOVED_NAMES}
    for old_module in (*REMOVED_PACKAGES, *old_modules):
        full_name = f"torchboost.{old_module}"
        module = sys.modules.setdefault(full_name, ModuleType(full_name))
        vars(module)["__getattr__"] = partial(resolve_moved_name, old_module)


def resolve_moved_name(old_module: str, name: str) -> Any:
    current_name = MOVED_NAMES.get(f"{old_module}.{name}")
    if current_name is None:
        raise AttributeError(f"module 'torchboost.{old_module}' has no attribute {name!r}")
    return resolve_name(current_name)


def convert_legacy_model(
    attributes: dict[str, Any], model_name: str, settings: dict[str, Any]
) -> tuple[ModelState, Any]:
    """Return the state of an old pickled model, and its custom learner objects by round.

    This removes the entries that it converts from `attributes`. `settings` are the model's, as JSON values.
    """
    fitted, custom_learners, *_ = (attributes.pop(name) for name in LEGACY_PRIVATE_ATTRIBUTES)
    tensors = {key: attributes.pop(key) for key in Trees._fields}
    tensors[serialization.BASE_KEY] = attributes[serialization.BASE_KEY]
    description: dict[str, Any] = {"version": 2, "model": model_name, "settings": settings, "metadata": {}}
    if fitted is not None:
        description["fitted"] = {
            "columns": fitted.columns.to_json(),
            "labels": vars(fitted.labels) if fitted.labels else None,
            "one_against_rest": fitted.one_against_rest,
            "float64_values": fitted.float64_values,
            "stop": fitted.stop.name,
            "curves": list(fitted.history),
            "link": custom_learners.link if custom_learners else None,
            "origin": None,
        }
        tensors[serialization.REPORTS_KEY] = fitted.reports
        tensors |= add_key_prefix(serialization.HISTORY_PREFIX, fitted.history)
        if fitted.origin:
            origin = {"settings": fitted.origin.settings, "rows": list(fitted.origin.checksums)}
            if hasattr(fitted.origin, "defaults_version"):  # format version 3 added it
                description["version"] = 3
                origin["defaults_version"] = fitted.origin.defaults_version
            description["fitted"]["origin"] = origin
            tensors |= add_key_prefix(serialization.CHECKSUMS_PREFIX, fitted.origin.checksums)
    if custom_learners:
        tensors[serialization.SCALES_KEY] = custom_learners.scales
    tensors[serialization.DESCRIPTION_KEY] = serialization.encode_description(description)
    return ModelState.from_tensors(tensors), custom_learners.members if custom_learners else ()
