"""The predict command, on models that the train command or Python code has fitted."""

import json
import os
from datetime import time, timedelta
from pathlib import Path
from uuid import UUID

import fastexcel
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import xlsxwriter

from tests.support.commands import HEADER, LABELS, ROWS, read_output, run_command, write_csv  # noqa: F401
from tests.support.processes import run_python
from tests.support.runs import (
    get_settings_text,
    read_events,
    read_metrics,
)
from torchboost import AdaBoost, LogitBoost, load

pytestmark = pytest.mark.slow

# ruff: noqa: F811 (`run_command` is a fixture)


def test_train_then_predict(run_command):
    output = run_command("train", "data.validation_fraction=0.2")
    assert "24 train rows and 10 test rows and 6 validation rows; features: 3; classes: -1, +1;" in output
    assert "'city'  category  0 missing, 2 categories kept, 0 rows in rare categories" in output
    assert "'id'    category  0 missing, 0 categories kept, 24 rows in rare categories" in output
    assert "'size'  number    0 missing" in output
    assert "validation error" in output
    model = load("run/model.safetensors")
    assert read_metrics(Path("run"))["validation_error"] == model.history["validation_error"][-1]

    x = pa.table(dict(zip(HEADER, zip(*ROWS, strict=True), strict=True)))
    expected = [f"{label:+}" for label in model.predict(x)]
    assert f"error {np.mean(np.array(expected) != LABELS):.2%} on 40 rows" in run_command("predict", "data.keep=[id]")
    columns = read_output()
    assert list(columns) == ["id", "prediction", "probability_-1", "probability_+1"]
    assert (columns["id"], columns["prediction"]) == (x["id"].to_pylist(), expected)
    assert list(map(float, columns["probability_+1"])) == model.predict_proba(x)[:, 1].tolist()
    assert sorted(path.name for path in Path().iterdir()) == ["out.csv", "run", "t.csv"]

    write_csv(
        "new.csv",
        [HEADER, *((id_, str(size).replace(".", ","), city.upper()) for id_, size, city, _ in ROWS)],
        [2, 1, 0],
        ";",
    )
    assert "error" not in run_command("predict", "data.path=new.csv")
    assert read_output()["prediction"] == expected


def test_the_help_of_predict_lists_only_its_own_settings(run_command):
    output = run_command("predict", "--help")
    assert "first_index" in output
    assert "experiment" not in output


def test_early_stopping_holds_out_validation_rows(run_command):
    assert "36 train rows and 4 validation rows" in run_command("train", "model.patience=2", "data.test_fraction=0")


def test_a_file_without_a_header_is_matched_by_position(run_command):
    write_csv("t.csv", ROWS, [3, 0, 1, 2])
    run_command("train", "data.target=0", "data.drop=[1]", "data.test_fraction=0")
    for column_indices, rows in (
        ([3, 0, 1, 2], ROWS),
        ([0, 1, 2], ROWS),
        ([1, 2], ROWS[-1:]),
        ([0, 1, 2], [HEADER, *ROWS]),
    ):
        write_csv("new.csv", rows, column_indices)
        roles = ["data.target=0"] if 3 in column_indices else ["data.keep=0"]
        assert ("error 0.00%" in run_command("predict", "data.path=new.csv", *roles)) == (3 in column_indices)
        assert read_output()["prediction"] == LABELS[-len(rows) :]
    write_csv("new.csv", ROWS, [1])
    assert "1 columns to match by position" in run_command("predict", "data.path=new.csv", status=1)


def test_a_weighted_regressor(run_command):
    Path("t.csv").write_text("x,w,y\n1,3,0\n1,1,4\n")
    assert "train RMSE 1.7321" in run_command(
        "train", "model=gradient_boosting", "model.loss=squared", "data.weight=w", "data.test_fraction=0"
    )
    Path("new.csv").write_text("x,w,y\n1,3,0\n1,9,\n1,1,4\n1,,\n")  # a row without a target needs no weight
    assert "RMSE 1.7321 on 2 rows" in run_command("predict", "data.path=new.csv")
    assert {name: list(map(float, cells)) for name, cells in read_output().items()} == {"prediction": [1] * 4}


