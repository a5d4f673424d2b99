"""The sections that need no GPU."""

import math

from bench.report.tables import MISSING, Origins, Records, figures_of, number, table
from bench.workloads import MEASURED, Case

CODE = """\
## Generated code for an H100

{origin} These are counts from compiling, and nothing ran.

- *Traffic* is the distinct bytes that each launch reads and writes, over the floor of reading the
  inputs and writing the results once. A kernel that reads a long row twice counts it once.
- *Registers* and *stack* (which holds any spills) are the most in any of our kernels. *Accesses*
  counts their global loads and stores in the SASS, as instructions × bytes. Vendors' libraries are left out, but
  a program that sorts holds all of the runtime's sorting kernels.
- A loop counts for all its trips, or for one if the data decide how many there are.
- With no GPU, XLA cannot use cuDNN's fused attention, so on one it launches less than it does here.

{table}"""

TIMES = """\
## Compile time

{origin} XLA is that of JAX {version}, compiling for an H100 without autotuning, in a
process that has already started it up. Its time leaves out JAX's tracing. Ours is the whole command's.
*Cold* starts from an empty build cache. The runtime is [prebuilt](command.md#the-build-cache). It and
XLA's time are one sample each; the others are medians of five. CPU time, over all cores, is in brackets.

{table}"""


def _jobs(case: Case) -> list[str]:
    return [f"{case.name}/tdsl", f"{case.name}/xla"]


def seconds(records: Records, case: Case, step: str, clock: str = "wall") -> float:
    ours, xla = (figures_of(records, name) for name in _jobs(case))
    return float((ours | xla).get(step, {}).get(clock, math.nan))


def _code_cells(records: Records, case: Case) -> list[object]:
    ours, xla = (figures_of(records, name) for name in _jobs(case))
    if not ours:
        return [MISSING, xla.get("launches", MISSING), *[MISSING] * 4]
    accesses = ", ".join(f"{count}×{width}" for width, count in ours["access_widths"].items())
    kernels = (
        [ours["registers"], ours["stack_bytes"], accesses] if ours["kernels"] else [MISSING] * 3
    )
    traffic = number(ours["dram_bytes"] / ours["dram_floor_bytes"])
    return [ours["launches"], xla.get("launches", MISSING), traffic, *kernels]


def _time_cell(records: Records, case: Case, step: str, scale: float) -> str:
    wall, cpu = (scale * seconds(records, case, step, clock) for clock in ("wall", "cpu"))
    return f"{number(wall)} ({number(cpu)})" if math.isfinite(wall) else MISSING


def sections(records: Records) -> list[str]:
    cases = [case for case in MEASURED if any(figures_of(records, job) for job in _jobs(case))]
    if not cases:
        return []
    origins = Origins(records)
    labels = [f"`{case.name}`{origins.mark(_jobs(case))}" for case in cases]
    code = table(
        ["Case", "Sizes", "Launches", "XLA's", "Traffic", "Registers", "Stack", "Accesses"],
        (
            [label, " ".join(case.defines), *_code_cells(records, case)]
            for label, case in zip(labels, cases, strict=True)
        ),
    )
    scales = {"text": 1e3, "cold": 1, "cached": 1e3, "compile": 1}
    times = table(
        ["Case", "To text, ms", "To a library, cold, s", "Cached, ms", "XLA, s"],
        (
            [label, *(_time_cell(records, case, *step) for step in scales.items())]
            for label, case in zip(labels, cases, strict=True)
        ),
    )
    versions = {figures_of(records, name).get("version") for name in records} - {None}
    version = " and ".join(sorted(map(str, versions))) or "(not run)"
    return [
        CODE.format(origin=origins.sentence(), table=code),
        TIMES.format(origin=origins.sentence(), version=version, table=times),
    ]
