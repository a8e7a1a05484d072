"""Measure ortkit against its targets, and print the results as Markdown."""

import argparse
import dataclasses
import importlib
import json
import pkgutil
import sys
from pathlib import Path

from benchmarks import suites
from benchmarks.harness import Effort, machine
from benchmarks.report import Table

JSON_VERSION = 1

# A trailing underscore lets a suite be named after a keyword.
SUITES = {module.name.rstrip("_"): module.name for module in pkgutil.iter_modules(suites.__path__)}


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("suites", nargs="*", metavar="SUITE", help=f"{', '.join(SUITES)} (all)")
    parser.add_argument("--rounds", type=int, default=Effort.rounds, help="(%(default)s)")
    parser.add_argument(
        "--seconds",
        type=float,
        default=Effort.seconds,
        help="length of one contender's turn in a round (%(default)s)",
    )
    parser.add_argument("--json", type=Path, metavar="FILE", help="also save every sample")
    parser.add_argument("--check", action="store_true", help="exit with 1 if a target is missed")
    arguments = parser.parse_args()
    if unknown := [name for name in arguments.suites if name not in SUITES]:
        parser.error(f"no suite named {unknown[0]!r}; choose from {', '.join(SUITES)}")
    if arguments.rounds < 1:
        parser.error("--rounds must be 1 or more")
    return arguments


def save(path: Path, effort: Effort, results: dict[str, list[Table]]) -> None:
    document = {"version": JSON_VERSION, "machine": machine(), "effort": effort, "suites": results}
    partial = path.with_name(path.name + ".partial")
    partial.write_text(json.dumps(document, indent=1, default=dataclasses.asdict), "utf-8")
    partial.replace(path)


def main() -> int:
    arguments = parse_arguments()
    effort = Effort(arguments.rounds, arguments.seconds)
    print("; ".join(f"{name}: {value}" for name, value in machine().items()))
    results: dict[str, list[Table]] = {}
    for name in arguments.suites or SUITES:
        suite = importlib.import_module(f"{suites.__name__}.{SUITES[name]}")
        results[name] = suite.measure(effort)
        for table in results[name]:
            print(f"\n{table.markdown()}", flush=True)
    if arguments.json:
        save(arguments.json, effort, results)
    missed = [miss for tables in results.values() for table in tables for miss in table.misses()]
    for miss in missed:
        print(f"missed: {miss}", file=sys.stderr)
    return 1 if missed and arguments.check else 0


if __name__ == "__main__":
    sys.exit(main())
