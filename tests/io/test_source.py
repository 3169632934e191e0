"""Paths, compression and text encodings."""

import bz2
import gzip
import io
import json
import lzma
import zipfile

import pyarrow as pa
import pytest

from tests.support.files import (
    BASIC_CSV,
    BASIC_FEATURES,
    BASIC_LABELS,
    MIXED_JSON_LINES,
    assert_basic_rows,
    assert_mixed_rows,
    read_rows,
)


def compress_zip(content):
    with zipfile.ZipFile(buffer := io.BytesIO(), "w") as archive:
        archive.writestr("inner.csv", content)
    return buffer.getvalue()


@pytest.mark.slow
def test_compressed_files(write_file):
    compressors = {"gz": gzip.compress, "bz2": bz2.compress, "xz": lzma.compress, "zip": compress_zip}
    for suffix, compress in (compressors | {"zst": lambda data: pa.compress(data, "zstd", asbytes=True)}).items():
        assert_basic_rows(read_rows(write_file(compress(BASIC_CSV.encode()), f"t.CSV.{suffix}")))
        with pytest.raises(ValueError, match="Cannot read"):
            read_rows(write_file(compress(BASIC_CSV.encode())[:-12], f"t.csv.{suffix}"))


@pytest.mark.parametrize("name", ["año (1)", "t[1]", "*", "it's", "year=2020/t", "t{1,2}"])
def test_path_is_not_a_glob_pattern(write_file, name):
    write_file('{"label": 9}\n', "t1.jsonl")
    assert_basic_rows(read_rows(write_file(BASIC_CSV, f"{name}.csv")))
    assert_mixed_rows(read_rows(write_file(MIXED_JSON_LINES, f"{name}.jsonl")))


@pytest.mark.parametrize("encoding", ["utf-16", "utf-32"])
def test_byte_order_mark_selects_the_encoding(write_file, encoding):
    assert_basic_rows(
        read_rows(write_file(BASIC_CSV.replace(",", "\t").replace("\n", "\r\n").encode(encoding), "table.txt"))
    )
    records = "".join(
        json.dumps({"a": a, "b": b, "label": y}) + "\n" for a, b, y in zip(*BASIC_FEATURES, BASIC_LABELS, strict=True)
    )
    assert_basic_rows(read_rows(write_file(records.encode(encoding), "table.jsonl")))


@pytest.mark.parametrize("extension", ["parquet", "xlsx", "npy", "npz", "jsonl", "svm", "csv.gz", "zip"])
@pytest.mark.slow
def test_content_of_another_format_is_an_error(write_file, extension):
    with pytest.raises(ValueError, match=rf"t\.{extension}"):
        read_rows(write_file(BASIC_CSV, f"t.{extension}"))
