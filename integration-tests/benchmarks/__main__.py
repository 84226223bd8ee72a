"""Time Thawline beside its peers, check that the answers agree, and print a Markdown table.

Exits with 1 if a benchmark fails or an answer differs. A missed goal only shows in the table.
"""

import argparse
import json
import os
import re
import signal
import sys
import time
import traceback
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from pathlib import Path

from benchmarks import backlog, formats, lakes, nexmark, operations, serving, tools, warm
from benchmarks.nexmark_queries import QUERIES
from benchmarks.report import Measurement, markdown, progress
from benchmarks.testbed import PEERS, THAWLINE, Testbed
from harness.client import Json
from harness.environment import BINARY

BENCHMARKS: dict[str, Callable[[Testbed], Iterator[Measurement]]] = {
    "group-by": warm.group_by,
    "tpch-join": warm.tpch_join,
    "latest-row": warm.latest_row,
    "top-n": warm.top_n,
    "large-join": warm.large_join,
    "s3": lakes.from_s3,
    "equality-deletes": lakes.equality_deletes,
    "kafka-backlog": backlog.kafka_backlog,
    "formats": formats.formats,
    "nexmark-warm": nexmark.warm,
    "nexmark-live": nexmark.live,
    "serving": serving.serving,
    "restart": operations.restart,
    "checkpoint": operations.checkpoint,
}


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="scripts/bench", description=__doc__)
    add = parser.add_argument
    add("names", nargs="*", metavar="NAME", help=f"{', '.join(BENCHMARKS)} (default: all)")
    add("--scale", type=float, default=1.0, metavar="F", help="multiplies rows and keys")
    add("--peers", default=",".join(PEERS), metavar="LIST", help="some of %(default)s, or none")
    add("--queries", default="", metavar="LIST", help=f"for Nexmark, some of {','.join(QUERIES)}")
    add("--peers-only", action="store_true", help="leave Thawline out")
    add("--runs", type=int, default=3, metavar="N", help="runs to take the median of (default: 3)")
    results = tools.BENCH_CACHE / "results" / time.strftime("%Y%m%d-%H%M%S.json")
    add("--json", type=Path, default=results, metavar="FILE", help="where to write the results")
    arguments = parser.parse_args()

    arguments.systems = set(arguments.peers.split(",")) - {"none"}
    arguments.queries = set(arguments.queries.split(",")) - {""}
    unknown = (set(arguments.names) - set(BENCHMARKS)) | (arguments.systems - set(PEERS))
    if unknown := unknown | (arguments.queries - set(QUERIES)):
        parser.error(f"unknown name: {', '.join(sorted(unknown))}")
    if arguments.scale <= 0 or arguments.runs <= 0:
        parser.error("--scale and --runs must be positive")
    if not arguments.peers_only:
        if not BINARY.is_file():
            parser.error(f"{BINARY} does not exist; build it, or set THAWLINE_BIN")
        arguments.systems.add(THAWLINE)
    return arguments


def machine() -> Json:
    model = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    return {
        "cpu": model[1] if model else os.uname().machine,
        "cores": len(os.sched_getaffinity(0)),
        "memory_gib": round(os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") / 2**30),
        "load_average_at_start": os.getloadavg()[0],
    }


def main() -> int:
    arguments = parse_arguments()
    # Being terminated, like Ctrl-C, must stop the broker and the servers.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    # The broker's default options favour a quick start over speed.
    os.environ.setdefault("THAWLINE_KAFKA_JAVA_OPTS", "-Xms1g -Xmx1g")
    setting = {"scale": arguments.scale, **machine()}
    results: dict[str, list[Measurement]] = {}
    failures: dict[str, str] = {}

    def publish() -> None:
        print(markdown(results))
        print("\nScale {scale:g} on {cores} cores ({cpu}) with {memory_gib} GiB.".format(**setting))
        for name, failure in failures.items():
            print(f"\n**{name} failed:** {failure}")
        benchmarks = {name: [m.as_json() for m in rows] for name, rows in results.items()}
        document = {**setting, "benchmarks": benchmarks, "failures": failures}
        arguments.json.parent.mkdir(parents=True, exist_ok=True)
        arguments.json.write_text(json.dumps(document, indent=2) + "\n")
        progress(f"wrote {arguments.json}")

    with ExitStack() as cleanup:
        cleanup.callback(publish)
        testbed = Testbed(cleanup, arguments.systems, arguments.scale, arguments.runs)
        testbed.queries = arguments.queries
        for name in arguments.names or BENCHMARKS:
            progress(f"== {name}")
            results[name] = []
            try:
                for measurement in BENCHMARKS[name](testbed):
                    results[name].append(measurement)
            except Exception as error:
                # The other benchmarks are still worth their time.
                traceback.print_exc()
                failures[name] = f"{type(error).__name__}: {error}".splitlines()[0].rstrip(":")
    return 1 if failures else 0


if __name__ == "__main__":
    sys.exit(main())
