"""What should cost next to nothing: a tiny job, idle jobs, and starting a command."""

import json
import subprocess
import time
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from benchmarks import datasets, thawline, warming
from benchmarks.processes import running
from benchmarks.report import Goal, Measurement
from benchmarks.results import THAWLINE
from benchmarks.testbed import Testbed
from benchmarks.thawline import JOB, VIEW
from benchmarks.usage import Meter
from benchmarks.workloads import state
from harness.client import INITIALIZE
from harness.environment import BINARY, LOOPBACK, child_environment
from harness.job import Job

TINY = state.group_by(rows=1000, keys=250)
SECONDS_TO_LIVE = Goal("at most", 1)
IDLE_JOBS = 100
IDLE_SECONDS = 10
IDLE_PERCENT_OF_A_CORE = Goal("at most", 5)
COMMAND_MS = Goal("at most", 50)
COMMAND_RUNS = 7


def small_things(testbed: Testbed) -> Iterator[Measurement]:
    if THAWLINE not in testbed.systems:
        return
    from_kafka = thawline.kafka_script(testbed.broker, TINY, testbed.broker.history_topic)
    for source, sql in (("a lake", None), ("Kafka", from_kafka)):
        timing = warming.warm(testbed, TINY, sql=sql)
        subject = f"1,000 rows from {source}, submit to live"
        yield replace(timing.as_measurement(subject), goal=SECONDS_TO_LIVE)
    yield _idle_jobs(testbed, from_kafka)
    yield from _commands(testbed, from_kafka)


def _idle_jobs(testbed: Testbed, sql: str) -> Measurement:
    with testbed.scratch() as directory, thawline.serve(directory) as first:
        jobs = [Job(first.server, f"idle-{number}") for number in range(IDLE_JOBS)]
        for job in jobs:
            thawline.submit(job, sql)
        for job in jobs:
            job.wait_for_state("live")
        # What follows a bootstrap, such as compaction, is not idling.
        time.sleep(2)
        with Meter(first.server.process.pid, directory) as meter:
            time.sleep(IDLE_SECONDS)
    return Measurement(
        f"{IDLE_JOBS} idle live jobs",
        [100 * meter.usage.cpu_seconds / meter.usage.seconds],
        "% of a core",
        goal=IDLE_PERCENT_OF_A_CORE,
        peak_resident_bytes=meter.usage.peak_resident_bytes,
    )


def _commands(testbed: Testbed, sql: str) -> Iterator[Measurement]:
    times: dict[tuple[str, str], list[float]] = defaultdict(list)
    with testbed.scratch() as directory:
        (script := directory / "job.sql").write_text(sql)
        store = ["--checkpoint-url", (directory / "store").as_uri()]
        with thawline.serve(directory, store) as job:
            for _ in range(COMMAND_RUNS):
                for name, arguments in _calls(testbed, script).items():
                    times[name, "until it exits"].append(_ms_to_exit(job, name, arguments))
                    if name == "job submit":
                        job.wait_for_state("live")
                anywhere = f"--listen={LOOPBACK}:0"
                for name, arguments in {
                    "serve": [anywhere, f"--data-dir={directory / 'other'}"],
                    "demo": [anywhere],
                    "mcp": [f"--url={job.server.url}"],
                }.items():
                    times[name, "until its first line"].append(
                        _ms_to_first_line(name, arguments, directory)
                    )
    for (name, note), samples in times.items():
        yield Measurement(f"`thawline {name}`", samples, "ms", goal=COMMAND_MS, note=note)


def _calls(testbed: Testbed, script: Path) -> dict[str, list[str]]:
    """In the order of a job's life."""
    (table,) = TINY.tables
    topic = testbed.broker.history_topic(table)
    return {
        "--help": [],
        "--version": [],
        "key create": ["reader", f"--allow={JOB}"],
        "inspect": [
            f"--table={datasets.stored(table).metadata_location}",
            f"--topic={topic}",
            f"--bootstrap-servers={testbed.broker.address}",
        ],
        "job explain": [str(script)],
        "job submit": [JOB, str(script)],
        "job list": [],
        "job show": [JOB],
        "get": [f"{JOB}.{VIEW}", "account_id=1"],
        "sql": [f"SELECT * FROM {JOB}.{VIEW} WHERE account_id = 1"],
        "job checkpoint": [JOB],
        "job skip": [JOB, f"{topic}:0:0"],
        "job pause": [JOB],
        "job resume": [JOB],
        "job delete": [JOB],
    }


def _ms_to_exit(job: Job, name: str, arguments: list[str]) -> float:
    environment = child_environment({"THAWLINE_URL": job.server.url})
    start = time.perf_counter()
    command = [str(BINARY), *name.split(), *arguments]
    done = subprocess.run(command, env=environment, capture_output=True, text=True, check=False)
    elapsed = time.perf_counter() - start
    # The job has not failed, so the server answers a skip with a refusal.
    if bool(done.returncode) != (name == "job skip"):
        raise RuntimeError(f"`{name}` exited with status {done.returncode}: {done.stderr}")
    return 1000 * elapsed


def _ms_to_first_line(name: str, arguments: list[str], directory: Path) -> float:
    start = time.perf_counter()
    temporary = {"TMPDIR": str(directory)}
    with running([BINARY, name, *arguments], directory / f"{name}.log", temporary) as child:
        if name == "mcp":
            child.tell(json.dumps(INITIALIZE))
        child.line(timeout=60)
        return 1000 * (time.perf_counter() - start)
