"""Reads saved records, and spells them in Markdown."""

import math
from collections.abc import Iterable, Mapping, Sequence

from bench.jobs import PENDING, Figures

Records = Mapping[str, Figures]

MISSING = "–"


def figures_of(records: Records, name: str) -> Figures:
    return dict(records.get(name, {}).get("figures", {}))


def table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    lines = [header, ["---"] * len(header), *rows]
    return "\n".join(f"| {' | '.join(map(str, line))} |" for line in lines)


def number(value: float, unit: str = "") -> str:
    """To three digits, with no exponent."""
    if not math.isfinite(value):
        return MISSING
    return f"{float(f'{value:.3g}'):,.6f}".rstrip("0").rstrip(".") + unit


class Origins:
    """The hardware and commits that some records come from, numbered if there are several."""

    def __init__(self, records: Records) -> None:
        self._records = {name: r for name, r in records.items() if r["status"] != PENDING}
        self._all = list(dict.fromkeys(map(self._describe, self._records.values())))

    @staticmethod
    def _describe(record: Figures) -> str:
        return f"{record['hardware']}, at commit {record['commit']}"

    def sentence(self) -> str:
        if len(self._all) == 1:
            return f"Measured on {self._all[0]}."
        return "Measured on " + "; ".join(f"[{i}] {o}" for i, o in enumerate(self._all, 1)) + "."

    def mark(self, names: Iterable[str]) -> str:
        found = {self._describe(self._records[name]) for name in names if name in self._records}
        marks = [f" [{i}]" for i, origin in enumerate(self._all, 1) if origin in found]
        return "".join(marks) if len(self._all) > 1 else ""


def verdict(outcomes: Sequence[bool]) -> str:
    """On a target, given whether each measured case meets it."""
    misses = outcomes.count(False)
    if not outcomes:
        return "not measured"
    if len(outcomes) == 1:
        return "**missed**" if misses else "met"
    return f"**missed** in {misses} of {len(outcomes)} cases" if misses else "met"
