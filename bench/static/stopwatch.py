import resource
import time
from collections.abc import Callable


def _cpu_seconds() -> float:
    children = resource.getrusage(resource.RUSAGE_CHILDREN)
    return time.process_time() + children.ru_utime + children.ru_stime


def timed[T](work: Callable[[], T]) -> tuple[T, dict[str, float]]:
    """Gives the result and its seconds. The CPU's include child processes."""
    wall, cpu = time.perf_counter(), _cpu_seconds()
    result = work()
    wall, cpu = time.perf_counter() - wall, _cpu_seconds() - cpu
    return result, {"wall": round(wall, 4), "cpu": round(cpu, 4)}
