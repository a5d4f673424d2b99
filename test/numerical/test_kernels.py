"""Each skeleton on both sides of the sizes at which its tiling changes, against NumPy."""

import numpy as np
import pytest
from ml_dtypes import bfloat16

from command import explain, run, tdsl

rng = np.random.default_rng(0)

ROWS = [(9, 1), (70, 3), (33, 24), (5, 512), (3, 1031), (2, 5120), (2, 40_000), (2, 70_001)]
COLUMNS = [(5, 1000), (100, 3), (300, 136), (20_000, 4), (700, 259)]

STATISTICS = """
import nn;
export fn main(x: T[R, C]) -> (p: T[R, C], spread: T[K], at: i64[K], low: T[K], all: f32) {
  let p = nn.softmax(x, axis = AXIS);
  return (p, variance(x, axis = AXIS), argmax(x, axis = AXIS), min(x, axis = AXIS), sum(f32(x)));
}
"""


def check_statistics(tmp_path, shape, axis, name, dtype, tolerance):
    x = (rng.standard_normal(shape) + 3).astype(dtype)
    constants = (
        f"const T = {name}, R = {shape[0]}, C = {shape[1]}, K = {shape[1 - axis]}, AXIS = {axis};"
    )
    outcome = run(tmp_path, STATISTICS + constants, {"x": x})
    assert outcome.stats.items() <= explain(tmp_path / "case.tdsl").items()
    got = outcome.results
    wide = x.astype(np.float64)
    want = {
        "p": np.exp(wide) / np.exp(wide).sum(axis, keepdims=True),
        "spread": wide.var(axis),
        "low": wide.min(axis),
    }
    for key, value in want.items():
        np.testing.assert_allclose(got[key].astype(np.float64), value, rtol=tolerance, err_msg=key)
    np.testing.assert_array_equal(got["at"], wide.argmax(axis))
    np.testing.assert_allclose(got["all"], wide.sum(), rtol=1e-5)


@pytest.mark.parametrize(
    ("shape", "axis"), [(s, 1) for s in ROWS] + [(s, 0) for s in COLUMNS], ids=str
)
def test_reductions(tmp_path, shape, axis):
    check_statistics(tmp_path, shape, axis, "f32", np.float32, 2e-5)


@pytest.mark.parametrize(
    ("shape", "axis"), [((33, 24), 1), ((2, 5120), 1), ((9, 131), 1), ((300, 136), 0)], ids=str
)
def test_reductions_of_narrow_floats(tmp_path, shape, axis):
    check_statistics(tmp_path, shape, axis, "bf16", bfloat16, 2**-8)


@pytest.mark.parametrize("columns", [0, 1, 7, 8, 300])
def test_rows_that_start_anywhere_take_whole_words(tmp_path, columns):
    x, y = (rng.integers(-9, 9, (11, columns + extra)).astype(np.int16) for extra in (0, 3))
    text = """dim S <= 300;
    export fn main(x: i16[11, S], y: i16[11, S + 3]) -> i16[11, S] {
      let both = x + y[:, 3:];
      return both - sum(both, axis = 1, keepdims = true);
    }"""
    both = x + y[:, 3:]
    got = run(tmp_path, text, {"x": x, "y": y}).results["result"]
    np.testing.assert_array_equal(got, both - both.sum(1, keepdims=True))
    assert "SkewedColumns" in tdsl("compile", tmp_path / "case.tdsl", "--emit", "cuda").stdout


