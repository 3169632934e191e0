"""Feature importances, and the features as their user knows them: by name, and with dates as dates."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from torchboost.data.schema import FeatureSchema
from torchboost.explain.model_access import get_trees
from torchboost.models.base import Booster


def importances(model: Booster) -> dict[str, float]:
    """Returns each feature's fraction of the total gain of all splits.

    Args:
        model: A fitted model of torchboost's own trees.

    Returns:
        The fractions by feature name, largest first. Features without names are "x0", "x1" and so on.

    Raises:
        TypeError: `model` is not a torchboost model.
        ValueError: `model` is not fitted, or has custom learners.

    Examples:
        >>> from torchboost import AdaBoost, explain
        >>> explain.importances(AdaBoost().fit([[0, 1], [0, 2]], [0, 1]))
        {'x1': 1.0, 'x0': 0.0}
    """
    get_trees(model, "importances")
    pairs = zip(get_feature_names(model.columns), model.importances.tolist(), strict=True)
    return dict(sorted(pairs, key=lambda pair: -pair[1]))


def get_feature_names(schema: FeatureSchema) -> tuple[str, ...]:
    return schema.names or tuple(f"x{feature}" for feature in range(schema.features))


def convert_to_dates(seconds: NDArray[Any]) -> NDArray[np.datetime64]:
    """Converts seconds since 1970 to datetime64 in UTC, to the microsecond. NaN becomes NaT."""
    integer_seconds = np.floor(seconds)
    microseconds = np.rint((seconds - integer_seconds) * 1e6)
    return integer_seconds.astype("datetime64[s]") + microseconds.astype("timedelta64[us]")


def format_dates(seconds: NDArray[Any]) -> NDArray[np.str_]:
    """Formats seconds since 1970 as ISO 8601 dates, each with the coarsest unit that is exact."""
    return np.datetime_as_string(convert_to_dates(seconds), "auto")


def escape_name(name: Any) -> str:
    """Returns a name as one printable line, so that a line break or an escape sequence in it cannot forge output."""
    text = str(name)
    return text if text.isprintable() and text.strip() else repr(name)
