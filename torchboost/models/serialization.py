"""The versioned state of a model, which state dicts, model files and pickles all contain.

`ModelState.to_tensors` gives a flat dict of tensors. The arrays of the trees and the history are tensors under their
own keys. Everything else is a JSON document, stored as the uint8 tensor "description" so that any checkpoint format
can hold it. A model file is that dict in the safetensors format, so reading one runs no code.

The message of each ValueError from reading is a clause, which the caller appends to "Cannot load ...:".
"""

import hashlib
import json
import os
from collections.abc import Callable
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any, Self

import safetensors
import safetensors.torch
import torch
from torch import Tensor

from torchboost.boosting.state import FitOrigin, FitResult, Stop
from torchboost.data.labels import LabelEncoder
from torchboost.data.schema import FeatureSchema
from torchboost.kernels.prediction_tables import NO_SUBSET
from torchboost.learners.custom import LABEL_LINK, LINKS, CustomLearners
from torchboost.learners.rows import get_output_count
from torchboost.learners.trees import LEAF, Trees
from torchboost.models.atomic_write import write_atomically

FORMAT_NAME = "torchboost"
FORMAT_VERSION = 3

DESCRIPTION_KEY = "description"
BASE_KEY = "base"
SCALES_KEY = "scales"
REPORTS_KEY = "reports"
HISTORY_PREFIX = "history."
CHECKSUMS_PREFIX = "checksums."
LEARNERS_PREFIX = "learners."

Tensors = dict[str, Tensor]
Description = dict[str, Any]


def create_zero_base() -> Tensor:
    return torch.zeros(1, dtype=torch.float64, device="cpu")


@dataclass(frozen=True)
class ModelState:
    """Everything that is saved of a model. The defaults describe an unfitted one."""

    model_name: str
    settings: dict[str, Any]  # as `Settings.to_json` returns them
    metadata: dict[str, Any]
    fit_result: FitResult | None = None
    base: Tensor = field(default_factory=create_zero_base)  # (outputs,) float64: the scores before the first round
    trees: Trees = field(default_factory=Trees.create_empty)
    # Custom learners replace the trees. `from_tensors` cannot construct them, so it leaves their `members` empty and
    # returns their state dicts in `learner_tensors`.
    custom_learners: CustomLearners | None = None
    learner_tensors: Tensors = field(default_factory=dict)

    def to_tensors(self) -> Tensors:
        description: Description = {
            "version": FORMAT_VERSION,
            "model": self.model_name,
            "settings": self.settings,
            "metadata": validate_metadata(self.metadata),
        }
        tensors = self.trees._asdict() | {BASE_KEY: self.base}
        if self.fit_result:
            description["fitted"] = describe_fit(self.fit_result, self.custom_learners)
            tensors |= get_fit_tensors(self.fit_result)
        if self.custom_learners:
            tensors[SCALES_KEY] = self.custom_learners.scales
            tensors |= add_key_prefix(LEARNERS_PREFIX, self.custom_learners.get_state_tensors())
        return tensors | {DESCRIPTION_KEY: encode_description(description)}

    @classmethod
    def from_tensors(cls, tensors: Tensors) -> Self:
        """Return a validated copy on the CPU. The kernels do not check indices, so every inconsistency must raise."""
        try:
            description = decode_description(tensors)
            tensors = migrate_state(description, tensors)
            state = cls(description["model"], dict(description["settings"]), validate_metadata(description["metadata"]))
            return state._read_fit(description["fitted"], tensors) if "fitted" in description else state
        except KeyError as error:
            raise ValueError(f"the state lacks {error}") from error
        except (TypeError, AttributeError, RuntimeError, IndexError, UnicodeError, json.JSONDecodeError) as error:
            raise ValueError(f"the description is malformed ({error})") from error

    def to_bytes(self) -> bytes:
        return safetensors.torch.save(copy_to_contiguous(self.to_tensors()))

    @classmethod
    def from_bytes(cls, content: bytes) -> Self:
        return cls.from_tensors(safetensors.torch.load(content))

    def _read_fit(self, fit: Description, tensors: Tensors) -> Self:
        """Return this state with the fit that the "fitted" entry of the description and `tensors` hold."""
        labels = read_labels(fit["labels"]) if fit["labels"] else None
        output_count = get_output_count(len(labels.values) if labels else 0)
        columns = FeatureSchema.from_json(fit["columns"])
        trees = read_trees(tensors, columns, output_count)
        base = read_finite_tensor(tensors, BASE_KEY, (output_count,))
        custom_learners = None
        round_count = len(trees.roots)
        if fit["link"] is not None:
            custom_learners = read_custom_learners(fit["link"], tensors, output_count)
            round_count = len(custom_learners.scales)
        fit_result = FitResult(
            columns,
            labels,
            bool(fit["one_against_rest"]),
            bool(fit["float64_values"]),
            Stop[fit["stop"]],
            read_history(fit["curves"], tensors, round_count),
            read_reports(tensors, round_count),
            None if fit["origin"] is None else read_origin(fit["origin"], tensors),
        )
        learner_tensors = remove_key_prefix(LEARNERS_PREFIX, tensors)
        return replace(
            self,
            fit_result=fit_result,
            base=base,
            trees=trees,
            custom_learners=custom_learners,
            learner_tensors=learner_tensors,
        )


