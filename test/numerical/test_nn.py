"""The `nn` module, against loops and formulas in NumPy."""

import itertools
import math

import numpy as np
import pytest
from ml_dtypes import bfloat16

from cases import MESHES, check, normal
from command import Refused
from philox import KEY, stream

pytestmark = pytest.mark.parametrize(
    ("device", "mesh"), [("interpreter", "1"), *(("emulator", mesh) for mesh in MESHES)]
)


def check_nn(folder, inputs, cases, device, mesh):
    """Right values that are f64 stand for f32 results."""
    narrow = {k: np.float32(v) if v.dtype == np.float64 else v for k, v in cases.items()}
    check(folder, inputs, narrow, device, mesh, "import nn;", ulps=16, scale=1)


def spelled(options):
    return (
        "".join(f", {k} = {v}" for k, v in options.items())
        .replace("'", '"')
        .replace("True", "true")
        .replace("False", "false")
    )


def test_activations(tmp_path, device, mesh):
    inputs = normal(x=(5, 6))
    inputs["x"] *= 4
    x = inputs["x"].astype(float)
    sigmoid = 1 / (1 + np.exp(-x))
    cases = {
        "nn.relu6(x)": np.clip(x, 0, 6),
        "nn.hardtanh(x)": np.clip(x, -1, 1),
        "nn.leaky_relu(x, 0.2)": np.maximum(x, 0.2 * x),
        "nn.elu(x, 2)": np.where(x > 0, x, 2 * np.exp(x) - 2),
        "nn.selu(x)": 1.05070098736 * np.where(x > 0, x, 1.67326324235 * (np.exp(x) - 1)),
        "nn.softplus(x, 30)": np.log1p(np.exp(30 * x)) / 30,
        "nn.softsign(x)": x / (1 + abs(x)),
        "nn.mish(x)": x * np.tanh(np.log1p(np.exp(x))),
        "nn.hardsigmoid(x)": np.clip(x / 6 + 0.5, 0, 1),
        "nn.hardswish(x)": x * np.clip(x / 6 + 0.5, 0, 1),
        "nn.logsigmoid(x)": np.log(sigmoid),
        "nn.glu(x)": x[:, :3] * sigmoid[:, 3:],
        "nn.logsumexp(x + 200)": np.logaddexp.reduce(x + 200, 1),
        "nn.logsumexp(x - inf, 0, keepdims = true)": np.full((1, 6), -np.inf),
        "nn.logsumexp(x[:, :0])": np.full(5, -np.inf),
        "nn.dropout(x, key, 0.25)": np.where(stream(x.shape) < 2**30, 0, x / 0.75),
        "nn.dropout(x, key, 1)": np.zeros_like(x),
    }
    check_nn(tmp_path, inputs | {"key": KEY}, cases, device, mesh)


def test_layers_and_losses(tmp_path, device, mesh):
    inputs = normal(x=(3, 6, 5), w=(6,), b=(6,), table=(7, 5))
    x, w, b, table = (value.astype(float) for value in inputs.values())
    ids = inputs["ids"] = np.random.default_rng(0).integers(0, 6, (3, 5), np.int32)

    def standard(v, axes):
        return (v - v.mean(axes, keepdims=True)) / np.sqrt(v.var(axes, keepdims=True) + 1e-5)

    surprise = np.moveaxis(np.log(np.exp(x).sum(1, keepdims=True)) - x, 1, -1)
    hot = np.eye(6)[ids]
    smooth = (0.9 * hot + 0.1 / 6) * abs(w) * surprise
    cases = {
        "nn.batch_norm(x, weight = w, bias = b)": standard(x, (0, 2)) * w[:, None] + b[:, None],
        "nn.batch_norm(x[..., 0], b, w * w)": (x[..., 0] - b) / np.sqrt(w * w + 1e-5),
        "nn.group_norm(x, 2, w)": standard(x.reshape(3, 2, -1), 2).reshape(x.shape) * w[:, None],
        "nn.group_norm(x[:0], 3)": x[:0],
        "nn.linear(x, table, table[:, 0])": x @ table.T + table[:, 0],
        "nn.embedding(ids, table)": table[ids],
        "nn.one_hot(ids, 6)": hot.astype(np.int64),
        "nn.cross_entropy(x, ids)": (hot * surprise).sum(-1).mean(),
        'nn.cross_entropy(x[..., 0], ids[:, 0], reduction = "none")': (hot * surprise).sum(-1)[
            :, 0
        ],
        "nn.cross_entropy(x, ids, abs(w), ignore_index = 3, label_smoothing = 0.1)": (
            smooth[ids != 3].sum() / abs(w)[ids[ids != 3]].sum()
        ),
    }
    check_nn(tmp_path, inputs, cases, device, mesh)


