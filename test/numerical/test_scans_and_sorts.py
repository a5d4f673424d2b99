"""Scans, combiners, sorts, scatters, FFTs and extern functions, against NumPy."""

import json

import numpy as np
import pytest
from ml_dtypes import bfloat16

from cases import type_of
from command import ROOT, Refused, explain, run, tdsl

rng = np.random.default_rng(0)
on_both = pytest.mark.parametrize("device", ["interpreter", "emulator"])


def check(tmp_path, device, inputs, cases, top="", types=None, tolerance=0.0):
    """Runs one program with a result for each expression in `cases`."""
    cases = {text: np.asarray(want) for text, want in cases.items()}
    types = {name: type_of(value) for name, value in inputs.items()} | (types or {})
    parameters = ", ".join(f"{name}: {type}" for name, type in types.items())
    results = ", ".join(f"r{i}: {type_of(want)}" for i, want in enumerate(cases.values()))
    body = ",\n".join(cases)
    program = f"{top}\nexport fn main({parameters}) -> ({results}) {{ return ({body}); }}"
    outcome = run(tmp_path, program, inputs, device=device)
    for i, (text, want) in enumerate(cases.items()):
        got = outcome.results[f"r{i}"]
        if want.dtype.kind in "biu":
            np.testing.assert_array_equal(got, want, err_msg=text)
            continue
        got, want = got.astype(np.complex128), want.astype(np.complex128)
        scale = np.abs(want[np.isfinite(want)]).max(initial=0)
        np.testing.assert_allclose(got, want, rtol=0, atol=tolerance * scale, err_msg=text)
    if outcome.stats:
        assert outcome.stats["launches"] == explain(tmp_path / "case.tdsl")["launches"]


def small_integers(*shape, dtype=np.float32):
    """Their sums are exact in any order."""
    return rng.integers(-9, 10, shape).astype(dtype)


@on_both
def test_running_totals(tmp_path, device):
    x, long = small_integers(3, 37, 5), small_integers(21_000)
    holes = np.where(x == 9, np.float32("nan"), x)
    ones = np.ones(600, bfloat16)
    small = small_integers(4, 40, dtype=np.int8)
    sums = x.cumsum(1)
    lowest = np.full((4, 1), -128, np.int8)
    cases = {
        "cumsum(x)": x.cumsum(),
        "cumsum(x, axis = 1)": sums,
        "cumsum(x, axis = 1, exclusive = true)": sums - x,
        "cumsum(x, axis = 1, reverse = true)": sums[:, -1:] - sums + x,
        "cumsum(x, axis = 1, reverse = true, exclusive = true)": sums[:, -1:] - sums,
        "cumulative_sum(x, axis = 0, include_initial = true)": np.cumulative_sum(
            x, axis=0, include_initial=True
        ),
        "cumsum(x > 0.0, axis = -1)": (x > 0).cumsum(-1, np.int32),
        "cumsum(x[:, :0], axis = 1)": x[:, :0],
        "cumsum(long)": long.cumsum(),
        "cumsum(ones)": np.arange(1, 601).astype(bfloat16),
        "cumprod(x, axis = -1)": x.cumprod(-1),
        "cumprod(small, axis = 1)": small.cumprod(1, np.int8),
        "cummax(holes, axis = 1)": np.maximum.accumulate(holes, 1),
        "cummin(holes, axis = 0)": np.minimum.accumulate(holes, 0),
        "cummax(small, axis = 1, exclusive = true)": np.maximum.accumulate(
            np.hstack([lowest, small[:, :-1]]), 1
        ),
    }
    check(tmp_path, device, dict(x=x, long=long, holes=holes, ones=ones, small=small), cases)