def add_key_prefix(prefix: str, tensors: Tensors) -> Tensors:
    return {prefix + key: tensor for key, tensor in tensors.items()}


def remove_key_prefix(prefix: str, tensors: Tensors) -> Tensors:
    """Return the tensors whose keys start with `prefix`, under the rest of their keys."""
    return {key.removeprefix(prefix): tensor for key, tensor in tensors.items() if key.startswith(prefix)}


def copy_to_contiguous(tensors: Tensors) -> Tensors:
    """Return contiguous CPU copies, since safetensors rejects tensors that are strided or share memory."""
    return {key: tensor.cpu().clone(memory_format=torch.contiguous_format) for key, tensor in tensors.items()}


def encode_description(description: Description) -> Tensor:
    return torch.frombuffer(bytearray(json.dumps(description), "ascii"), dtype=torch.uint8)


def decode_description(tensors: Tensors) -> Any:
    return json.loads(read_tensor(tensors, DESCRIPTION_KEY, torch.uint8).numpy().tobytes())


def validate_metadata(metadata: Any) -> dict[str, Any]:
    try:
        json.dumps(metadata | {}, allow_nan=False)
    except (TypeError, ValueError) as error:
        raise ValueError(
            f"model.metadata must be a dict of strings, finite numbers, booleans, None, lists and dicts ({error})"
        ) from error
    return metadata


def describe_fit(result: FitResult, custom_learners: CustomLearners | None) -> Description:
    origin = None
    if result.origin:
        origin = {
            "settings": result.origin.settings,
            "rows": list(result.origin.checksums),
            "defaults_version": result.origin.defaults_version,
        }
    return {
        "columns": result.columns.to_json(),
        "labels": asdict(result.labels) if result.labels else None,
        "one_against_rest": result.one_against_rest,
        "float64_values": result.float64_values,
        "stop": result.stop.name,
        "curves": list(result.history),
        "link": custom_learners.link if custom_learners else None,
        "origin": origin,
    }


def get_fit_tensors(result: FitResult) -> Tensors:
    checksums = add_key_prefix(CHECKSUMS_PREFIX, result.origin.checksums) if result.origin else {}
    per_round = {REPORTS_KEY: result.reports} | add_key_prefix(HISTORY_PREFIX, result.history)
    return checksums | copy_to_contiguous(per_round)  # some metrics are views of the reports


def read_tensor(tensors: Tensors, key: str, dtype: torch.dtype, shape: tuple[int, ...] | None = None) -> Tensor:
    """Return a CPU copy of `tensors[key]`, which must have `dtype`, and `shape` unless that is None."""
    tensor = tensors[key]
    if tensor.dtype != dtype:
        raise ValueError(f"tensor {key!r} has dtype {tensor.dtype}, expected {dtype}")
    if shape is not None and tensor.shape != shape:
        raise ValueError(f"tensor {key!r} has shape {tuple(tensor.shape)}, expected {shape}")
    return tensor.detach().to("cpu", copy=True)


def read_finite_tensor(tensors: Tensors, key: str, shape: tuple[int, ...]) -> Tensor:
    tensor = read_tensor(tensors, key, torch.float64, shape)
    if not tensor.isfinite().all():
        raise ValueError(f"tensor {key!r} contains NaN or infinity")
    return tensor


def read_labels(saved: Description) -> LabelEncoder:
    labels = LabelEncoder(tuple(saved["values"]), saved["dtype"])
    class_indices = torch.arange(max(2, len(labels.values)), device="cpu")
    if sorted(set(labels.values)) != labels.decode(class_indices, as_tensor=True).tolist():
        raise ValueError(f"the labels {labels.values} are not two or more sorted values of type {labels.dtype}")
    return labels


def read_trees(tensors: Tensors, columns: FeatureSchema, output_count: int) -> Trees:
    node_shape = (tensors["feature"].numel(),)
    other_shapes = {
        "roots": (tensors["roots"].numel(),),
        "votes": (len(tensors["votes"]), output_count),
        "subsets": None,
    }
    empty_arrays = Trees.create_empty()._asdict()
    trees = Trees(
        *(
            read_tensor(tensors, key, array.dtype, other_shapes.get(key, node_shape))
            for key, array in empty_arrays.items()
        )
    )
    trees.validate(columns.features, output_count, columns.categorical)
    return trees


def read_custom_learners(link: str, tensors: Tensors, output_count: int) -> CustomLearners:
    if link not in (LABEL_LINK, *LINKS):
        raise ValueError(f"the custom learners have the unknown link {link!r}")
    scales = read_finite_tensor(tensors, SCALES_KEY, (tensors[SCALES_KEY].numel(),))
    return CustomLearners(link, output_count, (), scales)


