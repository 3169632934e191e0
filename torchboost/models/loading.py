"""Creates a model of the saved class from a model file."""

import os

from torchboost.data.arrays import CPU
from torchboost.learners.custom import LearnerFactory, LearnerFactoryError
from torchboost.models.adaboost import AdaBoost, AdaBoostRegressor
from torchboost.models.base import Booster
from torchboost.models.gradient_boosting import GradientBoosting, LogitBoost
from torchboost.models.serialization import read_model_file

MODEL_CLASSES = {
    model_class.NAME: model_class for model_class in (AdaBoost, LogitBoost, GradientBoosting, AdaBoostRegressor)
}


def load(path: str | os.PathLike[str], learner: LearnerFactory | None = None) -> Booster:
    """Load a model that `Booster.save` wrote. This runs no code from the file.

    Args:
        path: The model file.
        learner: For a model with custom learners, the function that creates one, as passed to the constructor.

    Returns:
        The model, on the CPU.

    Raises:
        FileNotFoundError: If `path` does not exist.
        ValueError: If the file is damaged, has a newer format, or needs a different `learner`.

    Examples:
        >>> from torchboost import AdaBoost, load
        >>> AdaBoost().fit([[0], [1]], ["no", "yes"]).save("model.safetensors")
        >>> load("model.safetensors").classes
        ('no', 'yes')
    """
    try:
        state = read_model_file(path)
        if str(state.model_name) not in MODEL_CLASSES:
            raise ValueError(f"it holds the model class {state.model_name}, which this release does not have")
        model: Booster = MODEL_CLASSES[state.model_name](learner=learner)
        model._load_state(state, CPU)
    except LearnerFactoryError as error:
        raise ValueError(f"Cannot load {path}: {error}.") from error
    except ValueError as error:
        raise ValueError(f"Cannot load {path}: {error}. Pass an intact file that model.save() wrote.") from error
    return model
