"""Measure ortkit against its targets, and print the results as Markdown."""

import argparse
import dataclasses
import json
import sys
import time
import traceback
from pathlib import Path

from benchmarks import page, suites
from benchmarks.harness import Effort, in_fresh_process, machine
from benchmarks.report import Table

JSON_VERSION = 1


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    names = ", ".join(suites.NAMES)
    parser.add_argument("suites", nargs="*", metavar="SUITE", help=f"{names} (all)")
    parser.add_argument("--write", action="store_true", help="update docs/benchmarks.md and .svg")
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
    if unknown := [name for name in arguments.suites if name not in suites.NAMES]:
        parser.error(f"no suite named {unknown[0]!r}; choose from {names}")
    if arguments.rounds < 1:
        parser.error("--rounds must be 1 or more")
    return arguments


def save(path: Path, effort: Effort, results: dict[str, list[Table]]) -> None:
    document = {"version": JSON_VERSION, "machine": machine(), "effort": effort, "suites": results}
    page.write_whole(path, json.dumps(document, indent=1, default=dataclasses.asdict))


def run_suite(name: str, effort: Effort, write: bool) -> list[Table]:
    start = time.perf_counter()
    # Apart, so that neither a suite's crash nor its threads and memory reach the next one.
    tables = in_fresh_process(suites.measure, name, effort)
    print(f"\n## {name} ({time.perf_counter() - start:.0f} s)")
    for table in tables:
        print(f"\n{table.markdown()}", flush=True)
    if write:
        page.update(page.PAGE, name, tables)
    return tables


def main() -> int:
    arguments = parse_arguments()
    effort = Effort(arguments.rounds, arguments.seconds)
    print(page.machine_line(), flush=True)
    results: dict[str, list[Table]] = {}
    failed = []
    for name in arguments.suites or suites.NAMES:
        try:
            results[name] = run_suite(name, effort, arguments.write)
        except (Exception, SystemExit):
            traceback.print_exc()
            failed.append(name)
        if arguments.json:
            save(arguments.json, effort, results)
    missed = [
        f"{name}: {miss}"
        for name, tables in results.items()
        for table in tables
        for miss in table.misses()
    ]
    for miss in missed:
        print(f"missed in {miss}", file=sys.stderr)
    for name in failed:
        print(f"failed, so the page keeps its old figures: {name}", file=sys.stderr)
    return 1 if failed or (missed and arguments.check) else 0


if __name__ == "__main__":
    sys.exit(main())
