"""Time Thawline beside its peers, check that the answers agree, and print Markdown tables.

Exits with 1 if a benchmark fails or an answer differs. A missed goal only shows in the tables.
"""

import argparse
import os
import re
import signal
import sys
import time
import traceback
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from pathlib import Path

from benchmarks import (
    chart,
    cluster,
    formats,
    lakes,
    operations,
    serving,
    small_things,
    tables,
    tools,
)
from benchmarks.matrix import Matrix
from benchmarks.report import Measurement, progress
from benchmarks.results import SIZES, THAWLINE, Results, size_name, summary_of
from benchmarks.testbed import Testbed
from benchmarks.workloads import GROUPS, all_workloads, group_of
from benchmarks.workloads.model import MODES
from harness.environment import BINARY

PEERS = ("duckdb", "flink", "flink-batch", "redis", "streams")
OTHERS: dict[str, Callable[[Testbed], Iterator[Measurement]]] = {
    "small-things": small_things.small_things,
    "s3": lakes.from_s3,
    "equality-deletes": lakes.equality_deletes,
    "formats": formats.formats,
    "cluster": cluster.cluster,
    "serving": serving.serving,
    "restart": operations.restart,
    "checkpoint": operations.checkpoint,
}


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="scripts/bench", description=__doc__)
    add = parser.add_argument

    def add_list(flag: str, item: Callable[[str], object], default: str, more: str = "") -> None:
        def items(text: str) -> list[object]:
            return [item(word) for word in text.split(",")]

        add(flag, type=items, default=default, metavar="LIST", help=f"some of {default}{more}")

    names = f"a group ({', '.join(GROUPS)}), a query of --list, or {', '.join(OTHERS)}"
    add("names", nargs="*", type=_one_of(*_names()), metavar="NAME", help=f"{names} (default: all)")
    add_list("--sizes", lambda s: SIZES.get(s) or _positive(s), ",".join(SIZES), ", or factors")
    add_list("--modes", _one_of(*MODES), ",".join(MODES))
    add_list("--peers", _one_of(*PEERS, "none"), ",".join(PEERS), ", or none")
    add("--runs", type=_count, default=3, metavar="N", help="Thawline's runs (default: 3)")
    add("--peer-runs", type=_count, default=1, metavar="N", help="each peer's runs (default: 1)")
    add("--peer-timeout", type=_positive, metavar="SECONDS", help="stop a peer's query after this")
    add("--peers-only", action="store_true", help="leave Thawline out")
    add("--no-check", action="store_true", help="do not read Thawline's whole view, for profiling")
    results = tools.BENCH_CACHE / "results" / time.strftime("%Y%m%d-%H%M%S.json")
    add("--json", type=Path, default=results, metavar="FILE", help="where to write the results")
    add("--out", type=Path, metavar="DIR", help="write benchmarks.md and benchmarks.svg there")
    add("--render", type=Path, nargs="+", metavar="FILE", help="only show these; later files win")
    add("--list", action="store_true", help="only list the queries")
    arguments = parser.parse_args()
    if missing := [str(path) for path in arguments.render or [] if not path.is_file()]:
        parser.error(f"no such file: {', '.join(missing)}")
    if not (arguments.render or arguments.list or arguments.peers_only or BINARY.is_file()):
        parser.error(f"{BINARY} does not exist; build it, or set THAWLINE_BIN")
    return arguments


def _spellings(workload: str) -> set[str]:
    """`state/top-n` also answers to `state` and to `top-n`."""
    return {workload, *workload.split("/")}


def _names() -> set[str]:
    return set(OTHERS).union(*map(_spellings, tables.WORKLOADS))


def _one_of(*known: str) -> Callable[[str], str]:
    def checked(word: str) -> str:
        if word not in known:
            raise argparse.ArgumentTypeError(f"unknown name: {word}")
        return word

    return checked


def _positive(text: str) -> float:
    if not float(text) > 0:
        raise argparse.ArgumentTypeError(f"{text} is not positive")
    return float(text)


def _count(text: str) -> int:
    _positive(text)
    return int(text)


def machine() -> str:
    model = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    gib = round(os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") / 2**30)
    cores = len(os.sched_getaffinity(0))
    return f"{cores} cores ({model[1] if model else os.uname().machine}) with {gib} GiB"


def run(arguments: argparse.Namespace, results: Results) -> None:
    # Being terminated, like Ctrl-C, must stop the broker and the servers.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    names = set(arguments.names) or _names()
    results.machines.append(machine())
    with ExitStack() as cleanup:
        cleanup.callback(progress, f"wrote {arguments.json}")
        cleanup.callback(results.save, arguments.json)
        testbed = Testbed(
            cleanup,
            set(arguments.peers) | (set() if arguments.peers_only else {THAWLINE}),
            runs=arguments.runs,
            peer_runs=arguments.peer_runs,
            peer_timeout_seconds=arguments.peer_timeout,
            checks_answers=not arguments.no_check,
        )
        for testbed.scale in arguments.sizes:
            chosen = {
                n: w for n, w in all_workloads(testbed.scale).items() if names & _spellings(n)
            }
            for group in GROUPS:
                if workloads := {n: w for n, w in chosen.items() if group_of(n) == group}:
                    Matrix(testbed, results, workloads).run(arguments.modes)
                    results.save(arguments.json)
        testbed.scale = 1 if 1 in arguments.sizes else arguments.sizes[0]
        for name in filter(names.__contains__, OTHERS):
            run_other(name, testbed, results)


def run_other(name: str, testbed: Testbed, results: Results) -> None:
    title = name if testbed.scale == 1 else f"{name} ({size_name(testbed.scale)})"
    progress(title)
    results.others[title] = []
    try:
        for measurement in OTHERS[name](testbed):
            results.others[title].append(measurement)
    except Exception as error:
        # The other benchmarks are still worth their time.
        traceback.print_exc()
        results.failures[title] = summary_of(error)


def publish(results: Results, directory: Path | None) -> None:
    print(document := tables.document(results), end="")
    if directory:
        directory.mkdir(parents=True, exist_ok=True)
        (directory / "benchmarks.md").write_text(document)
        if picture := chart.svg(results):
            (directory / "benchmarks.svg").write_text(picture)


def main() -> int:
    arguments = parse_arguments()
    if arguments.list:
        print("\n".join(tables.WORKLOADS))
        return 0
    results = Results()
    if arguments.render:
        for path in arguments.render:
            results.load(path)
    else:
        run(arguments, results)
    publish(results, arguments.out)
    return 1 if results.all_failures() else 0


if __name__ == "__main__":
    sys.exit(main())
