"""The programs in examples/, each against a version in NumPy that works another way."""

import numpy as np
import pytest

from cases import normal
from command import ROOT, explain, run

EXAMPLES = ROOT / "examples"


def on_meshes(one, three, four):
    """The emulator takes the uneven mesh, and the interpreter the others."""
    cases = [(one, "interpreter"), (three, "emulator"), (four, "interpreter")]
    return pytest.mark.parametrize(("mesh", "device"), cases)


@pytest.fixture
def example(tmp_path, mesh, device):
    def only_result(name, inputs, **constants):
        flags = [*(f"-D{key}={value}" for key, value in constants.items()), "--mesh", mesh]
        outcome = run(tmp_path, EXAMPLES / f"{name}.tdsl", inputs, *flags, device=device)
        (result,) = outcome.results.values()
        return result

    return only_result


def laplacian(height, width):
    """As a matrix, for a grid whose rim is 0."""
    down, across = (np.eye(n, k=1) + np.eye(n, k=-1) - 2 * np.eye(n) for n in (height, width))
    return np.kron(down, np.eye(width)) + np.kron(np.eye(height), across)


@on_meshes("rows=1,columns=1", "rows=3,columns=1", "rows=2,columns=2")
def test_heat(example):
    inputs = normal(start=(11, 9))
    step = np.eye(99) + 0.2 * laplacian(11, 9)
    want = np.linalg.matrix_power(step, 7) @ inputs["start"].ravel()
    np.testing.assert_allclose(example("heat", inputs, H=11, W=9, STEPS=7).ravel(), want, atol=1e-6)


def test_heat_sends_only_halos():
    figures = explain(EXAMPLES / "heat.tdsl", "--mesh", "rows=4,columns=1")
    assert figures["bytes_sent"] == 100 * 2 * 8192 * 4


@on_meshes("rows=1", "rows=3", "rows=4")
def test_poisson(example):
    y, x = np.meshgrid(np.arange(10) / 10, np.arange(15) / 15, indexing="ij")
    waves = {(1, 0): 1.0, (-2, 3): 0.5, (4, 7): -2.0}
    parts = {k: size * np.cos(2 * np.pi * (k[0] * y + k[1] * x) + 1) for k, size in waves.items()}
    f = 3 - sum((2 * np.pi) ** 2 * np.dot(k, k) * part for k, part in parts.items())
    got = example("poisson", {"f": f}, H=10, W=15, T="f64")
    np.testing.assert_allclose(got, sum(parts.values()), atol=1e-12)


@on_meshes("rows=1", "rows=3", "rows=4")
def test_conjugate_gradients(example):
    inputs = normal(b=(10, 7))
    want = np.linalg.solve(np.eye(70) - 10 * laplacian(10, 7), inputs["b"].ravel())
    got = example("conjugate_gradients", inputs, H=10, W=7)
    np.testing.assert_allclose(got.ravel(), want, atol=2e-6)


@on_meshes("data=1,space=1", "data=1,space=3", "data=2,space=2")
def test_cnn(example):
    weights = {"first.weight": (2, 3, 3, 3), "second.weight": (4, 2, 3, 3), "head": (4, 5)}
    inputs = normal(images=(3, 3, 10, 10), **weights, **{"first.bias": 2, "second.bias": 4})
    x = inputs["images"].astype(np.float64)
    for layer in ("first", "second"):
        padded = np.pad(x, [(0, 0), (0, 0), (1, 1), (1, 1)])
        windows = np.lib.stride_tricks.sliding_window_view(padded, (3, 3), axis=(2, 3))
        x = np.einsum("nchwij,ocij->nohw", windows, inputs[f"{layer}.weight"])
        x = np.maximum(x + inputs[f"{layer}.bias"][:, None, None], 0)
        half = x.shape[-1] // 2
        x = x[..., : 2 * half, : 2 * half].reshape(3, -1, half, 2, half, 2).max(axis=(3, 5))
    got = example("cnn", inputs, B=3, SIDE=10, C=2, CLASSES=5, T="f32")
    np.testing.assert_allclose(got, x.mean(axis=(2, 3)) @ inputs["head"], rtol=1e-5, atol=1e-4)


@on_meshes("expert=1", "expert=3", "expert=4")
def test_mixture_of_experts(example):
    inputs = normal(x=(13, 8), router=(8, 4), up=(4, 8, 6), down=(4, 6, 8))
    x, router, up, down = (value.astype(np.float64) for value in inputs.values())
    want, load = np.zeros_like(x), np.zeros(4)
    for token, scores in enumerate(x @ router):
        best = np.argsort(-scores)[:2]
        for expert, gate in zip(
            best, np.exp(scores[best]) / np.exp(scores[best]).sum(), strict=True
        ):
            load[expert] += 1
            if load[expert] <= 6:
                hidden = x[token] @ up[expert]
                want[token] += gate * (hidden / (1 + np.exp(-hidden))) @ down[expert]
    assert load.min() < 6 < load.max()
    got = example("mixture_of_experts", inputs, TOKENS=13, D=8, F=6, E=4, CAPACITY=6, T="f32")
    np.testing.assert_allclose(got, want, rtol=1e-4, atol=1e-4)