@pytest.mark.parametrize("model", ["adaboost", "logitboost", "adaboost_regressor"])
@pytest.mark.parametrize("class_count", [2, 3])
def test_the_training_metric_equals_that_of_predict(run_command, model, class_count):
    rng = np.random.default_rng(0)
    x, weights, y = (rng.integers(0, limit, 200) for limit in (30, 4, class_count))
    write_csv("t.csv", [("x", "w", "y"), *zip(x, weights, y, strict=True)], range(3))
    run_command("train", f"model={model}", "data.weight=w", "data.test_fraction=0")
    predicted = load("run/model.safetensors").predict(x[:, None])
    if model == "adaboost_regressor":
        expected = np.average((predicted - y) ** 2, weights=weights) ** 0.5
    else:
        expected = np.average(predicted != y, weights=weights)
    assert next(iter(read_metrics(Path("run")).values())) == pytest.approx(expected, rel=1e-12)


def test_models_saved_from_python(run_command):
    sizes = np.array([row[1] for row in ROWS])
    cities = [row[2] for row in ROWS]
    AdaBoost(3).fit(pa.table({"city": cities, "size": sizes}), (sizes > 20) * 2 - 1).save("named.safetensors")
    assert "error 0.00%" in run_command("predict", "checkpoint=named.safetensors", "data.target=label")

    AdaBoost(3).fit(pa.table({"word": [" ?", " Average"] * 4}), [0, 1] * 4).save("words.safetensors")
    Path("words.csv").write_text("word\n?\nAverage\n")
    assert "note" not in run_command("predict", "checkpoint=words.safetensors", "data.path=words.csv")
    assert read_output()["prediction"] == ["0", "1"]

    stopped = LogitBoost().fit(np.c_[sizes, sizes * 0], sizes > 20, callbacks=[lambda _: True])
    stopped.save("run/checkpoint.safetensors")
    np.save("x.npy", np.c_[sizes, sizes])
    write_csv("x.csv", [HEADER, *ROWS], [1, 0, 2])
    Path("x.svm").write_text("".join(f"{int(size > 20)} 1:{size} 9:1\n" for size in sizes))
    for arguments in ["data.path=x.npy"], ["data.path=x.csv", "data.keep=city"], ["data.path=x.svm"]:
        assert "unfinished" in run_command("predict", *arguments)
        assert read_output()["prediction"] == ["false"] * 20 + ["true"] * 20


PANDAS_COLUMNS = {
    "durations": pd.to_timedelta([30, 90, 4000, 100_000], "s"),
    "times": [time(0, 5), time(8, 30), time(12), time(23, 59, 59)],
    "days": pd.Categorical(pd.date_range("2024-01-01", periods=4)),
    "zoned": pd.Categorical(pd.date_range("2024-01-01", periods=4, tz="Europe/Oslo")),
    "padded": ["b", "b ", "e\u0301", "é"],
}


@pytest.mark.parametrize("name", PANDAS_COLUMNS)
def test_the_command_parses_data_frame_values_as_the_model_does(run_command, name):
    frame = pd.DataFrame({name: PANDAS_COLUMNS[name], "label": list("pqpq")}).iloc[[0, 1, 2, 3] * 3]
    AdaBoost(30).fit(frame[[name]], frame["label"]).save("model.safetensors")
    frame.to_parquet("t.parquet", index=False)
    frame.to_csv("t.csv", index=False)
    for path in "t.parquet", "t.csv":
        assert "error 0.00%" in run_command(
            "predict", "checkpoint=model.safetensors", f"data.path={path}", "data.target=label"
        )


def test_times_in_a_worksheet_match_those_in_a_data_frame(run_command):
    times = PANDAS_COLUMNS["times"]
    AdaBoost(30).fit(pa.table({"at": times}), list("pqpq")).save("model.safetensors")
    with xlsxwriter.Workbook("t.xlsx", {"default_date_format": "hh:mm:ss"}) as book:
        book.add_worksheet().write_column(0, 0, ["at", *times])
    run_command("predict", "checkpoint=model.safetensors", "data.path=t.xlsx")
    assert read_output()["prediction"] == list("pqpq")


def test_parquet_and_csv_give_the_same_model(run_command):
    frame = pd.DataFrame({"day": pd.date_range("2024-01-01", periods=4), "label": list("pqpq")}).iloc[[0, 1, 2, 3] * 3]
    frame = frame.assign(wait=pd.Timedelta(minutes=1), size="1.5", city=["Oslo", "oslo", "?"] * 4)
    frame.to_csv("t.csv", index=False)
    frame.assign(key=b"\xff").to_parquet("t.parquet", index=False, row_group_size=5)
    settings = "data.target=label", "data.categorical=[day]", "data.test_fraction=0"
    assert "'key' holds 'binary'; name it in data.drop" in run_command(
        "train", *settings, "data.path=t.parquet", status=1
    )
    run_command("train", *settings, "data.path=t.parquet", "data.drop=[key]", "hydra.run.dir=other")
    run_command("train", *settings)
    for directory, path in ("run", "t.parquet"), ("other", "t.csv"):
        columns = load(f"{directory}/model.safetensors").columns
        assert (columns.kinds, columns.levels[3]) == (("category", "number", "number", "category"), ("Oslo",))
        assert "error 0.00%" in run_command("predict", f"checkpoint={directory}", f"data.path={path}")


