"""The schema that a model stores about its training file."""

from tests.support.files import read_file
from torchboost.io.schema import FileSchema


def test_metadata_keeps_its_keys_and_values(write_file):
    path = write_file("rate;time;day;w;label\n1,5%;8:30;13/01/2024;1;+1\n50%;9:00;14/01/2024;2;-1\n")
    schema = read_file(path, weight="w").file_schema
    stored = {
        "kinds": {"rate": "number", "time": "number", "day": "date"},
        "names": ["rate", "time", "day", "w", "label"],
        "header": True,
        "target": "label",
        "weight": "w",
        "labels": ["-1", "+1"],
        "separator": ";",
        "decimal": ",",
        "missing": None,
        "match_case": None,
        "first_index": None,
        "units": {"rate": "%", "time": "h:mm"},
        "date_orders": {"day": "dmy"},
        "max_fractions": {"rate": 0.5},
        "has_time_formats": True,
    }
    assert schema.to_metadata() == {"file": stored}
    assert FileSchema.from_metadata({"file": stored}, schema.kinds) == schema
    assert FileSchema.from_metadata({"file": stored}, {"other": "number"}) == FileSchema({"other": "number"}, ["other"])
