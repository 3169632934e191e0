"""A test file or a file to predict is parsed as the training file was, with one prediction for each row."""

from datetime import datetime, timedelta
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from tests.support.commands import read_output
from tests.support.files import BASIC_CSV, read_file, read_test_rows, write_workbook
from tests.support.runs import read_metrics
from torchboost import load
from torchboost.io.inference import read_evaluation_file
from torchboost.io.options import ReadOptions


def train_on_rows(run_command, header, rows, *settings):
    Path("t.csv").write_text("\n".join([header, *rows]) + "\n")
    return run_command("train", "data.test_fraction=0", *settings)


def train_on_column(run_command, cells):
    """The first half of `cells` is of class "low", and the second of class "high"."""
    train_on_rows(
        run_command, "x,y", [f"{cell},{'low' if 2 * row < len(cells) else 'high'}" for row, cell in enumerate(cells)]
    )


def predict_text(run_command, content, *settings, status=0):
    Path("new.csv").write_text(content)
    return run_command("predict", "data.path=new.csv", *settings, status=status)


@pytest.mark.slow
def test_test_file_uses_the_training_schema(write_file):
    training_path = write_file("n,zip,day,label\n1.5,007,13/01/2024,Yes\n2.5,010,14/01/2024,no\n")
    test_path = write_file("LABEL;Day;extra;zip;n\nno.;01/02/2024;x;7;3,5\n", "test.csv")
    rows = read_test_rows(training_path, test_path)
    assert rows.x.to_pydict() == {"n": [3.5], "zip": ["007"], "day": [datetime(2024, 2, 1)]}
    assert rows.y.tolist() == ["no"]
    for content, message in {
        "label,zip,day\nno,7,\n": "no column 'n'",
        "n,zip,day\n1,7,\n": "no column 'label'",
        "n,zip,day,label\n1,7,,maybe\n": "no row's target is a class",
        "n,zip,day,label\n1%,7,,no\n": "data row 1 is '1%'",
        "n,zip,day,label\n1,7,45000,no\n": "data row 1 is '45000'",
        "n;zip;day;label\n1.234;7;;no\n": "data.decimal",
    }.items():
        with pytest.raises(ValueError, match=rf"test\.csv.*{message}"):
            read_test_rows(training_path, write_file(content, "test.csv"))


def test_names_that_differ_in_case_are_not_interchangeable(write_file):
    with pytest.raises(ValueError, match="no column 'A'"):
        read_test_rows(write_file(BASIC_CSV.replace("b,", "A,")), write_file("a,label\n1,no\n", "test.csv"))


def test_duplicate_names_are_an_error_when_columns_are_matched_by_position(write_file):
    training_file = read_file(write_file("1,2,a\n3,4,b\n"), -1, header=False)
    test_path = write_file("x,x,y\n1,2,a\n", "test.csv")
    with pytest.raises(ValueError, match="two columns are named 'x'"):
        read_evaluation_file(test_path, ReadOptions(header=True), training_file)


@pytest.mark.slow
def test_rows_without_values_keep_their_position(run_command):
    train_on_rows(run_command, "a,b,y", ["1,2,low", "2,2,low", "3,3,low", "98,2,high", "99,3,high"])
    for content, settings in ("a,b\n1,2\n,\n99,3\n", []), (",\n1,2\n99,3\n", ["data.header=false"]):
        assert "note: empty rows, each of which gets a prediction: 1" in predict_text(run_command, content, *settings)
        assert read_output()["prediction"] == ["low", "low", "high"]
    run_command("predict", f"data.path={write_workbook('t.xlsx', data=[['a', 'b'], [1, 2], [], [99, 3]])}")
    assert read_output()["prediction"] == ["low", "low", "high"]
    error = predict_text(run_command, "id,a,b\np,1,2\nTotal,1,2\n,,\n", status=1)
    assert "data row 2 is 'Total'" in error
    assert "data.footer=2" in error


@pytest.mark.slow
def test_empty_line_is_a_row_of_a_single_column(run_command):
    train_on_column(run_command, [1, 2, 98, 99])
    predict_text(run_command, 'x\n1\n\n""\n99\n')
    assert read_output()["prediction"] == ["low", "low", "low", "high"]


@pytest.mark.slow
def test_typed_number_must_be_a_plausible_fraction_after_percentages(run_command):
    train_on_column(run_command, ["10%", "20%", "49%", "120%"])
    path = f"data.path={write_workbook('t.xlsx', data=[['x'], [49], [10]])}"
    assert "column 'x', data row 1 is 49.0, and in training it was in %" in run_command("predict", path, status=1)
    write_workbook("t.xlsx", data=[["x"], [0.1], [0.49], [1.5]])
    run_command("predict", path)
    assert read_output()["prediction"] == ["low", "high", "high"]


@pytest.mark.slow
def test_regression_target_must_keep_its_unit(run_command):
    train_on_rows(run_command, "x,y", ["1,10%", "2,49%"], "model=adaboost_regressor")
    assert "column 'y', data row 1 is '49', and in training it was in %" in predict_text(
        run_command, "x,y\n2,49\n", status=1
    )


