"""The results as Markdown: the means first, then a table for each size and mode."""

import statistics
from collections.abc import Callable, Iterator
from functools import partial

from benchmarks import comparison
from benchmarks.comparison import SPEEDUPS, Quotient
from benchmarks.processes import MIB
from benchmarks.report import Goal, markdown, number, table
from benchmarks.results import SIZES, THAWLINE, Cell, Results, Timing, size_name
from benchmarks.workloads import GROUPS, all_workloads, group_of
from benchmarks.workloads.model import MODES

SYSTEMS = {
    THAWLINE: "Thawline",
    "flink": "Flink streaming",
    "flink-batch": "Flink batch",
    "streams": "Kafka Streams",
    "duckdb": "DuckDB",
}
MODE_TITLES = {
    "lake": "Warm from Iceberg",
    "tight": "Warm from Iceberg in a tight budget",
    "kafka": "Warm from Kafka",
    "live": "Live backlog",
}
LEGEND = """\
Times are medians, with their range. Memory and disk are peaks. A peer's ratio is its time over
Thawline's, except that DuckDB's is Thawline's time over its own. "Over" and "under" mark bounds,
where a peer was stopped before it had an answer. † marks times from different invocations."""
WORKLOADS = all_workloads(1)


def document(results: Results) -> str:
    parts = ["# Benchmark results", f"Measured on {'; and on '.join(results.machines)}."]
    if results.matrix:
        parts.append(LEGEND)
    for title, lines in _sections(results):
        if len(lines) > 1:
            parts += [f"## {title}", table(lines)]
    if results.others:
        parts += ["## Other benchmarks", markdown(results.others)]
    if failures := results.all_failures():
        parts += ["## Failures", "\n".join(f"- {name}: {why}" for name, why in failures.items())]
    return "\n\n".join(parts) + "\n"


def timings_of(results: Results, scale: float, mode: str, system: str) -> dict[str, Timing]:
    """Those that succeeded, by workload."""
    found = {name: results.matrix.get(Cell(name, scale, mode, system)) for name in WORKLOADS}
    return {name: timing for name, timing in found.items() if timing and not timing.error}


def _sections(results: Results) -> Iterator[tuple[str, list[list[str]]]]:
    scales = sorted({cell.scale for cell in results.matrix}, key=lambda s: (s != 1, s))
    for scale in scales:
        yield f"Geometric means, {size_name(scale)} size", _means(results, scale)
        for mode in MODES:
            lines = _tight(results, scale) if mode == "tight" else _beside(results, scale, mode)
            yield f"{MODE_TITLES[mode]}, {size_name(scale)} size", lines
    yield "Ten times the rows", _growth(results)


def _means(results: Results, scale: float) -> list[list[str]]:
    lines = [["Mode", "Peer", "Group", "Queries", "Mean", "Goal", "Least", "Goal"]]
    for mode in MODES:
        ours = timings_of(results, scale, mode, THAWLINE)
        for peer in ("flink", "flink-batch", "streams"):
            ratios = {
                name: Quotient.of(theirs, ours[name])
                for name, theirs in timings_of(results, scale, mode, peer).items()
                if name in ours and WORKLOADS[name].has_goals
            }
            each_goal, mean_goal = SPEEDUPS.get((mode, peer), (None, None))
            for group in (*GROUPS, "all"):
                if among := {n: r for n, r in ratios.items() if group in (group_of(n), "all")}:
                    _, worst = min((ratio.value, name) for name, ratio in among.items())
                    mean = Quotient.mean(list(among.values())).against(mean_goal)
                    least = f"{among[worst].against(each_goal)} ({worst})"
                    labels = [MODE_TITLES[mode], SYSTEMS[peer], group, str(len(among))]
                    lines.append([*labels, mean, _text(mean_goal), least, _text(each_goal)])
    return lines


def _beside(results: Results, scale: float, mode: str) -> list[list[str]]:
    lines = [["Query", "System", "Time", "CPU", "Memory", "Disk", "Records/s", "Ratio", "Goal"]]
    timings = {system: timings_of(results, scale, mode, system) for system in SYSTEMS}
    for name, workload in WORKLOADS.items():
        ours = timings[THAWLINE].get(name)
        for system, title in SYSTEMS.items():
            if not (timing := timings[system].get(name)):
                continue
            ratio, goal = "", None
            if ours and system == "duckdb":
                goal = comparison.AGGREGATE_OVER_DUCKDB if workload.is_aggregate else None
                ratio = Quotient.of(ours, timing).against(goal)
            elif ours and system != THAWLINE:
                goal = SPEEDUPS.get((mode, system), [None])[0] if workload.has_goals else None
                ratio = Quotient.of(timing, ours).against(goal)
            rate = "" if timing.is_cut_short else number((timing.records or 0) / timing.median)
            lines.append([name, title, *_usage(timing), rate, ratio, _text(goal)])
    return lines


def _tight(results: Results, scale: float) -> list[list[str]]:
    resident_goal, time_goal = comparison.RESIDENT_OVER_BUDGET, comparison.TIGHT_OVER_LAKE
    ratios = [f"Resident ÷ budget, {resident_goal}", f"Time ÷ that in 4 GiB, {time_goal}"]
    lines = [["Query", "Time", "CPU", "Memory", "Disk", "Budget", "State ÷ budget", *ratios]]
    roomy = timings_of(results, scale, "lake", THAWLINE)
    for name, tight in timings_of(results, scale, "tight", THAWLINE).items():
        assert tight.budget_bytes
        state = number((tight.state_bytes or 0) / tight.budget_bytes)
        resident = Quotient(tight.peak_resident_bytes / tight.budget_bytes).against(resident_goal)
        slower = Quotient.of(tight, roomy[name]).against(time_goal) if name in roomy else ""
        lines.append([name, *_usage(tight), _mib(tight.budget_bytes), state, resident, slower])
    return lines


def _growth(results: Results) -> list[list[str]]:
    goal = comparison.TEN_TIMES_THE_ROWS
    lines = [["Query", "Mode", "Usual", "Large", f"Ratio, {goal}", "Memory when large"]]
    ours: Callable[[float, str], dict[str, Timing]] = partial(timings_of, results, system=THAWLINE)
    # Not `tight`, whose budget grows with the rows.
    for mode in ("lake", "kafka", "live"):
        usual = ours(SIZES["usual"], mode)
        for name, large in ours(SIZES["large"], mode).items():
            if name in usual:
                ratio = Quotient.of(large, usual[name]).against(goal)
                times = [_time(usual[name]), _time(large)]
                lines.append([name, mode, *times, ratio, _mib(large.peak_resident_bytes)])
    return lines


def _usage(timing: Timing) -> list[str]:
    cpu = statistics.median(run.cpu_seconds for run in timing.runs)
    disk = max(run.peak_disk_bytes for run in timing.runs)
    return [_time(timing), f"{number(cpu)} s", _mib(timing.peak_resident_bytes), _mib(disk)]


def _time(timing: Timing) -> str:
    text = f"{number(timing.median)} s"
    if timing.is_cut_short:
        return f"over {text}"
    if len(timing.runs) > 1:
        text += f" ({number(min(timing.seconds))} to {number(max(timing.seconds))})"
    return text if timing.is_checked else f"{text}, unchecked"


def _mib(count: int) -> str:
    return f"{count / MIB:,.0f} MiB"


def _text(goal: Goal | None) -> str:
    return str(goal or "")
