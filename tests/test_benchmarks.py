"""The arithmetic and the pages of the benchmarks. Nothing here is timed."""

import pytest

from benchmarks import report, results
from benchmarks.results import COST_GROUPS, SPEEDUP_GROUPS, Comparison, Measurement, Section


def test_a_speedup_is_over_the_fastest_baseline_and_a_cost_is_its_inverse():
    baselines = {"slow": Measurement([9.0]), "fast": Measurement([1.0, 6.0, 7.0])}
    variants = {"a": Measurement([2.0], group="small stumps"), "b": Measurement([4.0], group="small stumps")}
    speedup = Comparison("speedup", variants, baselines)
    cost = Comparison("cost", {"a": Measurement([12.0], group="start-up")}, baselines, is_cost=True)
    sections = {"section": Section("", "", [speedup, cost])}

    assert report.group_results(sections, SPEEDUP_GROUPS) == {SPEEDUP_GROUPS["small stumps"]: [3, 1.5]}
    assert report.group_results(sections, COST_GROUPS) == {COST_GROUPS["start-up"]: [2]}
    assert report.format_cells(speedup, ["a", "c"]) == ["speedup", "**3x** 2", "", "fast 6 ±25%"]


@pytest.mark.parametrize("device", [path.stem for path in sorted(results.RESULTS_DIRECTORY.glob("*.json"))])
def test_each_page_shows_the_saved_results(device):
    page = (report.DOCS_DIRECTORY / f"speed-{device}.md").read_text(encoding="utf-8")
    assert page == report.format_page(device, results.load_results(device))
