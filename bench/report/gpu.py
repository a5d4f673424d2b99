"""The sections that come from the GPU kit."""

import math

from bench.jobs import FAILED, HUNG, PASSED, PENDING, Figures
from bench.report.tables import MISSING, Origins, Records, figures_of, number, table
from bench.speed import CONTENDERS, OURS
from bench.workloads import MEASURED, Case

# By the first word of their jobs' names.
CHECKS = {
    "numerical": "Numerical tests on one rank, against the interpreter",
    "sanitizer": "A sample of them under compute-sanitizer",
    "probes": "The emulator's instructions, against the hardware's",
    "ranks": "Numerical tests with several ranks on one GPU, through NCCL",
    "compile": "Cold compiles, ours and the peers'",
    "speed": "Speed beside PyTorch and JAX",
    "steps": "`tdsl bench` on the transformer layer",
}

NEVER_RUN = """\
**Nothing has run on a GPU yet, so there is no figure for speed.** The tests run generated code in the
[emulator](emulator.md), and build it with nvcc. These wait for a GPU:
"""

SPEED = """\
## {title}

{explanation} *Ratio* is our time over the fastest peer's, so under 1 is a win. *Ceiling* is our share
of the copy bandwidth or matmul rate that the same job measured, whichever bounds the case.

{table}"""

CLOCKS = {
    "call_seconds": (
        "Time for a call",
        "Microseconds between CUDA events, for back-to-back calls.",
    ),
    "busy_seconds": ("Time on the device", "Microseconds in kernels and copies, with no gaps."),
}

COLUMNS = (OURS, *(name for name in CONTENDERS if name != OURS))


def compile_seconds(records: Records, case: Case) -> dict[str, float]:
    found = {name: figures_of(records, f"compile/{case.name}/{name}") for name in COLUMNS}
    return {name: figures["seconds"] for name, figures in found.items() if figures}


def status(records: Records) -> str:
    heading = "## What has run on a GPU\n\n"
    if all(record["status"] == PENDING for record in records.values()):
        return heading + NEVER_RUN + "".join(f"\n- {check}" for check in CHECKS.values())
    origins, rows = Origins(records), []
    for kind, check in CHECKS.items():
        names = [name for name in records if name.partition("/")[0] == kind]
        statuses = [records[name]["status"] for name in names]
        counts = [statuses.count(status) for status in (PASSED, FAILED, HUNG, PENDING)]
        rows.append([check + origins.mark(names), *counts])
    wrong = [f"- `{n}` {r['status']}" for n, r in records.items() if r["status"] in (FAILED, HUNG)]
    paragraphs = [
        f"{origins.sentence()} Nothing has run on several GPUs.",
        table(["Jobs", "Passed", "Failed", "Hung", "Not yet run"], rows),
        "\n".join(wrong),
    ]
    return heading + "\n\n".join(filter(None, paragraphs))


def _speed_cells(figures: Figures, clock: str) -> list[str]:
    ours, *peers = (figures["contenders"].get(name, {}).get(clock, math.nan) for name in COLUMNS)
    fastest_peer = min(filter(math.isfinite, peers), default=math.nan)
    floor = max(
        figures["floor_bytes"] / figures["copy_bytes_per_second"],
        figures["matmul_flops"] / figures["matmul_flops_per_second"],
    )
    times = [number(1e6 * seconds) for seconds in (ours, *peers)]
    return [*times, number(ours / fastest_peer), number(100 * floor / ours, "%")]


def _speed_sections(records: Records) -> list[str]:
    origins = Origins(records)
    jobs = {case.name: f"speed/{case.name}" for case in MEASURED}
    timed = {
        f"`{name}`{origins.mark([job])}": figures
        for name, job in jobs.items()
        if (figures := figures_of(records, job))
    }
    versions = "; ".join(sorted({figures["versions"] for figures in timed.values()}))
    return [
        SPEED.format(
            title=title,
            explanation=f"{explanation} The peers are {versions}.",
            table=table(
                ["Case", *COLUMNS, "Ratio", "Ceiling"],
                ([label, *_speed_cells(figures, clock)] for label, figures in timed.items()),
            ),
        )
        for clock, (title, explanation) in CLOCKS.items()
        if timed
    ]


def _compile_sections(records: Records) -> list[str]:
    origins, compilers = Origins(records), [name for name in COLUMNS if name != "eager"]
    rows = [
        [
            f"`{case.name}`" + origins.mark(f"compile/{case.name}/{name}" for name in compilers),
            *(number(times[name]) if name in times else MISSING for name in compilers),
        ]
        for case in MEASURED
        if (times := compile_seconds(records, case))
    ]
    text = "## Cold start on a GPU\n\nSeconds from empty caches to the first results.\n\n"
    return [text + table(["Case", *compilers], rows)] if rows else []


def sections(records: Records) -> list[str]:
    return _speed_sections(records) + _compile_sections(records)
