"""Reading time against each library's reader, and how the commands' time and memory scale. Needs Linux."""

import argparse
import contextlib
import ctypes
import io
import multiprocessing
import statistics
import sys
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import duckdb
import fastexcel
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from sklearn.datasets import dump_svmlight_file, load_svmlight_file

from benchmarks import timing
from benchmarks.memory import read_memory_status
from torchboost import predict, train
from torchboost.cli import app, datasets
from torchboost.io.options import ColumnRoles, ReadOptions
from torchboost.io.training import read_training_file
from torchboost.io.writers import TableWriter

LIBRARY_READERS: dict[str, Callable[[str], object]] = {
    "csv": lambda path: duckdb.connect().read_csv(path).to_arrow_table(),
    "jsonl": lambda path: duckdb.connect().read_json(path).to_arrow_table(),
    "parquet": pq.read_table,
    "xlsx": lambda path: fastexcel.read_excel(path).load_sheet(0).to_arrow(),
    "npy": np.load,
    "svm": load_svmlight_file,
}
NUMERIC_FORMATS = "npy", "svm"
SHEET_ROW_FRACTION = 0.1  # of the rows, since a workbook is slow to write


def create_table(row_count: int, columns: int, has_mixed_types: bool) -> Any:
    """The label, then numbers. If `has_mixed_types`, of
    every ten columns two are words, one is dates and one has nulls."""
    x, y = datasets.generate_waves(row_count, columns, seed=0)
    table = {"label": (y > 0).long().numpy()}
    for index, values in enumerate(x.double().T.contiguous().numpy().round(5)):
        integers = (100 * abs(values)).astype(np.int64)
        converters = {
            1: lambda integers=integers: np.array([f"level {k}" for k in range(20)])[integers % 20],
            2: lambda integers=integers: np.array(["north", "south", "east"])[integers % 3],
            4: lambda integers=integers: np.datetime64("2024-01-01") + integers,
            5: lambda integers=integers: pa.array(integers, mask=integers % 10 == 0),
        }
        table[f"x{index}"] = converters[index % 10]() if has_mixed_types and index % 10 in converters else values
    return pa.table(table)


def save_table(table: Any, path: Path) -> str:
    if path.suffix == ".npy":
        np.save(path, np.column_stack(table.columns))
    elif path.suffix == ".svm":
        dump_svmlight_file(np.column_stack(table.columns[1:]), table[0].to_numpy(), str(path), zero_based=False)
    else:
        TableWriter(str(path), overwrite=True, protected={}).write(iter([table]))
    return str(path)


def print_reading(directory: Path, row_count: int, columns: int, formats: list[str]) -> None:
    timing.print_header("Format", "Table", "Library alone, s", "torchboost, s", "Ratio")
    for extension in formats:
        for has_mixed_types in [False] if extension in NUMERIC_FORMATS else [False, True]:
            table = create_table(
                int(row_count * (SHEET_ROW_FRACTION if extension == "xlsx" else 1)), columns, has_mixed_types
            )
            path, read_directly = save_table(table, directory / f"t.{extension}"), LIBRARY_READERS[extension]
            readers = {
                "library": lambda read_directly=read_directly, path=path: read_directly(path),
                "ours": lambda path=path: read_training_file(
                    path, ReadOptions(), ColumnRoles(target=0), is_classification=True
                ),
            }
            times = timing.time_interleaved(readers)
            ratio = statistics.median(times["ours"]) / statistics.median(times["library"])
            shape = f"{len(table):,} × {columns:,}, {'mixed' if has_mixed_types else 'numbers'}"
            timing.print_row([extension, shape, *map(timing.format_summary, times.values()), f"{ratio:.2f}"])


def measure_command(task: Any, config: str, *arguments: str) -> tuple[float, int]:
    """Return the command's seconds, and its peak memory beyond what the process held before."""
    sys.argv = [config, "device=cpu", *arguments]
    pa.default_memory_pool().release_unused()
    ctypes.CDLL(None).malloc_trim(0)  # or it would reuse freed memory, uncounted
    Path("/proc/self/clear_refs").write_text("5")  # resets the peak
    before = read_memory_status("VmRSS")
    with contextlib.redirect_stdout(io.StringIO()), contextlib.redirect_stderr(io.StringIO()):
        seconds = timing.measure_seconds(lambda: app.run_command(task, config))
    return seconds, read_memory_status("VmHWM") - before


def measure_train_and_predict(path: str) -> list[tuple[float, int]]:
    for _ in range(2):  # the first run loads the libraries, and the kernels for this size
        with TemporaryDirectory() as run:
            settings = "data=file", "data.target=0", "model.rounds=20", f"hydra.run.dir={run}"
            costs = [
                measure_command(train.train, "config", *settings, f"data.path={path}"),
                measure_command(
                    predict.predict, "predict", f"checkpoint={run}", f"data.path={path}", f"output={run}/out.csv"
                ),
            ]
    return costs


def print_scaling(directory: Path, row_count: int, columns: int, extension: str, has_mixed_types: bool) -> None:
    timing.print_header(f"Table ({extension})", "Train, s", "Train, MB", "Predict, s", "Predict, MB")
    baseline = None
    for shape in (row_count, columns), (10 * row_count, columns), (row_count, 10 * columns):
        path = save_table(create_table(*shape, has_mixed_types), directory / f"t.{extension}")
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
            costs = pool.submit(measure_train_and_predict, path).result()
        measurements = [measurement for seconds, size in costs for measurement in (seconds, size / 1e6)]
        baseline = baseline or measurements
        cells = [
            f"{float(f'{value:.3g}'):g} ({value / base:.1f}×)"
            for value, base in zip(measurements, baseline, strict=True)
        ]
        timing.print_row(["{:,} × {:,}".format(*shape), *cells])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=["reading", "scaling"], help="reading, scaling or both")
    parser.add_argument("--rows", type=int, default=200_000, help="scaling starts at half of them")
    parser.add_argument("--columns", type=int, default=50)
    parser.add_argument(
        "--formats", nargs="+", choices=LIBRARY_READERS, help="by default all are read, and csv is scaled"
    )
    parser.add_argument("--numbers", action="store_true", help="scale a table of numbers alone")
    options = parser.parse_args()
    print(timing.describe_machine("cpu", "duckdb", "pyarrow"))
    with TemporaryDirectory() as directory:
        if "reading" in options.parts:
            print_reading(Path(directory), options.rows, options.columns, options.formats or [*LIBRARY_READERS])
        for extension in (options.formats or ["csv"]) if "scaling" in options.parts else []:
            has_mixed_types = not options.numbers and extension not in NUMERIC_FORMATS
            print_scaling(Path(directory), options.rows // 2, options.columns, extension, has_mixed_types)


if __name__ == "__main__":
    main()
