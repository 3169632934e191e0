"""Runs the speed matrix, and rewrites its page and chart in docs/. Sections that are left out keep their results."""

import argparse
from pathlib import Path

from benchmarks import fits, inference, interfaces, memory, peers, report, results, timing, trees
from benchmarks.results import BenchmarkOptions

SECTIONS = {
    "stumps": fits.time_stumps,
    "trees": trees.time_trees,
    "options": trees.time_options,
    "classes": trees.time_many_classes,
    "family": fits.time_family,
    "inference": inference.time_inference,
    "interfaces": interfaces.time_interfaces,
    "commands": interfaces.time_commands,
    "overheads": interfaces.time_overheads,
    "memory": memory.measure_peaks,
}


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("sections", nargs="*", default=[*SECTIONS], help=f"of {', '.join(SECTIONS)}; or none")
    parser.add_argument("--device", choices=peers.PEERS, default="cpu", help="cuda also needs CuPy")
    parser.add_argument("--data", type=Path, help="the directory of public sets; without it they are left out")
    parser.add_argument("--tables", nargs="+", help="time these instead, and write nothing: ROWSxFEATURES[:KIND]")
    arguments = parser.parse_args()
    if unknown := {*arguments.sections} - {*SECTIONS, "none"}:
        parser.error(f"there is no section {min(unknown)!r}; choose from {', '.join(SECTIONS)}")
    return arguments


def run_section(name: str, options: BenchmarkOptions) -> results.Section:
    machine = timing.describe_machine(options.device, *peers.PEERS[options.device])
    section = results.Section(SECTIONS[name].__doc__, machine, [])
    for comparison in SECTIONS[name](options):
        section.comparisons.append(comparison)
        timing.print_row(report.format_cells(comparison, [*comparison.variants]))
    return section


def main() -> None:
    arguments = parse_arguments()
    options = BenchmarkOptions(arguments.device, arguments.data, arguments.tables)
    sections = results.load_results(options.device)
    for name in SECTIONS:
        if name in arguments.sections:
            sections[name] = run_section(name, options)
            sections = {key: sections[key] for key in SECTIONS if key in sections}
            if not options.tables:
                results.save_results(options.device, sections)
    if not options.tables:
        report.write_report(options.device, sections)


if __name__ == "__main__":
    main()
