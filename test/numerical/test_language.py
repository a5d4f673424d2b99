"""What the front end lowers means what NumPy means by the same words."""

import math

import numpy as np
import pytest

from cases import type_of
from command import run

rng = np.random.default_rng(0)
INPUTS = {
    "x": rng.standard_normal((2, 3, 4)),
    "y": rng.standard_normal((4, 5)),
    "v": rng.standard_normal(4),
    "square": rng.standard_normal((4, 4)),
    "n": rng.integers(-9, 9, (3, 4), np.int32),
}
x, y, v, square, n = INPUTS.values()


def check(folder, statements: str, expected) -> None:
    """The statements, which define `r`, give the expected values, shape and type."""
    expected = np.asarray(expected)
    parameters = ", ".join(f"{name}: {type_of(value)}" for name, value in INPUTS.items())
    program = f"import nn;\nexport fn main({parameters}) -> {type_of(expected)} {{\n"
    outcome = run(
        folder, f"{program}  {statements};\n  return r;\n}}\n", INPUTS, device="interpreter"
    )
    tolerance = 1e-6 if expected.dtype == np.float32 else 1e-12
    np.testing.assert_allclose(outcome.results["result"], expected, tolerance, tolerance)


SPELLED_AS_IN_NUMPY = [
    "-x ** 2 + 2 ** -v / 3",
    "n // 4 * 2 - n % -3",
    "~n & 12 | n << 2 ^ 5",
    "x[:, :1, :] * v + x[0, :, :1]",
    "clip(x, -0.5, v)",
    "reciprocal(x) + +x",
    "logical_xor(x > 0, v < 0)",
    "floor(n)",
    "logaddexp(x * 1000, v) + logaddexp(v, v)",
    "logaddexp(v - inf, -inf)",
    "signbit(0 * x)",
    "x[-1, ::-1, 1:-1]",
    "x[None, ..., 3::-2, None]",
    "x[:, -100:100:2, 5:]",
    "x[1, -2, 3]",
    "v[-9::-1]",
    "sum(x, axis=(2, 0), keepdims=true)",
    "sum(x, axis=())",
    "prod(x, 1)",
    "mean(x, axis=-1)",
    "std(x, axis=(0, 1), correction=1)",
    "min(x, axis=0) + max(x)",
    "argmax(x, axis=1, keepdims=true)",
    "argmin(x)",
    "any(x > 1, axis=1) ^ all(x > -1, axis=1)",
    "x @ y",
    "v @ y",
    "x @ v",
    "v @ v",
    "v @ x.mT",
    "x[:, None] @ x.mT[None]",
    "n @ n.T",
    'einsum("abc,cd->dab", x, y)',
    'einsum("...c,cd", x, y)',
    'einsum("a...c,a...->...c", x, x[:, :1, 0])',
    'einsum("cb,Ba", y, square)',
    'einsum("ii", square)',
    'einsum("ii->i", square)',
    'einsum("abc->b", x)',
    'einsum("abc,cd,de,c->ea", x, square, y, v)',
    "transpose(x)",
    "permute_dims(x, [1, -1, 0])",
    "reshape(x, x.shape[:1] + (-1, 2))",
    "expand_dims(x, (0, -1))",
    "squeeze(x[:1, :, :1])",
    "squeeze(x[:1, :, :1], -1)",
    "broadcast_to(v[:, None], [2, 4, 3])",
    "zeros_like(n) + ones_like(n) + full_like(n, 7)",
    "full([2, 4], v)",
    "v * x.size / len(x) + x.ndim",
    "v * (7 // -2 + -7 % 4 + 2 ** -1 + (1 << 70 >> 68) + sqrt(2) * pi)",
]


@pytest.mark.parametrize("text", SPELLED_AS_IN_NUMPY)
def test_expression(tmp_path, text):
    check(tmp_path, f"let r = {text}", eval(text, vars(np) | INPUTS | {"true": True}))


def softmax(scores: np.ndarray, axis: int = -1) -> np.ndarray:
    return np.exp(scores) / np.exp(scores).sum(axis, keepdims=True)


def attention(mask: np.ndarray, scale: float) -> np.ndarray:
    heads = x[None]
    scores = np.einsum("bshd,bthd->bhst", heads, heads) * scale
    return np.einsum("bhst,bthd->bshd", softmax(np.where(mask, scores, -np.inf)), heads)