def read_history(names: list[str], tensors: Tensors, round_count: int) -> Tensors:
    history = {name: read_tensor(tensors, HISTORY_PREFIX + name, torch.float64, (round_count,)) for name in names}
    if not history["alpha"].isfinite().all():  # AdaBoostRegressor weights its median by α
        raise ValueError(f"tensor '{HISTORY_PREFIX}alpha' contains NaN or infinity")
    return history


def read_reports(tensors: Tensors, round_count: int) -> Tensor:
    reports = read_tensor(tensors, REPORTS_KEY, torch.float64, (len(tensors[REPORTS_KEY]), round_count))
    if not (reports < torch.inf).all():  # −inf is valid: it is the logarithm of a zero error
        raise ValueError(f"tensor {REPORTS_KEY!r} contains NaN or positive infinity")
    return reports


def read_origin(saved: Description, tensors: Tensors) -> FitOrigin:
    checksums = {name: read_tensor(tensors, CHECKSUMS_PREFIX + name, torch.int32) for name in saved["rows"]}
    return FitOrigin(dict(saved["settings"]), checksums, int(saved["defaults_version"]))


def migrate_version_1(description: Description, tensors: Tensors) -> None:
    """Version 1 had only numeric features without missing values, so those go to each split's larger child."""
    is_split = tensors["feature"] != LEAF
    row_counts = tensors["rows"]
    left_children = tensors["link"][is_split]
    is_left_larger = row_counts[left_children] >= row_counts[left_children + 1]
    tensors["missing_left"] = is_split.masked_scatter(is_split, is_left_larger)
    tensors["subset"] = torch.full_like(row_counts, NO_SUBSET)
    tensors["subsets"] = Trees.create_empty().subsets
    description["metadata"] = {}
    description["settings"] |= {"patience": None, "monitor": None}
    if description["model"] != "AdaBoostRegressor":
        description["settings"]["class_weight"] = None
    if "fitted" in description:
        description["fitted"]["origin"] = None
        tensors[REPORTS_KEY] = tensors["history.alpha"][None][:0]
        columns = description["fitted"]["columns"]
        columns |= {"dates": [], "categories": []}
        if columns["names"] and len(set(columns["names"])) < len(columns["names"]):
            columns["names"] = None  # duplicate names are ambiguous, so the columns are matched by position


def migrate_version_2(description: Description, tensors: Tensors) -> None:
    """Version 3 changed some defaults, so a resumed fit must know that it began with those of version 2."""
    origin = description.get("fitted", {}).get("origin")
    if origin:
        origin["defaults_version"] = 2


# Each function upgrades its version to the next. It modifies both dicts in place, but never a tensor.
MIGRATIONS: dict[int, Callable[[Description, Tensors], None]] = {1: migrate_version_1, 2: migrate_version_2}


def parse_version(version: Any) -> int:
    if str(version) not in map(str, (*MIGRATIONS, FORMAT_VERSION)):
        raise ValueError(
            f"it has format version {version}, and this release reads up to {FORMAT_VERSION}: upgrade torchboost"
        )
    return int(version)


def migrate_state(description: Description, tensors: Tensors) -> Tensors:
    """Upgrade `description` in place to the current format, and return the tensors that go with it."""
    tensors = dict(tensors)
    for version in range(parse_version(description["version"]), FORMAT_VERSION):
        MIGRATIONS[version](description, tensors)
    return tensors


def write_model_file(state: ModelState, path: str | os.PathLike[str]) -> None:
    tensors = copy_to_contiguous(state.to_tensors())
    header = {"format": FORMAT_NAME, "format_version": str(FORMAT_VERSION), "sha256": compute_checksum(tensors)}
    write_atomically(path, safetensors.torch.save(tensors, header))


def read_model_file(path: str | os.PathLike[str]) -> ModelState:
    if Path(path).is_dir():
        raise ValueError("it is a directory, and the model of a run directory is its file model.safetensors")
    try:
        with safetensors.safe_open(path, "pt") as file:
            header = file.metadata() or {}
            if header.get("format") != FORMAT_NAME:
                raise ValueError("it is not a torchboost model")
            version = parse_version(header.get("format_version"))
            tensors = {key: file.get_tensor(key) for key in file.keys()}  # noqa: SIM118 (not a dict)
    except safetensors.SafetensorError as error:
        raise ValueError(f"it is damaged or not a safetensors file ({error})") from error
    state = ModelState.from_tensors(tensors)
    if header.get("sha256") != compute_checksum(tensors):
        raise ValueError("it is damaged (its checksum does not match)")
    if version != parse_version(decode_description(tensors)["version"]):  # the checksum does not cover the header
        raise ValueError("it is damaged (its header and its description have different format versions)")
    return state


def compute_checksum(tensors: Tensors) -> str:
    """Return the SHA-256 of the tensors' bytes, in the order of their keys."""
    digest = hashlib.sha256()
    for key in sorted(tensors):
        digest.update(tensors[key].reshape(-1).view(torch.uint8).numpy().tobytes())
    return digest.hexdigest()