COMBINERS = """
fn compose(a, b) { return (a[0] * b[0], a[1] * b[0] + b[1]); }
fn softmax_parts(a, b) {
  let peak = maximum(a[0], b[0]);
  return (peak, a[1] * exp(a[0] - peak) + b[1] * exp(b[0] - peak));
}
fn log_sum_exp(x, axis) {
  let (peak, total) = reduce(softmax_parts, (x, 1.0), (-inf, 0.0), axis = axis);
  return peak + log(total);
}
fn extent(x, axis) {
  let (low, high) = reduce(|a, b| (minimum(a[0], b[0]), maximum(a[1], b[1])), (x, i32(x)),
                           (inf, -99), axis = axis, keepdims = true);
  return high - i32(low);
}
"""


@on_both
@pytest.mark.parametrize("split", ["", "@d"])
def test_combiners(tmp_path, device, split):
    x = small_integers(70, 136)
    decay = rng.random(x.shape, np.float32)
    state = x.copy()
    for t in range(1, len(x)):
        state[t] += decay[t] * state[t - 1]
    bits = np.abs(x).astype(np.int32)
    cases = {
        "scan(compose, (decay, x))[1]": state,
        "scan(|a, b| a, x, axis = 1, reverse = true)": x[:, -1:] + 0 * x,
        "scan(logical_or, x > 8.0)": np.logical_or.accumulate(x > 8),
        "reduce(|a, b| a ^ b, i32(abs(x)), 0)": np.bitwise_xor.reduce(bits, None),
        "reduce(add, x, 10.0, axis = 0)": x.sum(0) + 10,
        "reduce(add, x, decay[0, 0], axis = 1)": x.sum(1) + decay[0, 0],
        "reduce(add, x[:, :0], 3.0, axis = 1)": np.full(70, 3, np.float32),
    }
    for axis in (0, 1):
        cases[f"log_sum_exp(x, {axis})"] = np.logaddexp.reduce(x, axis)
        cases[f"extent(x, {axis})"] = np.ptp(x, axis, keepdims=True).astype(np.int32)
    top = ("mesh d = 3;" if split else "") + COMBINERS
    types = {"x": f"f32[70{split}, 136]"}
    check(tmp_path, device, dict(x=x, decay=decay), cases, top, types, tolerance=1e-5)


def descending(x, axis=-1):
    """The stable order, with NaN first."""
    return x.shape[axis] - 1 - np.flip(np.argsort(np.flip(x, axis), axis, stable=True), axis)


@on_both
def test_sorts(tmp_path, device):
    x = rng.choice([-np.inf, -2.5, -0.0, 0, 1, 3, np.inf, np.nan, -np.nan], (3, 37, 5))
    x = x.astype(np.float32)
    long = rng.integers(-(2**62), 2**62, (2, 4500)) >> rng.integers(0, 62, 4500)
    line = np.sort(x[0, :, 0])
    cases = {
        "bitcast(sort(x), u32)": np.sort(x, stable=True).view(np.uint32),
        "argsort(x, axis = 1, descending = true)": descending(x, 1),
        "argsort(x > 0.0, axis = 0)": np.argsort(x > 0, 0, stable=True),
        "sort(x[:, :0], axis = 1)": x[:, :0],
        "sort(long)": np.sort(long),
        "argsort(u64(long))": np.argsort(long.astype(np.uint64), stable=True),
        "argsort(i8(long))": np.argsort(long.astype(np.int8), stable=True),
        "top_k(long, 9)[0]": np.sort(long)[:, :-10:-1],
        "top_k(u8(long), 40)[1]": descending(long.astype(np.uint8))[:, :40],
        "top_k(x, 4, axis = 1, largest = false)[1]": np.argsort(x, 1, stable=True)[:, :4],
        "searchsorted(line, x)": np.searchsorted(line, x),
        'searchsorted(line, x, side = "right")': np.searchsorted(line, x, "right"),
    }
    for name in ("f8e5m2", "f16", "bf16", "f64"):
        cases[f"argsort({name}(x), axis = 1)"] = np.argsort(x, 1, stable=True)
    finite = np.where(np.isinf(x), np.nan, x)
    cases["argsort(f8e4m3(x), axis = 1)"] = np.argsort(finite, 1, stable=True)
    check(tmp_path, device, dict(x=x, long=long, line=line), cases)