@pytest.mark.parametrize(
    ("cells", "new_cell"),
    [
        (["20:10", "24:49"], "0:24:49"),
        (["0:20:10", "0:24:49"], "24:49"),
        (["20:10", "24:49"], "24.8"),
        (["20.2", "24.8"], "24:49"),
    ],
)
@pytest.mark.slow
def test_time_format_must_match_training(run_command, cells, new_cell):
    train_on_column(run_command, cells)
    assert f"column 'x', data row 1 is '{new_cell}', and in training" in predict_text(
        run_command, f"x\n{new_cell}\n", status=1
    )


@pytest.mark.slow
def test_typed_durations_match_two_part_times_only_in_whole_minutes(run_command):
    train_on_column(run_command, ["20:10", "24:49"])
    pq.write_table(pa.table({"x": [timedelta(minutes=24, seconds=49)]}), "t.parquet")
    assert "in training it was in h:mm" in run_command("predict", "data.path=t.parquet", status=1)
    pq.write_table(pa.table({"x": [timedelta(hours=24, minutes=49)]}), "t.parquet")
    run_command("predict", "data.path=t.parquet")
    assert read_output()["prediction"] == ["high"]


@pytest.mark.slow
def test_model_without_time_formats_or_fractions_still_predicts(run_command):
    train_on_rows(run_command, "time,rate,y", ["8:00,10%,low", "9:00,20%,high"])
    model = load("run/model.safetensors")
    schema = model.metadata["file"]  # as format version 2 stored it
    del schema["max_fractions"], schema["has_time_formats"], schema["units"]["time"]
    model.save("run/model.safetensors")
    path = write_workbook("t.xlsx", data=[["time", "rate"], ["8:00", 0.1], ["9:00", 0.2]])
    run_command("predict", f"data.path={path}")
    assert read_output()["prediction"] == ["low", "high"]


@pytest.mark.parametrize("model", ["adaboost", "adaboost_regressor"])
@pytest.mark.slow
def test_extra_column_is_not_assumed_to_be_the_target(run_command, model):
    train_on_rows(run_command, "a,b,y", ["1,0,0", "2,1,0", "98,0,1", "99,1,1"], f"model={model}")
    content = "500,1,0\n501,99,1\n"
    assert "the layout is ambiguous" in predict_text(run_command, content, "data.header=false", status=1)
    predict_text(run_command, content, "data.header=false", "data.drop=[0]")
    assert list(map(float, read_output()["prediction"])) == [0, 1]
    assert "on 2 rows with a target" in predict_text(
        run_command, "1,0,0\n99,1,1\n", "data.header=false", "data.target=-1"
    )


@pytest.mark.slow
def test_class_names_identify_the_target_column(run_command):
    train_on_rows(run_command, "a,b,y", ["1,0,low", "99,1,high"])
    assert "error 0.00%" in predict_text(run_command, "1,0,low\n99,1,high\n", "data.header=false")
    assert "the layout is ambiguous" in predict_text(run_command, "500,1,0\n", "data.header=false", status=1)


@pytest.mark.slow
def test_class_names_that_a_feature_shares_do_not_identify_the_target(run_command):
    train_on_rows(run_command, "a,b,y", ["1,yes,no", "2,no,no", "98,yes,yes", "99,no,yes"])
    assert "the layout is ambiguous" in predict_text(run_command, "500,1,yes\n", "data.header=false", status=1)


@pytest.mark.slow
def test_resumed_run_keeps_its_categorical_columns(run_command, train, monkeypatch):
    with monkeypatch.context() as patch:  # an earlier release read these columns as categories
        patch.setattr("torchboost.data.text_inference.infer_kind", lambda text: "category")
        train_on_rows(
            run_command, "mass,month,x,y", [f"{row}.5 kg,2015-0{row % 2 + 1},{row},{row % 7 > 2}" for row in range(40)]
        )
    train("resume=run", "model.rounds=8")
    model = load("run/model.safetensors")
    assert (model.columns.kinds, model.round_count) == (("category", "category", "number"), 8)


@pytest.mark.slow
def test_feature_without_values_gets_a_warning(run_command):
    train_on_rows(run_command, "a,b,c,y", ["1,0,p,low", "2,0,p,low", "98,1,q,high", "99,1,q,high"])
    output = predict_text(run_command, "a,b,c\n#N/A,0,\n#N/A,,\n")
    assert "warning: columns with no values, scored as missing in every row: 'a', 'c'\n" in output
    assert "warning" not in predict_text(run_command, "a,b,c\n#N/A,0,new\n1,,\n")


@pytest.mark.parametrize("labels", [("low", "high", "other"), (0, 1, 5)])
@pytest.mark.slow
def test_unknown_held_out_label_counts_as_misclassified(run_command, labels):
    low, high, other = labels
    Path("held_out.csv").write_text(f"x,y\n1,{low}\n99,{high}\n1,{other}\n99,{high}\n")
    paths = "data.test_path=held_out.csv", "data.validation_path=held_out.csv"
    assert "counted as errors: 1" in train_on_rows(run_command, "x,y", [f"1,{low}", f"99,{high}"], *paths)
    assert [read_metrics(Path("run"))[f"{name}_error"] for name in ("test", "validation")] == [0.25, 0.25]