i, j = np.indices((4, 4), np.int32)
centered = x - x.mean(-1, keepdims=True)
GELU = x / 2 * (1 + np.vectorize(math.erf)(x / 2**0.5))
GELU_TANH = x / 2 * (1 + np.tanh((2 / np.pi) ** 0.5 * (x + 0.044715 * x**3)))

OTHERS = {
    "let r = variance(x, axis = [0, 2])": x.var((0, 2)),
    "let r = sum(x > 0)": np.int32((x > 0).sum()),
    "let r = mean(n, dtype = f64)": n.mean(),
    "let r = matmul(n, n.T, dtype = f32)": np.float32(n @ n.T),
    "let r = -1 < n <= 4": (n > -1) & (n <= 4),
    "let r = not n > 0 or n > 5 and n < 8": (n <= 0) | ((n > 5) & (n < 8)),
    "let r = where(n > 0, 1, 0.5)": np.float32(np.where(n > 0, 1, 0.5)),
    "let r = arange(9, -3, -4)": np.arange(9, -3, -4, np.int32),
    "let r = arange(0.5, 2, 0.25)": np.arange(0.5, 2, 0.25, np.float32),
    "let r = zeros(3) + ones([2, 1])": np.ones((2, 3), np.float32),
    "let r = i32(u8(300)) + i32(-2.7) + i32(1e30)": np.int32(44 - 2 + 2**31 - 1 - 2**32),
    "var (r, s) = (v, 2 * v); r += s; (r, s) = (s, r); r *= s": 6 * v * v,
    "var s = v; if v.ndim > 1 and v.shape[1] == 4 { s = y; } else { s = -v; } let r = s": -v,
    "let r[a, b, d] = sum(x[a, b, c] * y[c, d] for c)": x @ y,
    "let r[i in 0..3] = sum(v[i + k] * y[0, k] for k in 0..2)": np.correlate(v, y[0, :2]),
    "let r[i in 0..3] = max(v[k] for k in i..i + 2)": np.maximum(v[:-1], v[1:]),
    "let r[i in 0..3] = argmax(v[k] for k in i..i + 2)": np.arange(3) + (v[1:] > v[:-1]),
    "let r[a] = argmin(x[a, b, c] for b, c)": x.reshape(2, -1).argmin(1),
    "let r[i in 0..8] = square[i // 2, 3 - i % 2]": square[:, :1:-1].ravel(),
    "let r[i, j] = exp(y[i, j]) / sum(exp(y[i, k]) for k)": softmax(y),
    "let r[a] = max(sum(x[a, b, c] * v[c] for c) for b)": (x @ v).max(1),
    "let r[i, j] = y.T[j, i] - mean(v[k] for k) * v[-1] / sum(v)": y - v[-1] / 4,
    "let r[i, j] = where(j <= i, square[i, j], i / 3)": np.where(j <= i, square, i / 3),
    "let r[i in 0..4, j in 0..4] = abs(i - j) + i * j": abs(i - j) + i * j,
    "let r[i] = nn.relu(v[i]) * i": np.maximum(v, 0) * np.arange(4),
    "let r = mean(i for i in 1..5)": np.float32(2.5),
    "let r = max(v[k] for k in 3..1)": -np.inf,
    "let r = nn.softmax(x, axis = 1)": softmax(x, 1),
    "let r = nn.log_softmax(x)": np.log(softmax(x)),
    "let r = nn.log_softmax(v - inf)": np.full(4, -np.inf),
    "let r = nn.silu(x)": x / (1 + np.exp(-x)),
    "let r = nn.gelu(x)": GELU,
    "let r = nn.gelu_tanh(x)": GELU_TANH,
    "let r = nn.rms_norm(x, v)": x / np.sqrt((x * x).mean(-1, keepdims=True) + 1e-6) * v,
    "let r = nn.layer_norm(x, v, -v, eps = 0.5)": centered / np.sqrt(x.var(-1)[..., None] + 0.5) * v
    - v,
    "let h = x[None]; let r = nn.attention(h, h, h, scale = 3)": attention(np.array(True), 3),
    "let h = x[None]; let r = nn.attention(h, h, h, causal = true)": attention(np.tri(2), 0.5),
}


@pytest.mark.parametrize("statements", OTHERS)
def test_statements(tmp_path, statements):
    check(tmp_path, statements, OTHERS[statements])