SCATTERS = """
fn put(base, ids, rows) { var t = base; t[ids] ?= rows; return t; }
fn add_to(base, ids, rows) { var t = base; t[ids] ?+= rows; return t; }
fn scale(base, ids, rows) { var t = base; t[:, ids] *= rows; return t; }
"""


@on_both
def test_scatters(tmp_path, device):
    base, rows = small_integers(7, 12), small_integers(700, 12)
    ids = rng.integers(-1, 8, 700).astype(np.int32)
    inside = (ids >= 0) & (ids < 7)
    lasts, sums, products = base.copy(), base.copy(), base.copy()
    for i, row in zip(ids[inside], rows[inside], strict=True):
        lasts[i] = row
        sums[i] += row
    few = np.array([3, 0, 3, 11, 3])
    np.multiply.at(products, (slice(None), few), rows[:7, :5])
    cases = {
        "put(base, ids, rows)": lasts,
        "put(i8(base), i64(ids), i8(rows))": lasts.astype(np.int8),
        "add_to(base, ids, rows)": sums,
        "add_to(i64(base), ids, i64(rows))": sums.astype(np.int64),
        "add_to(bf16(base), ids, bf16(rows + 9.0))": (
            sums + 9 * np.bincount(ids[inside])[:, None]
        ).astype(bfloat16),
        "scale(base, few, rows[:7, :5])": products,
    }
    check(tmp_path, device, dict(base=base, rows=rows, ids=ids, few=few), cases, SCATTERS)


TRANSFORMS = [
    ("fft", "z", {}),
    ("fft", "x", dict(n=9, axis=1, norm="ortho")),
    ("ifft", "z", dict(n=2, axis=0)),
    ("rfft", "x", dict(axis=2, norm="forward")),
    ("irfft", "z", {}),
    ("irfft", "z", dict(n=7, axis=1)),
    ("fft2", "z", {}),
    ("ifft2", "z", dict(s=[3, 8], axes=[2, 0])),
    ("rfft2", "x", dict(axes=[3, 1])),
    ("irfft2", "z", dict(norm="ortho")),
    ("fftn", "z", {}),
    ("ifftn", "z", dict(axes=[0, 1, 3], norm="forward")),
    ("rfftn", "x", {}),
    ("irfftn", "z", dict(s=[3, 4, 5, 9], axes=[0, 1, 2, 3])),
    ("fftshift", "x", {}),
    ("ifftshift", "x", dict(axes=2)),
]


@on_both
@pytest.mark.parametrize(("dtype", "tolerance"), [(np.float32, 1e-5), (np.float64, 1e-13)])
def test_fourier_transforms(tmp_path, device, dtype, tolerance):
    x, y = rng.standard_normal((2, 3, 4, 5, 6)).astype(dtype)
    arrays = {"x": x, "z": x + 1j * y}
    name = type_of(x[0, 0, 0, 0])
    cases = {
        f"fft.fftfreq(5, 0.5, {name})": np.fft.fftfreq(5, 0.5).astype(dtype),
        f"fft.fftfreq(6, dtype = {name})": np.fft.fftfreq(6).astype(dtype),
        f"fft.rfftfreq(7, 3, {name})": np.fft.rfftfreq(7, 3).astype(dtype),
    }
    for function, argument, options in TRANSFORMS:
        want = getattr(np.fft, function)(arrays[argument], **options)
        keywords = "".join(f", {key} = {json.dumps(value)}" for key, value in options.items())
        text = f"fft.{function}({argument.replace('z', 'complex(x, y)')}{keywords})"
        cases[f"parts({text})" if np.iscomplexobj(want) else text] = (
            np.stack([want.real, want.imag]) if np.iscomplexobj(want) else want
        ).astype(dtype)
    top = "import fft; fn parts(z) { return stack([real(z), imag(z)]); }"
    check(tmp_path, device, dict(x=x, y=y), cases, top, tolerance=tolerance)


