"""The targets for compile time, against what was measured."""

import math
from collections.abc import Callable, Iterable

from bench.report.gpu import compile_seconds
from bench.report.static import seconds
from bench.report.tables import MISSING, Records, number, table, verdict
from bench.speed import OURS
from bench.workloads import MEASURED


def _row(
    target: str, values: Iterable[float], unit: str, meets: Callable[[float], bool]
) -> list[str]:
    measured = sorted(value for value in values if math.isfinite(value))
    ends = dict.fromkeys(number(value, unit) for value in measured[:1] + measured[-1:])
    return [target, " to ".join(ends) or MISSING, verdict([meets(value) for value in measured])]


def section(static: Records, gpu: Records) -> str:
    models = [case for case in MEASURED if case.workload.whole_model]
    programs = [case for case in MEASURED if not case.workload.whole_model]
    rows = [
        _row(
            "A whole model to CUDA text: 20 times as fast as XLA compiles it",
            (seconds(static, case, "compile") / seconds(static, case, "text") for case in models),
            " times",
            lambda ratio: ratio >= 20,
        ),
        _row(
            "Any other program to a loadable library, cold: under 3 s",
            (seconds(static, case, "cold") for case in programs),
            " s",
            lambda time: time < 3,
        ),
        _row(
            "A whole model to a loadable library, cold: no longer than XLA takes",
            (seconds(static, case, "cold") / seconds(static, case, "compile") for case in models),
            " of XLA's time",
            lambda ratio: ratio <= 1,
        ),
        _row(
            "To a loadable library, cached: 50 ms",
            (1e3 * seconds(static, case, "cached") for case in MEASURED),
            " ms",
            lambda time: time <= 50,
        ),
        _row(
            "On a GPU, a whole model ready in half the time of the quicker peer",
            (
                times.pop(OURS) / min(times.values())
                for times in (compile_seconds(gpu, case) for case in models)
                if OURS in times and len(times) > 1
            ),
            " of its time",
            lambda ratio: ratio <= 0.5,
        ),
    ]
    return "## Compile-time targets\n\n" + table(["Target", "Measured", "Verdict"], rows)