def test_a_target_outside_the_classes_is_an_error(tmp_path, device, mesh):
    inputs = normal(x=(2, 6)) | {"ids": np.int32([5, 6])}
    with pytest.raises(Refused, match="index 6 is out of range"):
        check_nn(tmp_path, inputs, {"nn.cross_entropy(x, ids)": np.float64(0)}, device, mesh)


def test_attention(tmp_path, device, mesh):
    inputs = normal(q=(2, 3, 6, 4), k=(2, 5, 2, 4), v=(2, 5, 2, 3))
    q, k, v = (value.astype(float) for value in inputs.values())
    inputs["past"] = np.array(2, np.int32)

    def attention(visible):
        weights = np.exp(np.einsum("bshd,bthd->bhst", q, k.repeat(3, 2)) / 2) * visible
        return np.einsum(
            "bhst,bthd->bshd", weights / weights.sum(-1, keepdims=True), v.repeat(3, 2)
        )

    def turns(offset, base):
        return np.exp(1j * np.outer(np.arange(3) + offset, [1, 1 / math.sqrt(base)]))[:, None]

    halves = (q[..., :2] + 1j * q[..., 2:]) * turns(2, 10000)
    cases = {
        "nn.attention(q, k, v)": attention(1),
        "nn.attention(q, k, v, causal = true, offset = past)": attention(np.tri(3, 5, 2)),
        "nn.rotary_embedding(q, past)": np.concatenate([halves.real, halves.imag], -1),
        "nn.rotary_embedding(q, base = 9, interleaved = true)": (
            q.view(complex) * turns(0, 9)
        ).view(float),
    }
    check_nn(tmp_path, inputs, cases, device, mesh)


def taps(kernel, counts, stride, dilation):
    """Each place in a kernel, and the slices of the padded image that it meets."""
    for tap in np.ndindex(*kernel):
        starts = np.multiply(tap, dilation)
        steps = np.broadcast_to(stride, len(tap))
        yield (
            tap,
            tuple(slice(a, a + n * s, s) for a, n, s in zip(starts, counts, steps, strict=True)),
        )


def conv(x, w, stride=1, padding=0, dilation=1, groups=1):
    span = np.multiply(np.subtract(w.shape[2:], 1), dilation)
    before = span // 2 if padding == "'same'" else np.broadcast_to(padding, span.shape)
    after = span - before if padding == "'same'" else before
    x = np.pad(x.astype(float), [(0, 0), (0, 0), *zip(before, after, strict=True)])
    counts = (x.shape[2:] - span - 1) // stride + 1
    y = np.zeros((len(x), len(w), *counts))
    for xs, ws, ys in zip(
        np.split(x, groups, 1), np.split(w, groups), np.split(y, groups, 1), strict=True
    ):
        for tap, met in taps(w.shape[2:], counts, stride, dilation):
            ys += np.einsum("nc...,oc->no...", xs[..., *met], ws[..., *tap])
    return y


def conv_transpose(x, w, stride=1, padding=0, output_padding=0, groups=1, dilation=1):
    span = np.multiply(np.subtract(w.shape[2:], 1), dilation)
    sizes = np.subtract(x.shape[2:], 1) * stride + span + 1 + output_padding
    y = np.zeros((len(x), groups * w.shape[1], *sizes))
    for xs, ws, ys in zip(
        np.split(x, groups, 1), np.split(w, groups), np.split(y, groups, 1), strict=True
    ):
        for tap, met in taps(w.shape[2:], x.shape[2:], stride, dilation):
            ys[..., *met] += np.einsum("nc...,co->no...", xs.astype(float), ws[..., *tap])
    return y[..., *map(slice, np.broadcast_to(padding, span.shape), sizes - padding)]


CONVOLUTIONS = [
    (conv, "x1", (6, 4, 3), {"stride": 2, "padding": 3}),
    (conv, "x1", (8, 1, 4), {"padding": "'same'", "groups": 4}),
    (
        conv,
        "x2",
        (6, 2, 3, 2),
        {"stride": [2, 1], "padding": [1, 2], "dilation": [1, 3], "groups": 2},
    ),
    (conv, "x2", (3, 4, 1, 1), {}),
    (conv, "x3", (3, 4, 2, 3, 2), {"stride": [1, 2, 3], "padding": 1}),
    (conv, "none", (3, 4, 2), {}),
    (conv_transpose, "x1", (4, 3, 3), {"stride": 3, "padding": 2, "output_padding": 1}),
    (conv_transpose, "x2", (4, 3, 2, 3), {"stride": [2, 1], "groups": 2, "dilation": 2}),
    (conv_transpose, "x3", (4, 1, 2, 2, 2), {"stride": 2, "padding": [0, 1, 1]}),
]
IMAGES = normal(x1=(3, 4, 11), x2=(2, 4, 5, 7), x3=(1, 4, 3, 5, 4), none=(0, 4, 5))


