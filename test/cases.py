"""Runs a table of expressions as one program, and compares each with its right value."""

from collections.abc import Mapping
from pathlib import Path

import numpy as np
from ml_dtypes import bfloat16, finfo, float8_e4m3fn, float8_e5m2

from command import Tensors, run

INTEGERS = {f"{k[0]}{n}": np.dtype(f"{k}{n}") for k in ("int", "uint") for n in (8, 16, 32, 64)}
FLOATS = {
    "f8e4m3": np.dtype(float8_e4m3fn),
    "f8e5m2": np.dtype(float8_e5m2),
    "f16": np.dtype(np.float16),
    "bf16": np.dtype(bfloat16),
    "f32": np.dtype(np.float32),
    "f64": np.dtype(np.float64),
}
COMPLEX = {"c64": np.dtype(np.complex64), "c128": np.dtype(np.complex128)}
TYPES = {"bool": np.dtype(bool)} | INTEGERS | FLOATS | COMPLEX
NAMES = {dtype: name for name, dtype in TYPES.items()}

# The types that the safetensors package cannot read, and what they travel as.
CARRIERS = {"f8e4m3": "u8", "f8e5m2": "u8", "c128": "f64"}

# Each mesh, and the dimension of every input and result that each of its axes splits.
MESHES = {"1": {}, "3": {"a": (3, -1)}, "2x2": {"a": (2, 0), "b": (2, 1)}}


def type_of(value: np.ndarray) -> str:
    return NAMES[value.dtype] + (str(list(value.shape)) if value.ndim else "")


def normal(**shapes: int | tuple[int, ...]) -> dict[str, np.ndarray]:
    """The same f32 inputs on every call."""
    rng = np.random.default_rng(0)
    return {name: rng.standard_normal(shape).astype(np.float32) for name, shape in shapes.items()}


def declare(name: str, value: np.ndarray, mesh: str) -> str:
    dims = [str(size) for size in value.shape]
    for axis, (_, dim) in MESHES[mesh].items():
        if -value.ndim <= dim < value.ndim:
            dims[dim] += f"@{axis}"
    dims += ["2"] * (value.dtype == np.complex128)
    element = CARRIERS.get(NAMES[value.dtype], NAMES[value.dtype])
    return f"{name}: {element}" + (f"[{', '.join(dims)}]" if dims else "")


def carried(value: np.ndarray) -> np.ndarray:
    if value.dtype == np.complex128:
        return np.stack([value.real, value.imag], -1)
    return value.view(np.uint8) if NAMES[value.dtype] in CARRIERS else value


def program(inputs: Tensors, cases: Tensors, mesh: str, preamble: str) -> str:
    axes = ", ".join(f"{axis} = {size}" for axis, (size, _) in MESHES[mesh].items())
    parameters = ", ".join(declare(name, value, mesh) for name, value in inputs.items())
    results = ", ".join(declare(f"r{i}", value, mesh) for i, value in enumerate(cases.values()))
    lines = [
        preamble,
        f"mesh {axes};" * bool(axes),
        f"export fn main({parameters}) -> ({results}) {{",
    ]
    for name, value in inputs.items():
        if NAMES[value.dtype] in CARRIERS:
            lines.append(f"let {name} = bitcast({name}, {NAMES[value.dtype]});")
    for i, (expression, value) in enumerate(cases.items()):
        lines.append(f"let r{i}: {NAMES[value.dtype]}[...] = {expression};")
        if carrier := CARRIERS.get(NAMES[value.dtype]):
            lines.append(f"let r{i} = bitcast(r{i}, {carrier});")
    return "\n".join([*lines, f"return ({', '.join(f'r{i}' for i in range(len(cases)))}); }}"])


def is_far(got: np.ndarray, want: np.ndarray, ulps: float, scale: float) -> np.ndarray:
    limits = finfo(want.dtype)
    got, want = got.astype(complex), want.astype(complex)
    size = np.abs(np.nan_to_num(want, posinf=0, neginf=0)) + scale
    slack = ulps * (size * float(limits.eps) + float(limits.smallest_subnormal))
    return ~(
        np.isclose(got.real, want.real, 0, slack, equal_nan=True)
        & np.isclose(got.imag, want.imag, 0, slack, equal_nan=True)
    )


def check(
    folder: Path,
    inputs: Tensors,
    cases: Mapping[str, np.ndarray | np.generic],
    device: str,
    mesh: str = "1",
    preamble: str = "",
    ulps: float = 0,
    scale: float = 0,
) -> None:
    """A float may be off by `ulps` roundings of its own size plus `scale`."""
    wanted = {expression: np.asarray(value) for expression, value in cases.items()}
    text = program(inputs, wanted, mesh, preamble)
    results = run(folder, text, {n: carried(v) for n, v in inputs.items()}, device=device).results
    failures = []
    for i, (expression, want) in enumerate(wanted.items()):
        got = results[f"r{i}"].reshape(-1).view(want.dtype).reshape(want.shape)
        wrong = got != want if want.dtype.kind in "biu" else is_far(got, want, ulps, scale)
        if wrong.any():
            at = np.argwhere(wrong)[0]
            failures.append(f"{expression} at {at}: {got[wrong][0]} for {want[wrong][0]}")
    assert not failures, "\n".join(failures)
