"""Writes a device's results as a Markdown page and a chart."""

import inspect
import textwrap
from collections.abc import Iterator
from pathlib import Path
from statistics import geometric_mean

from benchmarks.results import COST_GROUPS, SPEEDUP_GROUPS, Comparison, Measurement, Section
from benchmarks.timing import format_header, format_row, format_summary

DOCS_DIRECTORY = Path(__file__).parents[1] / "docs"
TITLES = {"cpu": "Speed on the CPU", "cuda": "Speed on CUDA"}
TICKS = [0.25, 0.5, 1, 2, 5, 10, 20]


def write_report(device: str, sections: dict[str, Section]) -> None:
    (DOCS_DIRECTORY / f"speed-{device}.md").write_text(format_page(device, sections), encoding="utf-8")
    draw_chart(group_results(sections, SPEEDUP_GROUPS), TITLES[device], DOCS_DIRECTORY / f"speed-{device}.png")


def format_page(device: str, sections: dict[str, Section]) -> str:
    lines = [
        f"# {TITLES[device]}\n",
        f"`python -m benchmarks --device {device}` writes this page. [Benchmarks](benchmarks.md) has the method.\n",
        *(f"{machine}.\n" for machine in dict.fromkeys(section.machine for section in sections.values())),
        f"![Each speedup over the fastest peer](speed-{device}.png)",
    ]
    for heading, groups in ("Speedup over the fastest peer", SPEEDUP_GROUPS), ("Cost", COST_GROUPS):
        lines.append("\n" + format_header(heading, "Cases", "Minimum", "Geometric mean", "Maximum"))
        for title, values in group_results(sections, groups).items():
            statistics = (f"{statistic(values):.3g}" for statistic in (min, geometric_mean, max))
            lines.append(format_row([title, len(values), *statistics]))
    for name, section in sections.items():
        lines += [f"\n## {name.capitalize()}\n", textwrap.fill(inspect.cleandoc(section.description), 120) + "\n"]
        lines += format_table(section.comparisons)
    return "\n".join(lines) + "\n"


def group_results(sections: dict[str, Section], groups: dict[str, str]) -> dict[str, list[float]]:
    """The results of each of `groups` that has any, by its title."""
    results: dict[str, list[float]] = {title: [] for title in groups.values()}
    for section in sections.values():
        for comparison in section.comparisons:
            for variant, measurement in comparison.variants.items():
                if measurement.group in groups:
                    results[groups[measurement.group]].append(comparison.compute_result(variant))
    return {title: values for title, values in results.items() if values}


def format_table(comparisons: list[Comparison]) -> Iterator[str]:
    variants = [*dict.fromkeys(variant for comparison in comparisons for variant in comparison.variants)]
    titles = ["Case", *variants]
    if any(comparison.baselines for comparison in comparisons):
        titles.append("Against")
    yield format_header(*titles)
    for comparison in comparisons:
        yield format_row(format_cells(comparison, variants)[: len(titles)])


def format_cells(comparison: Comparison, variants: list[str]) -> list[str]:
    cells = [comparison.case]
    baseline = comparison.fastest_baseline
    for variant in variants:
        if variant in comparison.variants:
            ratio = f"**{comparison.compute_result(variant):.3g}x** " if baseline else ""
            cells.append(ratio + format_measurement(comparison.variants[variant]))
        else:
            cells.append("")
    cells.append(f"{baseline} {format_measurement(comparison.baselines[baseline])}" if baseline else "")
    return cells


def format_measurement(measurement: Measurement) -> str:
    return format_summary(measurement.values) + (f" ({measurement.note})" if measurement.note else "")


def draw_chart(speedups: dict[str, list[float]], title: str, path: Path) -> None:
    from matplotlib.figure import Figure

    figure = Figure(figsize=(10, 1.2 + 0.42 * len(speedups)), layout="constrained")
    axes = figure.subplots()
    for index, values in enumerate(speedups.values()):
        axes.scatter(values, [index] * len(values), alpha=0.45, color="tab:blue", linewidths=0)
    axes.axvline(1, color="gray", linewidth=0.8)
    axes.set(xscale="log", title=title, xlabel="speedup over the fastest peer", ylim=(len(speedups) - 0.5, -0.5))
    axes.set_yticks(range(len(speedups)), list(speedups))
    axes.set_xticks(TICKS, [f"{tick:g}x" for tick in TICKS])
    axes.minorticks_off()
    figure.savefig(path, dpi=100)