def test_labels_keep_their_spelling_beside_one_of_weight_zero(run_command):
    write_csv("t.csv", [("size", "w", "label"), (0, 0, "0"), *((row[1], 1, row[3]) for row in ROWS)], range(3))
    run_command("train", "data.weight=w")
    run_command("predict")
    assert list(read_output()) == ["prediction", "probability_-1", "probability_+1"]


@pytest.mark.parametrize(("label", "setting"), [("TRUE", "{TRUE:1e6}"), (">50K", '[[">50K",1e6]]')])
def test_class_weight_can_name_any_label(run_command, label, setting):
    write_csv("t.csv", [("size", "label"), *((row // 4, "FALSE" if row % 4 else label) for row in range(40))], range(2))
    run_command("train", f"model.class_weight={setting}", "data.test_fraction=0")
    run_command("predict")
    assert set(read_output()["prediction"]) == {label}


def test_text_stays_text_in_every_output(run_command):
    name = "\x1b[2J\"');--"
    labels = ["=1+1", "<b>\x1b[31m"]
    ids = ["007", " =A1", 'a,"b"\nc', "9007199254740993", "-1", "@a(b)"]
    write_csv(
        "t.csv",
        [("id", name, "<i>*x*</i>", "y"), *((id_, row % 2, row, labels[row % 2]) for row, id_ in enumerate(ids))],
    )
    assert "\x1b" not in run_command("train", "data.drop=[id,'<i>*x*</i>']", "data.test_fraction=0")
    settings_text = get_settings_text(read_events(Path("run")))
    assert all(line.startswith("    ") for line in settings_text.splitlines())  # a Markdown code block
    assert 'data.drop: "id, <i>*x*</i>"' in settings_text
    readers = {
        "csv": read_output,
        "tsv": read_output,
        "parquet": lambda path: pq.read_table(path).to_pydict(),
        "jsonl": lambda path: pa.Table.from_pylist([*map(json.loads, Path(path).read_text().splitlines())]).to_pydict(),
        "xlsx": lambda path: fastexcel.read_excel(path).load_sheet(0).to_arrow().to_pydict(),
    }
    for extension, reader in readers.items():
        assert "\x1b" not in run_command("predict", "data.keep=id", f"output=out.{extension}")
        columns = reader(f"out.{extension}")
        prefix = "'" if extension in ("csv", "tsv") else ""  # it keeps a spreadsheet from evaluating a formula
        assert columns["id"] == [prefix + id_ if id_ in (" =A1", "@a(b)") else id_ for id_ in ids]
        assert (columns["prediction"][::2], len(columns["probability_=1+1"])) == ([f"{prefix}=1+1"] * 3, 6)
    assert ",'=1+1," in Path("run/hardest_rows.csv").read_text()


def test_a_column_of_any_type_can_be_kept(run_command):
    run_command("train", "data.drop=[id,city]")
    kept = {
        "key": pa.array([UUID(int=255).bytes], pa.uuid()),
        "tags": [[1, 2]],
        "raw": [b"a\xff"],
        "wait": [timedelta(minutes=90)],
        "half": np.float16([np.nan]),
    }
    pq.write_table(pa.table({"size": [1.5], **kept}), "t.parquet")
    for extension in "csv", "xlsx", "jsonl":
        run_command("predict", "data.path=t.parquet", f"data.keep=[{','.join(kept)}]", f"output=out.{extension}")
    for columns in read_output(), fastexcel.read_excel("out.xlsx").load_sheet(0).to_arrow().to_pydict():
        assert [*columns.values()][:4] == [[str(UUID(int=255))], ["[1, 2]"], ["a\\xff"], ["1:30:00"]]
    assert json.loads(Path("out.jsonl").read_text())["half"] is None


@pytest.mark.parametrize("word", ["-999", "-999.0"])
def test_a_numeric_missing_value_token_applies_to_every_format(run_command, word):
    frame = pd.DataFrame({"size": [1.5, 9.5, -999.0] * 4, "label": list("pqq") * 4})
    frame.to_json("t.jsonl", orient="records", lines=True)
    frame.to_csv("t.csv", index=False)
    frame.to_parquet("t.parquet", index=False)
    assert "4 missing" in run_command("train", "data.path=t.jsonl", f"data.missing=[{word}]", "data.test_fraction=0")
    for path in "t.jsonl", "t.csv", "t.parquet":
        assert "error 0.00%" in run_command("predict", f"data.path={path}")


def test_chunks_keep_the_order_and_a_late_error_leaves_the_old_output(run_command, monkeypatch):
    run_command("train", "data.test_fraction=0", "data.drop=id")
    for name in "BLOCK_BYTES", "BLOCK_BYTES_PER_COLUMN":
        monkeypatch.setattr(f"torchboost.io.formats.delimited.{name}", 64)
    for name in "CHUNK_CELLS", "MIN_CHUNK_ROWS":
        monkeypatch.setattr(f"torchboost.io.formats.source.{name}", 7)
    assert "error 0.00% on 40 rows" in run_command("predict")
    assert read_output()["prediction"] == LABELS
    write_csv("run/totals.csv", [HEADER, *ROWS, ("Total", 800, "", "")])
    assert "data row 41 is 'Total'" in run_command("predict", "data.path=run/totals.csv", status=1)
    run_command("predict", "data.path=run/totals.csv", "data.footer=11")
    assert read_output()["prediction"] == LABELS[:30]
    before = {path: path.read_bytes() for path in Path().glob("*.*")}
    write_csv("run/bad.csv", [HEADER, *ROWS, ("x", "big", "Oslo", "-1")])
    assert "column 'size', data row 41 is 'big'" in run_command("predict", "data.path=run/bad.csv", status=1)
    assert {path: path.read_bytes() for path in Path().glob("*.*")} == before


def test_no_file_is_overwritten_without_overwrite(run_command):
    run_command("train", "+model@rivals.logit=logitboost", "data.drop=id")
    assert "(adaboost, logit); pass one" in run_command("predict", status=1)
    os.link("t.csv", "hard.csv")
    Path("soft.csv").symlink_to("run/logit/model.safetensors")
    Path("out.csv").write_text("existing")
    before = {path: path.read_bytes() for path in Path().rglob("*.*")}
    for argument, message in {
        "output=run/../t.csv": "is the input",
        "output=hard.csv": "is the input",
        "output=soft.csv": "is the model",
        "overwrite=false": "add overwrite=true",
        "output=out.txt": ".parquet",
        "data.keep=name": "no column 'name'",
        "data.flip=1": "no setting 'data.flip'",
        "checkpoint=t.csv": "Cannot load",
        "checkpoint=absent": "no model",
    }.items():
        (line,) = run_command("predict", "checkpoint=run/logit", argument, status=1).splitlines()
        assert message in line
    assert {path: path.read_bytes() for path in Path().rglob("*.*")} == before


def test_the_summary_of_thousands_of_columns_is_truncated(run_command):
    np.save("t.npy", np.c_[np.eye(8, 2000), np.arange(8) % 2])
    output = run_command("train", "data.path=t.npy")
    assert "and 1,960 more (number: 1,960), with 0 missing" in output
    assert len(output.splitlines()) < 50


def test_the_train_command_imports_file_readers_and_scikit_learn_lazily():
    run_python(
        "-c",
        "import sys, torchboost.train; assert not {'duckdb', 'pyarrow', 'fastexcel', 'sklearn'} & set(sys.modules)",
    )


@pytest.mark.skipif("TORCHBOOST_DATA" not in os.environ, reason="TORCHBOOST_DATA is not set")
@pytest.mark.parametrize(
    ("name", "target", "rows", "labels"),
    [
        ("winequality-red.csv", "quality", 1599, {"5", "6"}),
        ("breast-cancer-wisconsin.data", -1, 699, {"2", "4"}),
        ("adult.test", -1, 16_281, {"<=50K.", ">50K."}),
        ("heart_scale", 0, 270, {"+1", "-1"}),
    ],
)
def test_unmodified_public_data_files(run_command, name, target, rows, labels):
    path = f"data.path='{Path(os.environ['TORCHBOOST_DATA'], 'raw', name)}'"
    run_command("train", path, f"data.target={target}", "model.rounds=20")
    assert f"on {rows:,} rows with a target" in run_command("predict", path, f"data.target={target}")
    assert set(read_output()["prediction"]) >= labels