@pytest.mark.parametrize(("length", "axis"), [(33_000, 1), (70_000, 1), (100, 0)])
def test_one_pass_softmax_keeps_infinities_and_nan(tmp_path, length, axis):
    x = (rng.standard_normal((7, length)) * 30).astype(np.float32)
    x[1], x[2, : length // 2], x[3, -1], x[4, 5] = -np.inf, -np.inf, np.inf, np.nan
    x[5] += 1e4
    x = x if axis == 1 else x.T
    kind = f"f32[{x.shape[0]}, {x.shape[1]}]"
    text = f"""import nn;
    export fn main(x: {kind}, y: {kind}) -> (p: {kind}, lse: f32[7]) {{
      return (nn.softmax(x, axis = {axis}), nn.logsumexp(y, axis = {axis}));
    }}"""
    got = run(tmp_path, text, {"x": x, "y": x}).results
    with np.errstate(invalid="ignore"):
        lse = np.logaddexp.reduce(x.astype(np.float64), axis, keepdims=True)
        p = np.where(lse == -np.inf, 0, np.where(lse == np.inf, np.nan, np.exp(x - lse)))
    np.testing.assert_allclose(got["p"], p, rtol=2e-5, atol=1e-37)
    np.testing.assert_allclose(got["lse"], lse.squeeze(), rtol=1e-6)
    assert "ExpSum" in tdsl("compile", tmp_path / "case.tdsl", "--emit", "cuda").stdout


def test_rows_made_of_pieces_take_whole_words(tmp_path):
    x, y = (rng.integers(-9, 9, (5, n)).astype(np.int16) for n in (64, 200))
    text = """export fn main(x: i16[5, 64], y: i16[5, 200]) -> i16[5, 272] {
      let row = concat([x, pad(y, [[0, 0], [8, 0]], constant_values = 3)], axis = 1);
      return row - sum(row, axis = 1, keepdims = true);
    }"""
    row = np.concatenate([x, np.pad(y, [(0, 0), (8, 0)], constant_values=3)], 1)
    got = run(tmp_path, text, {"x": x, "y": y}).results["result"]
    np.testing.assert_array_equal(got, row - row.sum(1, keepdims=True))
    assert "load_runs_if" in tdsl("compile", tmp_path / "case.tdsl", "--emit", "cuda").stdout


def test_reductions_over_axes_that_are_apart(tmp_path):
    x = rng.integers(-9, 9, (6, 5, 8)).astype(np.int32)
    text = """export fn main(x: i32[6, 5, 8]) -> (y: i32[6, 5, 8], t: i32[8, 5, 6]) {
      return (x - max(x, axis = [0, 2], keepdims = true), transpose(x - sum(x, axis = 2, keepdims = true)));
    }"""
    got = run(tmp_path, text, {"x": x}).results
    np.testing.assert_array_equal(got["y"], x - x.max((0, 2), keepdims=True))
    np.testing.assert_array_equal(got["t"], (x - x.sum(2, keepdims=True)).T)


@pytest.mark.parametrize("shape", [(1, 1), (3, 5), (7, 16), (33, 67)], ids=str)
def test_broadcasts_on_any_size(tmp_path, shape):
    rows, columns = shape
    x, down, across = (
        rng.integers(-9, 9, s).astype(np.float16) for s in (shape, (rows, 1), columns)
    )
    text = f"""export fn main(x: f16[{rows}, {columns}], down: f16[{rows}, 1], across: f16[{columns}])
      -> f16[{rows}, {columns}] {{ return x * down + across; }}"""
    outcome = run(tmp_path, text, {"x": x, "down": down, "across": across})
    np.testing.assert_array_equal(outcome.results["result"], x * down + across)
    assert outcome.stats["launches"] == 1


@pytest.mark.parametrize(
    ("shape", "name", "dtype"),
    [
        ((2, 72, 136), "f16", np.float16),
        ((3, 67, 130), "f32", np.float32),
        ((1, 16, 96), "i8", np.int8),
    ],
    ids=str,
)
def test_tiled_transposes(tmp_path, shape, name, dtype):
    b, m, n = shape
    x, y, z = (rng.integers(-9, 9, s).astype(dtype) for s in (shape, (b, n, m), (n, 1)))
    text = f"""mesh d = 2;
    export fn main(x: {name}[{b}, {m}, {n}@d], y: {name}[{b}, {n}@d, {m}], z: {name}[{n}@d, 1])
      -> {name}[{b}, {n}@d, {m}] {{ return transpose(x, [0, 2, 1]) * y + z; }}"""
    got = run(tmp_path, text, {"x": x, "y": y, "z": z}, "--shuffle", 1).results["result"]
    np.testing.assert_array_equal(got, x.transpose(0, 2, 1) * y + z)
    assert "load_transposed" in tdsl("compile", tmp_path / "case.tdsl", "--emit", "cuda").stdout
