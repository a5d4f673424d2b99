"""Each contender, as a function from a set of inputs to the call that is timed."""

import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path
from typing import Any

import jax
import torch
from torch import Tensor

from bench.kit.bundle import Manifest
from bench.peers import jax as jax_peers
from bench.peers import pytorch as pytorch_peers
from bench.speed import OURS
from bench.speed.library import EmulatedLibrary, Library
from bench.speed.machine import Machine, StandIn, Work
from bench.tools import TDSL, Signature, build_library, output_of
from bench.workloads import Case

Binder = Callable[[Sequence[Tensor]], Work]


@dataclass(frozen=True)
class Setting:
    case: Case
    signature: Signature
    machine: Machine
    folder: Path  # Takes the case's caches, in a folder for each contender.


def as_tensors(results: Any) -> list[Tensor]:
    """JAX has a stream of its own. DLPack makes PyTorch's wait for it, and copies nothing."""
    results = results if isinstance(results, list | tuple) else [results]
    return [r if isinstance(r, Tensor) else torch.from_dlpack(r) for r in results]


def pytorch_function(case: Case) -> Callable[..., Any]:
    function: Callable[..., Any] = getattr(pytorch_peers, case.workload.name)
    return function


def _ours(setting: Setting, folder: Path) -> Binder:
    case, machine, path = setting.case, setting.machine, folder / "library.so"
    library_type = Library
    build_library(case, path, folder, machine.arch)
    if isinstance(machine, StandIn):
        library_type, sources = EmulatedLibrary, folder / "sources"
        output_of(TDSL, "compile", *case.arguments, "-o", sources)
        source = sources / f"{case.program.stem}.cu"
        output_of(*Manifest.load().emulator.build_command(source, sources, path))
    return library_type(path, case.program.stem, setting.signature, machine.stream).bind


def _jax(setting: Setting, folder: Path) -> Binder:
    jax.config.update("jax_compilation_cache_dir", str(folder))
    jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)
    updates = setting.signature.updates
    peer = getattr(jax_peers, setting.case.workload.name)
    function = jax.jit(peer, donate_argnums=list(updates.values()))

    def bind(inputs: Sequence[Tensor]) -> Work:
        arrays = [jax.dlpack.from_dlpack(x) for x in inputs]
        for position in updates.values():
            arrays[position] = arrays[position].copy()  # PyTorch's memory cannot be donated.

        def call() -> Any:
            results = function(*arrays)
            for output, position in updates.items():
                arrays[position] = results[output]
            return results

        return call

    return bind


def load(name: str, setting: Setting) -> Binder:
    folder = setting.folder / name
    folder.mkdir(parents=True, exist_ok=True)
    if name == OURS:
        return _ours(setting, folder)
    if name == "jax":
        return _jax(setting, folder)
    function = pytorch_function(setting.case)
    if name == "eager":
        return lambda inputs: partial(function, *inputs)

    torch.compiler.reset()
    os.environ.update(TORCHINDUCTOR_CACHE_DIR=str(folder), TRITON_CACHE_DIR=str(folder / "triton"))
    # The mode's own graphs would copy the inputs at each call. A graph for each set does not.
    mode = "default" if name == "compile" else "max-autotune-no-cudagraphs"
    compiled = cache(partial(torch.compile, fullgraph=True, dynamic=False, mode=mode))
    if setting.case.workload.waits:
        return lambda inputs: partial(function, *inputs, compiled=compiled)
    if name == "compile":
        return lambda inputs: partial(compiled(function), *inputs)
    return lambda inputs: setting.machine.capture(partial(compiled(function), *inputs))
