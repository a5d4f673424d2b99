"""A job: times one case, or one contender's cold compile of it, which fills the caches."""

import argparse
import contextlib
import fcntl
import os
import shutil
import signal
import sys
import time
from collections.abc import Iterator
from pathlib import Path

import jax
import torch
import torch._inductor.compile_fx  # Now, so that importing it is not charged to a compile.
from torch._inductor.runtime.benchmarking import benchmarker

from bench.jobs import publish
from bench.speed import CONTENDERS, MEASURING_LIMIT, contenders
from bench.speed.contenders import Setting
from bench.speed.machine import Gpu, StandIn
from bench.speed.measure import measure, random_inputs
from bench.tools import signature
from bench.workloads import CASES


class GpuLock:
    """Jobs compile side by side, but take turns at whatever times the GPU."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self.seconds_waited = 0.0

    @contextlib.contextmanager
    def held(self) -> Iterator[None]:
        with self._path.open("w") as file:
            start = time.perf_counter()
            fcntl.flock(file, fcntl.LOCK_EX)
            self.seconds_waited += time.perf_counter() - start
            signal.alarm(MEASURING_LIMIT)
            try:
                yield
            finally:
                signal.alarm(0)


def time_compile(name: str, setting: Setting, lock: GpuLock) -> None:
    """From empty caches to the first results, without the time spent waiting for the GPU."""
    shutil.rmtree(setting.folder / name, ignore_errors=True)
    inputs = random_inputs(setting)
    # Both peers autotune. Inductor does so through one method; XLA's whole compile takes a turn.
    benchmarker.benchmark_gpu = lock.held()(benchmarker.benchmark_gpu)
    if name == "jax":
        jax.devices()
    setting.machine.synchronize()
    start = time.perf_counter()
    with lock.held() if name == "jax" else contextlib.nullcontext():
        contenders.as_tensors(contenders.load(name, setting)(inputs)())
        setting.machine.synchronize()
    seconds = time.perf_counter() - start - lock.seconds_waited
    publish({} if isinstance(setting.machine, StandIn) else {"seconds": seconds})


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("case", choices=CASES)
    parser.add_argument("--work", type=Path, required=True)
    parser.add_argument("--compile", choices=CONTENDERS)
    parser.add_argument("--rehearse", action="store_true")
    options = parser.parse_args()

    os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"
    jax.config.update("jax_platforms", "cpu" if options.rehearse else "cuda")
    torch.set_grad_enabled(False)
    case, lock = CASES[options.case], GpuLock(options.work / "gpu.lock")

    def setting() -> Setting:
        machine = StandIn() if options.rehearse else Gpu()
        return Setting(case, signature(case), machine, options.work / case.name)

    if options.compile:
        time_compile(options.compile, setting(), lock)
        return 0
    with lock.held():
        return 0 if measure(setting()) else 1


if __name__ == "__main__":
    sys.exit(main())
