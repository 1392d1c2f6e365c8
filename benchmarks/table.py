"""Turns samples into rows with a ratio and a target, and rows into Markdown."""

from collections.abc import Iterator
from dataclasses import dataclass
from statistics import median
from typing import Any

from benchmarks.sizes import Sizes

# By figure, then by system: one value per round.
Samples = dict[str, dict[str, list[float]]]

COLUMNS = {
    "waypost": "Waypost",
    "dbos": "DBOS",
    "dbos_polling": "DBOS, 10 ms poll",
    "langgraph": "LangGraph",
    "floor": "One INSERT",
}
SEARCHES = {
    "search_amount": "an amount that one has",
    "search_common": "words that all have",
    "search_far": "a word that only the last tenth have",
    "search_nothing": "words that none has",
    "search_decided": "a decider and a reason",
    "search_late": "a late page of a search",
    "late_page": "a late page by amount",
}


@dataclass(frozen=True)
class Row:
    figure: str
    title: str
    unit: str
    # The figure and the systems that Waypost's is divided by, round by round. Of several, the highest counts.
    base: tuple[str, ...] = ()
    base_title: str = ""
    at_most: float | None = None
    at_least: float | None = None


def rows(sizes: Sizes) -> Iterator[Row]:
    yield Row("step", "Time per no-op step", "ms", ("step", "dbos"), "DBOS", 0.6)
    yield Row("tool", "Time per writing tool call, intent included", "ms", ("step", "dbos"), "a DBOS step", 1.3)
    yield Row("generate", "Time per metered `generate`", "ms", ("generate", "dbos"), "DBOS", 2)
    yield Row("turn", f"Time per turn of a tool loop, over {sizes.turns}", "ms", ("turn", "dbos"), "DBOS", 2)
    title = f"Time per child run, {sizes.children} spawned and awaited"
    yield Row("child", title, "ms", ("child", "dbos"), "DBOS", 1.2)
    yield Row("guard", "Time per no-op step, with the guard", "ms", ("unguarded", "waypost"), "without it", 1.05)
    yield Row("async_step", "Time per no-op async step", "ms", ("plain_step", "waypost"), "a plain step", 1.2)
    for name, most in (("threads", 30), ("connections", 15)):
        yield Row(f"gathered_{name}", f"Worker {name}, with {sizes.gathered:,} gathered steps", "", at_most=most)
    both = ("throughput", "dbos", "dbos_polling")
    title = f"Steps per second, {sizes.runs} runs of 10 steps"
    yield Row("throughput", title, "", both, "the faster DBOS", at_least=1.3)
    yield Row("submit", "Submit to first step, idle", "ms", ("submit", "dbos"), "DBOS", 0.1)
    yield Row("decision", "Decision to next step, idle", "ms", ("decision", "dbos"), "DBOS")
    yield Row("replay", f"Replay of {sizes.replayed:,} finished steps", "ms", ("replay", "dbos"), "DBOS", 1 / 30)
    title = f"Fork at step {sizes.replayed:,}, until the copy is committed"
    yield Row("fork", title, "ms", ("fork_replay", "waypost"), "that run's replay", 5)
    yield Row("storage", "Storage per step with a 1 KB result, indexes included", "KB", at_most=2.5)
    yield Row("storage_growth", f"The same at {sizes.stored:,} steps against {sizes.short:,}", "×", at_most=1.2)
    yield Row("length", f"Time per step at {sizes.long:,} steps against {sizes.short:,}", "×", at_most=1.2)
    title, git = f"A step that changes one of {sizes.files:,} files of 10 KB", ("workspace_git", "waypost")
    yield Row("workspace_step", title, "ms", git, "`git add -A` and `git commit`", 3)
    yield Row("workspace_storage", "Storage for that step, indexes included", "KB", at_most=100)
    yield Row("workspace_first", "Storing all those files", "s")
    yield Row("workspace_restore", "Restoring them on a worker that has none", "s")
    title = f"Model calls per second, {sizes.runs} runs under one provider and daily cap"
    yield Row("shared", title, "", ("unshared", "waypost"), "sharing nothing", at_least=0.8)
    for figure, title, count in (
        ("turns_time", "Time per turn", sizes.many_turns),
        ("turns_storage", "Storage per turn", sizes.many_turns),
        ("children_time", "Time per child", sizes.many_children),
        ("looped_sleeps_time", "Time per sleep in a `loop`", sizes.many_sleeps),
        ("sleeps_time", "Time per sleep in a `for`", sizes.many_sleeps),
    ):
        yield Row(figure, f"{title}, at {count:,} against {count // 10:,}", "×", at_most=1.2)
    yield Row("stream_token", f"A token from the model to a reader, median, {sizes.runs} streams open", "ms")
    yield Row("stream_token_slow", "The same, 99th percentile", "ms", at_most=150)
    idle = ("stream_idle", "waypost")
    yield Row("stream_open", f"Inbox over HTTP, with {sizes.runs} open streams of waiting runs", "ms", idle, "idle", 2)
    yield Row("stream_busy", f"The same, with {sizes.runs} readers of one answer being written", "ms", idle, "idle", 2)
    yield Row("stream_connections", f"Connections of `web`, with {sizes.runs} open streams", "", at_most=18)
    for name, limit in (("show", 1.5), ("submit", 2)):
        base = ("empty_command", "waypost")
        yield Row(f"{name}_command", f"`{name}`, start to exit", "ms", base, "an empty Django command", limit)
    yield Row("waiting_runs", "Runs left waiting", "")
    for name, unit, limit in (("memory", "MB", 1.05), ("threads", "", 1.05), ("connections", "", 1.05)):
        yield Row(f"idle_{name}", f"Worker {name}, idle", unit)
        yield Row(
            f"waiting_{name}", f"Worker {name}, with those runs", unit, (f"idle_{name}", "waypost"), "idle", limit
        )
    calling = f"with {sizes.runs} runs inside a model call"
    yield Row("calling_memory", f"Worker memory, {calling}", "MB", at_most=1000)
    yield Row("calling_connections", f"Worker connections, {calling}", "", at_most=30)
    yield Row("backlog_seconds", f"Draining {sizes.backlog:,} queued runs of one step", "s")
    yield Row("backlog_broker", "Most messages in the broker meanwhile", "", at_most=200)
    yield Row("backlog_decision", "Decision to next step meanwhile, slowest of five", "ms")
    yield Row("tenant_idle", "A tenant's submit to first step, idle", "ms")
    yield Row("tenant_length", "Length of one run of another tenant's backlog", "ms")
    title = f"That submit to first step, behind {sizes.tenant_backlog:,} queued runs of the other"
    yield Row("tenant_behind", title, "ms", ("tenant_allowed", "waypost"), "twice idle plus that length", 1)
    yield Row("tenant_left", "Of those, still queued after the last measurement", "")
    for task in ("sweep", "claim", "inbox", "run_list", "overview"):
        title, (small, large) = task.replace("_", " ").capitalize(), sizes.crowds
        yield Row(f"{task}_small", f"{title}, {small:,} runs waiting", "ms")
        base = (f"{task}_small", "waypost")
        yield Row(f"{task}_large", f"{title}, {large:,} runs waiting", "ms", base, f"at {small:,}", 2)
    for figure, title in SEARCHES.items():
        yield Row(figure, f"Inbox of {sizes.waiting:,} requests: {title}", "ms", at_most=200)