def test_each_device_has_its_own_plans(tmp_path):
    x = small_integers(4, 6)
    cases = {"abs(fft.rfft2(x))": np.abs(np.fft.rfft2(x)), "fft.irfft(fft.rfft(x))": x}
    top = "import fft; mesh d = 3;"
    check(tmp_path, "emulator", {"x": x}, cases, top, {"x": "f32[4@d, 6]"}, tolerance=1e-5)


SIZED = """
import fft;
dim S <= 5000;
export fn main(x: f32[S, 2]) -> (sums: f32[S, 2], sorted: f32[S, 2], top: f32[3, 2], same: f32[S, 2]) {
  let same = fft.irfft(fft.rfft(x, axis = 0), n = S, axis = 0);
  return (cumsum(x, axis = 0, reverse = true), sort(x, axis = 0), top_k(x, 3, axis = 0)[0], same);
}
"""


@on_both
def test_one_build_serves_every_size(tmp_path, device):
    for size in (3, 1500, 4100):
        x = small_integers(size, 2)
        got = run(tmp_path, SIZED, {"x": x}, device=device).results
        np.testing.assert_array_equal(got["sums"], x[::-1].cumsum(0)[::-1])
        np.testing.assert_array_equal(got["sorted"], np.sort(x, 0))
        np.testing.assert_array_equal(got["top"], np.sort(x, 0)[:-4:-1])
        np.testing.assert_allclose(got["same"], x, atol=1e-4)
    with pytest.raises(Refused, match="cannot take the top 3 of 2 elements"):
        run(tmp_path, SIZED, {"x": small_integers(2, 2)}, device=device)


@pytest.fixture
def unrecorded(monkeypatch):
    """The GPU kit compares each run with the interpreter's, which cannot run CUDA."""
    monkeypatch.delenv("TDSL_RECORD", raising=False)


def test_extern_function_on_uneven_shards(tmp_path, unrecorded):
    prices = small_integers(5, 300)
    average = np.zeros((5, 301))
    for t in range(300):
        average[:, t + 1] = 0.9 * average[:, t] + 0.1 * prices[:, t]
    outcome = run(tmp_path, ROOT / "examples/custom_kernel.tdsl", {"prices": prices})
    np.testing.assert_allclose(outcome.results["residual"], prices - average[:, 1:], atol=1e-5)
    assert outcome.stats["collectives"] == 0


COUNT = """#include "runtime/host/extern.h"
static __global__ void put(int64_t* to, int64_t value) { *to = value; }
template <typename T>
void count(tdsl::Call& call, tdsl::Tensor<const T, 1> x, tdsl::Tensor<int64_t, 0> bytes) {
  tdsl::Launch(call, put, 1, 1, bytes.data, x.size() * sizeof(T));
}
"""

COUNTING = """
mesh d = 2;
extern fn count<T, N>(x: T[N]) -> RESULT = "my count.cu";
export fn main(x: f32[7@d]) -> RESULT { return count(x) + count(f16(x)); }
"""


def test_extern_function_sees_whole_tensors_of_its_declared_types(tmp_path, unrecorded):
    (tmp_path / "my count.cu").write_text(COUNT)
    inputs = {"x": small_integers(7)}
    assert run(tmp_path, "const RESULT = i64;" + COUNTING, inputs).results["result"] == 7 * 6
    with pytest.raises(Refused, match="no matching function for call to .count"):
        run(tmp_path, "const RESULT = i32;" + COUNTING, inputs)


def test_a_folder_holds_only_the_libraries_that_it_uses(tmp_path):
    for name, value in [("scan", "cumsum(x)"), ("fft", "abs(fft.fft(x))")]:
        program = tmp_path / f"uses_{name}.tdsl"
        program.write_text(f"import fft; export fn main(x: f32[8]) -> f32[8] {{ return {value}; }}")
        tdsl("compile", program, "-o", tmp_path / name)
        build = (tmp_path / name / "CMakeLists.txt").read_text()
        assert ("CUDA::cufft" in build) == (name == "fft")
        assert "sort.cu" not in build
