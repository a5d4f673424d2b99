"""examples/transformer_layer.tdsl against the same layer written in NumPy."""

import numpy as np
import pytest
from ml_dtypes import bfloat16

from command import ROOT, explain, run

LAYER = ROOT / "examples/transformer_layer.tdsl"
# 4 heads and 100 hidden units split unevenly over 3 devices, and leave the last with no head.
SIZES = {"B": 4, "S": 24, "D": 64, "H": 4, "HD": 16, "F": 100}
DEFINES = [f"-D{name}={size}" for name, size in SIZES.items()]


def reference(x, attention_gain, wq, wk, wv, wo, mlp_gain, w_gate, w_up, w_down):
    def norm(v, gain):
        return v / np.sqrt(np.mean(v * v, -1, keepdims=True) + 1e-6) * gain

    h = x.copy()
    normed = norm(x, attention_gain)
    for head in range(SIZES["H"]):
        q, k, v = (normed @ w[:, head] for w in (wq, wk, wv))
        weights = np.tril(np.exp(q @ k.swapaxes(1, 2) / np.sqrt(SIZES["HD"])))
        h += weights / weights.sum(-1, keepdims=True) @ v @ wo[head]
    normed = norm(h, mlp_gain)
    gate = normed @ w_gate
    return h + (gate / (1 + np.exp(-gate)) * (normed @ w_up)) @ w_down


def make_inputs(dtype):
    b, s, d, h, hd, f = SIZES.values()
    rng = np.random.default_rng(0)
    inputs = {
        "x": rng.standard_normal((b, s, d)),
        "attention_gain": rng.uniform(0.5, 1.5, d),
        **{name: rng.standard_normal((d, h, hd)) / d**0.5 for name in ("wq", "wk", "wv")},
        "wo": rng.standard_normal((h, hd, d)) / (h * hd) ** 0.5,
        "mlp_gain": rng.uniform(0.5, 1.5, d),
        **{name: rng.standard_normal((d, f)) / d**0.5 for name in ("w_gate", "w_up")},
        "w_down": rng.standard_normal((f, d)) / f**0.5,
    }
    return {name: value.astype(dtype) for name, value in inputs.items()}


@pytest.mark.parametrize("device", ["emulator", "interpreter"])
@pytest.mark.parametrize("mesh", ["data=1,model=1", "data=2,model=4", "data=1,model=3"])
@pytest.mark.parametrize(
    ("name", "dtype", "tolerance"), [("bf16", bfloat16, 2**-6), ("f32", np.float32, 2**-18)]
)
def test_matches_numpy(tmp_path, device, mesh, name, dtype, tolerance):
    inputs = make_inputs(dtype)
    want = reference(**{key: value.astype(np.float64) for key, value in inputs.items()})
    flags = [*DEFINES, f"-DT={name}", "--mesh", mesh]
    got = run(tmp_path, LAYER, inputs, *flags, device=device).results["y"]
    assert got.dtype == dtype
    error = got.astype(np.float64) - want
    assert abs(error).max() < tolerance * abs(want).max()
    assert np.linalg.norm(error) < tolerance / 2 * np.linalg.norm(want)


@pytest.mark.parametrize(("data", "model"), [(2, 4), (1, 8), (1, 3), (8, 32)])
def test_two_all_reduces_at_full_width(data, model):
    figures = explain(LAYER, "--mesh", f"data={data},model={model}")
    activation_bytes = 8 // data * 2048 * 4096 * 2
    assert figures["collectives"] == 2
    assert figures["bytes_sent"] == 2 * (2 * (model - 1) * activation_bytes // model)