def summarise(samples: Samples, sizes: Sizes) -> list[dict[str, Any]]:
    return [_summary(row, samples) for row in rows(sizes) if row.figure in samples]


def _summary(row: Row, samples: Samples) -> dict[str, Any]:
    medians = {system: median(values) for system, values in samples[row.figure].items()}
    ratio = _ratio(row, samples)
    judged = ratio if row.base else medians["waypost"]
    holds = None
    if judged is not None and row.at_most is not None:
        holds = judged <= row.at_most
    elif judged is not None and row.at_least is not None:
        holds = judged >= row.at_least
    return {
        "name": row.figure,
        "title": row.title,
        "unit": row.unit,
        "medians": medians,
        "ratio": ratio,
        "ratio_to": row.base_title or None,
        "at_most": row.at_most,
        "at_least": row.at_least,
        "holds": holds,
        "samples": samples[row.figure],
    }


def _ratio(row: Row, samples: Samples) -> float | None:
    """The median of the rounds' ratios, which a machine whose speed drifts disturbs least."""
    found = samples.get(row.base[0], {}) if row.base else {}
    bases = [found[system] for system in row.base[1:] if system in found]
    if not bases:
        return None
    pairs = zip(samples[row.figure]["waypost"], max(bases, key=median), strict=True)
    return median(ours / theirs for ours, theirs in pairs)


def markdown(report: dict[str, Any]) -> str:
    systems = [system for system in COLUMNS if any(system in row["medians"] for row in report["rows"])]
    header = ["Workload", *(COLUMNS[system] for system in systems), "Ratio", "Target", "Holds"]
    lines = [header, ["---"] * len(header), *(_cells(row, systems) for row in report["rows"])]
    return "\n".join([*(f"| {' | '.join(cells)} |" for cells in lines), "", _conditions(report)])


def _cells(row: dict[str, Any], systems: list[str]) -> list[str]:
    medians = row["medians"]
    figures = [f"{_number(medians[one])} {row['unit']}".strip() if one in medians else "" for one in systems]
    ratio = "" if row["ratio"] is None else f"{_number(row['ratio'])} × {row['ratio_to']}"
    target = "".join(f"{sign} {_number(row[end])}" for end, sign in (("at_most", "≤"), ("at_least", "≥")) if row[end])
    return [row["title"], *figures, ratio, target, {True: "yes", False: "no", None: ""}[row["holds"]]]


def _number(value: float) -> str:
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}" if value >= 1 else f"{value:.2g}"


def _conditions(report: dict[str, Any]) -> str:
    machine, load = report["machine"], report["load_average"]
    server = dict(machine["postgresql"])
    version = server.pop("server_version").split()[0]
    return (
        f"{machine['processor']}, {machine['cores']} cores, {machine['memory_gb']} GB, {machine['system']}; "
        f"load average {load['before']:.1f} before and at most {load['highest']:.1f} during the run, "
        f"which took {report['seconds']:.0f} s.\n"
        f"PostgreSQL {version} with {', '.join(f'{name} {value}' for name, value in server.items())}.\n"
        f"Python {machine['python']}, {', '.join(f'{name} {number}' for name, number in report['versions'].items())}."
    )
