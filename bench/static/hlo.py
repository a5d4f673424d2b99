"""Reads the text of a module that XLA has compiled."""

import re

_COMPUTATION = re.compile(r"^(ENTRY )?%?([\w.-]+) [^\n]*\{\n(.*?)^\}", re.MULTILINE | re.DOTALL)
_LAUNCH = re.compile(r" (?:fusion|custom-call|copy|fft|sort)\(")


def count_launches(module: str) -> int:
    """A loop counts for all its trips, or as in `tdsl explain` for one if the data decide them."""
    bodies = {
        "ENTRY" if entry else name: text for entry, name, text in _COMPUTATION.findall(module)
    }

    def count(name: str) -> int:
        total = len(_LAUNCH.findall(bodies[name]))
        for callee in re.findall(r" call\(.*to_apply=%?([\w.-]+)", bodies[name]):
            total += count(callee)
        loops = re.findall(r" while\(.*condition=%?([\w.-]+), body=%?([\w.-]+)(.*)", bodies[name])
        for condition, body, rest in loops:
            trips = re.search(r'"known_trip_count":\{"n":"(\d+)"', rest)
            total += int(trips[1]) * count(body) if trips else count(condition) + count(body)
        return total

    return count("ENTRY")