def test_convolutions(tmp_path, device, mesh):
    inputs = IMAGES | normal(bias=8, **{f"w{i}": case[2] for i, case in enumerate(CONVOLUTIONS)})
    cases = {}
    for i, (function, image, kernel, options) in enumerate(CONVOLUTIONS):
        y = function(inputs[image], inputs[f"w{i}"], **options)
        name, channels = f"nn.{function.__name__}{len(kernel) - 2}d", y.shape[1]
        if i % 2 == 0:
            options = options | {"bias": f"bias[:{channels}]"}
            y = (y.swapaxes(1, -1) + inputs["bias"][:channels]).swapaxes(1, -1)
        cases[f"{name}({image}, w{i}{spelled(options)})"] = y
    check_nn(tmp_path, inputs, cases, device, mesh)


def reduce_windows(x, reducer, windows):
    """`windows` has, for each spatial dimension, the positions in each of its windows."""
    y = np.zeros((*x.shape[:2], *map(len, windows)), x.dtype)
    for place, window in zip(np.ndindex(y.shape[2:]), itertools.product(*windows), strict=True):
        y[..., *place] = reducer(x[..., *np.ix_(*window)], tuple(range(2, x.ndim)))
    return y


def pool(
    x,
    reducer,
    kernel_size,
    stride=None,
    padding=0,
    dilation=1,
    ceil_mode=False,
    count_include_pad=True,
):
    zeros = reducer is np.mean and count_include_pad
    windows, widths = [], [(0, 0), (0, 0)]
    for size, k, s, p, d in np.broadcast(
        x.shape[2:], kernel_size, stride or kernel_size, padding, dilation
    ):
        count = (math.ceil if ceil_mode else math.floor)((size + 2 * p - d * (k - 1) - 1) / s) + 1
        starts = [start for start in range(0, count * s, s) if start < size + p]
        low, high = (0, size + 2 * p) if zeros else (p, size + p)
        windows.append([[i for i in range(a, a + d * k, d) if low <= i < high] for a in starts])
        widths.append((p, p))
    return reduce_windows(np.pad(x, widths), reducer, windows)


def adaptive(x, reducer, output_size):
    windows = [
        [range(math.floor(i * size / n), math.ceil((i + 1) * size / n)) for i in range(n)]
        for size, n in np.broadcast(x.shape[2:], output_size)
    ]
    return reduce_windows(x, reducer, windows)


POOLS = [
    ("max", "x1", {"kernel_size": 3, "stride": 2, "padding": 1, "dilation": 2}),
    ("max", "x2", {"kernel_size": 2, "padding": [1, 0], "ceil_mode": True}),
    ("max", "x3", {"kernel_size": [1, 2, 3]}),
    ("max", "none", {"kernel_size": 2}),
    ("avg", "x1", {"kernel_size": 4, "stride": 3, "padding": 2, "count_include_pad": False}),
    ("avg", "x2", {"kernel_size": [3, 4], "stride": 3, "padding": 1, "ceil_mode": True}),
    ("avg", "x3", {"kernel_size": 2}),
    ("adaptive_max", "x1", {"output_size": 4}),
    ("adaptive_max", "x2", {"output_size": [7, 3]}),
    ("adaptive_max", "x3", {"output_size": 2}),
    ("adaptive_avg", "x1", {"output_size": 13}),
    ("adaptive_avg", "x2", {"output_size": 1}),
    ("adaptive_avg", "x3", {"output_size": [2, 3, 3]}),
]


def test_pools(tmp_path, device, mesh):
    cases = {}
    for kind, image, options in POOLS:
        x = IMAGES[image]
        function = adaptive if "adaptive" in kind else pool
        y = function(x, np.max if "max" in kind else np.mean, **options)
        cases[f"nn.{kind}_pool{x.ndim - 2}d({image}{spelled(options)})"] = y
    negative = (-100 * abs(IMAGES["x1"] / 4)).astype(np.int8) - 1
    cases["nn.max_pool1d(negative, 3, padding = 1)"] = pool(negative, np.max, 3, padding=1)
    narrow = IMAGES["x1"].astype(bfloat16)
    cases["nn.max_pool1d(bf16(x1), 2)"] = pool(narrow, np.max, 2)
    check_nn(tmp_path, IMAGES | {"negative": negative}, cases, device, mesh)
