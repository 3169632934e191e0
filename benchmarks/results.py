"""The results of the benchmarks, and the JSON file that stores them for each device."""

import json
from dataclasses import asdict, dataclass, field
from pathlib import Path
from statistics import median
from typing import NamedTuple

RESULTS_DIRECTORY = Path(__file__).parent / "results"

# The groups of measurements that a report summarizes, with their titles.
SPEEDUP_GROUPS = {
    "large stumps": "Two-class stumps, from five million cells",
    "small stumps": "Two-class stumps, smaller tables",
    "other stumps": "Real, Gentle and SAMME stumps, from five million cells",
    "binned trees": "Gradient-boosted trees, exact=False",
    "exact trees": "Gradient-boosted trees, exact=True",
    "binned family": "Every algorithm at depths 1 and 6, exact=False",
    "exact family": "Every algorithm at depths 1 and 6, exact=True",
    "many classes": "100 classes, to the same log loss",
    "stump batch": "Predicting a large batch with 1,000 stumps",
    "stump row": "Predicting one row with 1,000 stumps",
    "tree prediction": "Predicting with trees, one row to a large batch",
}
COST_GROUPS = {
    "tree options": "Time of a tree fit with an option over one without",
    "start-up": "Time of `+experiment=breast_cancer` over `import torch`",
    "compilation": "Seconds that compilation adds to the first run",
    "dashboard": "Time of a fit with dashboard and checkpoints over one without",
    "memory": "Bytes a cell on 50 features or more, exact=True",
    "binned memory": "Bytes a cell on 50 features or more, exact=False",
}


class BenchmarkOptions(NamedTuple):
    device: str
    data: Path | None  # the directory of the public sets
    tables: list[str] | None  # in place of each section's default tables


@dataclass
class Measurement:
    values: list[float]  # seconds, unless the section says otherwise
    note: str = ""  # such as the test error
    group: str | None = None


@dataclass
class Comparison:
    """One case: our variants, and the peers or other baselines that they are compared with."""

    case: str
    variants: dict[str, Measurement]
    baselines: dict[str, Measurement] = field(default_factory=dict)
    is_cost: bool = False

    @property
    def fastest_baseline(self) -> str | None:
        return min(self.baselines, key=lambda name: median(self.baselines[name].values), default=None)

    def compute_result(self, variant: str) -> float:
        """The speedup over the fastest baseline, or its inverse if `is_cost`. Without a baseline, the median."""
        value = median(self.variants[variant].values)
        if self.fastest_baseline is None:
            return value
        baseline = median(self.baselines[self.fastest_baseline].values)
        return value / baseline if self.is_cost else baseline / value


@dataclass
class Section:
    description: str
    machine: str
    comparisons: list[Comparison]


def save_results(device: str, sections: dict[str, Section]) -> None:
    text = json.dumps({name: asdict(section) for name, section in sections.items()}, ensure_ascii=False)
    one_case_per_line = text.replace('{"case"', '\n{"case"')
    (RESULTS_DIRECTORY / f"{device}.json").write_text(one_case_per_line + "\n", encoding="utf-8")


def load_results(device: str) -> dict[str, Section]:
    path = RESULTS_DIRECTORY / f"{device}.json"
    return json.loads(path.read_text(encoding="utf-8"), object_hook=decode_object) if path.exists() else {}


def decode_object(fields: dict) -> object:
    for key, result_class in ("values", Measurement), ("case", Comparison), ("description", Section):
        if key in fields:
            return result_class(**fields)
    return fields
