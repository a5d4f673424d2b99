"""All that differs between a GPU and the CPU that stands in for one in a rehearsal."""

import math
from collections.abc import Callable
from typing import Any, Protocol

import torch
import torch._inductor.config

Work = Callable[[], Any]


class Machine(Protocol):
    device: str
    arch: str
    cache_bytes: int
    stream: int

    def synchronize(self) -> None: ...

    def capture(self, work: Work) -> Work:
        """The same work, as a CUDA graph."""

    def elapsed_seconds(self, work: Work) -> float:
        """Between two events on the stream."""

    def busy_seconds(self, work: Work) -> float:
        """Spent in kernels and copies, whichever framework launched them."""


class Gpu:
    device = "cuda"

    def __init__(self) -> None:
        properties = torch.cuda.get_device_properties(0)
        self.arch = "sm_90" if properties.major == 9 else "sm_80"
        self.cache_bytes: int = properties.L2_cache_size
        self._stream = torch.cuda.Stream()
        self._pool = torch.cuda.graph_pool_handle()
        self.stream: int = self._stream.cuda_stream
        torch.cuda.set_stream(self._stream)
        torch.backends.cudnn.benchmark = True  # It tries each convolution's algorithms.

    def synchronize(self) -> None:
        torch.cuda.synchronize()

    def capture(self, work: Work) -> Work:
        work()
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph, self._pool, self._stream, capture_error_mode="thread_local"):
            results = work()

        def replay() -> Any:
            graph.replay()
            return results

        return replay

    def elapsed_seconds(self, work: Work) -> float:
        start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
        self.synchronize()
        start.record()
        work()
        end.record()
        self.synchronize()
        return float(start.elapsed_time(end)) / 1e3

    def busy_seconds(self, work: Work) -> float:
        self.synchronize()
        with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA]) as profile:
            work()
            self.synchronize()
        spans = [
            (event.time_range.start, event.time_range.end)
            for event in profile.events()
            if event.device_type == torch.autograd.DeviceType.CUDA and not event.is_user_annotation
        ]
        # Kernels may overlap.
        busy, reached = 0.0, -math.inf
        for start, end in sorted(spans):
            busy += max(0, end - max(start, reached))
            reached = max(reached, end)
        return busy / 1e6 if spans else math.nan


class StandIn:
    """Does the work, but gives no times: they would say nothing of a GPU."""

    device = "cpu"
    arch = "sm_90"
    cache_bytes = 256
    stream = 0

    def __init__(self) -> None:
        # Inductor would spend most of a rehearsal finding and compiling vector instructions.
        settings = {"cpp.vec_isa_ok": False, "cpp_cache_precompile_headers": False}
        torch._inductor.config.load_config(settings)

    def synchronize(self) -> None:
        """Work on the CPU is done when its results are read."""

    def capture(self, work: Work) -> Work:
        return work

    def elapsed_seconds(self, work: Work) -> float:
        work()
        return math.nan

    busy_seconds = elapsed_seconds
