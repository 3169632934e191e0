"""The public sets that the accuracy figures use. docs/benchmarks.md credits them, and describes the files."""

from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray

CLASSIFICATION = ["spambase", "adult", "satimage", "letter", "sonar", "breast", "mushroom"]
REGRESSION = ["california"]


class TrainTestSplit(NamedTuple):
    x: NDArray[np.float32]
    y: NDArray[Any]
    test_x: NDArray[np.float32]
    test_y: NDArray[Any]


def load(directory: Path, name: str) -> TrainTestSplit:
    """A set without test rows of its own gives a seeded fifth. Categories are one-hot, and a missing number is −1."""
    files = [directory / f"{name}{part}.csv.gz" for part in ("_train", "_test", "")]
    frames = [pd.read_csv(file) for file in files if file.exists()]
    if not frames:
        raise SystemExit(f"There is no {files[0]} or {files[-1]}.")
    table = pd.concat(frames)
    y = table.pop("target").to_numpy()
    y = y if name in REGRESSION else np.unique(y, return_inverse=True)[1]
    x = pd.get_dummies(table).fillna(-1).to_numpy(np.float32)
    order = np.arange(len(x)) if len(frames) == 2 else np.random.default_rng(0).permutation(len(x))
    train, test = np.split(order, [len(frames[0]) if len(frames) == 2 else len(x) * 4 // 5])
    return TrainTestSplit(x[train], y[train], x[test], y[test])
