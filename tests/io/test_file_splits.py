"""The train command's split of one file into training, validation and test rows."""

import numpy as np
import pytest

from tests.support.files import BASIC_LABELS
from torchboost.cli import datasets


def load_splits(path, target="label", is_classification=True, seed=0, uses_early_stopping=False, **settings):
    source = datasets.FileSource("file", 0, path, target=target, **{"test_fraction": 0} | settings)
    return source.load(seed, is_classification, uses_early_stopping)


def get_split_values(splits):
    return {name: split.x["x"].to_pylist() for name, split in splits.items()}


def test_rows_of_weight_zero_do_not_change_the_split(write_file):
    rows = (
        [f"{row},{int(row % 3 > 0)},{BASIC_LABELS[row % 2]}\n" for row in range(30)]
        + ["30,1,rare\n"]
        + ["31,0,rare\n"] * 9
    )

    def load_test_split(lines):
        return load_splits(write_file("x,w,label\n" + "".join(lines)), weight="w", test_fraction=0.5)["test"]

    test_split = load_test_split(rows)
    assert test_split.x == load_test_split([row for row in rows if ",0," not in row]).x
    assert "rare" not in test_split.y


@pytest.mark.slow
def test_splits_are_seeded_stratified_and_disjoint(write_file):
    path = write_file("x,label\n" + "".join(f"{row},{int(row >= 80)}\n" for row in range(100)))
    first, repeated, other = (
        load_splits(path, seed=seed, test_fraction=0.25, validation_fraction=0.2) for seed in (0, 0, 1)
    )
    assert [np.bincount(first[name].y).tolist() for name in ("test", "validation")] == [[20, 5], [12, 3]]
    assert sorted(row for rows in get_split_values(first).values() for row in rows) == list(range(100))
    assert get_split_values(first) == get_split_values(repeated) != get_split_values(other)
    assert get_split_values(load_splits(path, test_fraction=0.25))["test"] == get_split_values(first)["test"]
    assert list(load_splits(path)) == ["train"]
    assert len(load_splits(path, uses_early_stopping=True)["validation"].y) == 10
    assert [len(split.y) for split in load_splits(path, uses_early_stopping=True, validation_path=path).values()] == [
        100,
        100,
    ]
    with pytest.raises(ValueError, match=r"patience.*validation rows"):
        load_splits(path, uses_early_stopping=True, validation_fraction=0)


def test_regression_split_is_not_stratified(write_file):
    path = write_file("x,label\n" + "".join(f"{row},0{row}.5\n" for row in range(100)))
    splits = load_splits(path, is_classification=False, test_fraction=0.25)
    assert (len(splits["train"].y), len(splits["test"].y)) == (75, 25)
    assert (splits["test"].y - 0.5).tolist() == get_split_values(splits)["test"]


def test_integer_labels_are_classes_unless_each_has_few_rows(write_file):
    def count_classes(row_count, **settings):
        path = write_file("x,label\n" + "".join(f"{row},{row % 30}\n" for row in range(row_count)))
        return len(set(load_splits(path, **settings)["train"].y))

    assert count_classes(120) == count_classes(60, categorical="label") == 30
    with pytest.raises(ValueError, match=r"30 .* in 60 rows.*model=adaboost_regressor"):
        count_classes(60)
