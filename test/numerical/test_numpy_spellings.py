"""What a NumPy user writes without looking it up."""

import numpy as np
import pytest

from cases import check

X = np.float32([[4, -1, 2], [0, 7, -3]])
W = np.float32([1, 2, 4])
PREAMBLE = """
fn first_row(x, row) { var y = x; y[0] = row; y[1] += row; y[[1, 1]] += row; return y; }
fn typed() { let w: f16[2, 2] = [[1, 2], [0.5, 4]]; return w; }
fn count() { var t = 0; var i = 0; while i < 5000 { t += i % 3; i += 1; } return t; }
"""


@pytest.mark.parametrize("device", ["emulator", "interpreter"])
def test_spellings(tmp_path, device):
    cases = {
        "concat([x, x[0]], axis = None)": np.concatenate([X, X[0]], axis=None),
        "concat([x, x])": np.concatenate([X, X]),
        "sort(x, axis = None)": np.sort(X, axis=None),
        "sort(x)": np.sort(X),
        "take_along_axis(x, argsort(x, axis = None), axis = None)": np.sort(X, axis=None),
        "x * [1, 2, 4]": X * W,
        "[0.1, 2, 4] + f64(x)": np.array([0.1, 2, 4]) + X,
        "where([true, false, true], x, [1, 2, 4])": np.where([True, False, True], X, W),
        "x @ [1, 2, 4]": X @ W,
        "sum([x, x], axis = 0)": 2 * X,
        "concat([[1], x[0]])": np.insert(X[0], 0, 1),
        "first_row(x, [1, 2, 4])": np.stack([W, X[1] + 3 * W]),
        "typed()": np.float16([[1, 2], [0.5, 4]]),
        "variance(x, axis = 0, ddof = 1)": X.var(0, ddof=1),
        "x[:, newaxis] * e": X[:, None] * np.float32(np.e),
        "count()": np.int32(4999),
    }
    check(tmp_path, {"x": X}, cases, device, "3", PREAMBLE, ulps=2)
