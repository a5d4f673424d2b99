"""8-bit floats, complex numbers and bitcast, against NumPy and ml_dtypes."""

import math
from statistics import NormalDist

import numpy as np
import pytest

from cases import COMPLEX, FLOATS, INTEGERS, MESHES, TYPES, check

pytestmark = [
    pytest.mark.parametrize("device", ["emulator", "interpreter"]),
    pytest.mark.filterwarnings("ignore::RuntimeWarning", "ignore:Casting complex"),
]

FLOAT8 = ["f8e4m3", "f8e5m2"]
BYTES = np.arange(256, dtype=np.uint8)


def normal(shape, name, seed=0):
    real, imag = np.random.default_rng(seed).normal(size=(2, *shape))
    return (real + 1j * imag if name in COMPLEX else real).astype(TYPES[name])


def test_float8_rounds_as_ml_dtypes_does(tmp_path, device):
    # These hold every 8-bit float and every tie between two, each with its neighbours.
    x = (np.arange(1024, dtype=np.uint16) << 6).view(np.float16).astype(np.float32)
    x = np.concatenate([x, np.nextafter(x, 0), np.nextafter(x, 2 * x)])
    x = np.append(x[~np.isnan(x)], np.float32([np.nan, 1e30]))
    inputs = {"x": x, "n": np.arange(-500, 500, dtype=np.int32), "bits": BYTES}
    cases = {}
    for name in FLOAT8:
        every = BYTES.view(TYPES[name])
        cases[f"bitcast({name}(x), u8)"] = x.astype(TYPES[name]).view(np.uint8)
        cases[f"{name}(f64(x))"] = x.astype(TYPES[name])
        cases[f"{name}(n)"] = inputs["n"].astype(TYPES[name])
        cases[f"f32(bitcast(bits, {name}))"] = every.astype(np.float32)
        cases[f"bitcast(bits, {name}) * 1.5 < 2"] = every * every.dtype.type(1.5) < 2
        cases[f"nextafter(bitcast(bits, {name}), 1)"] = np.nextafter(every, every.dtype.type(1))
        cases[f"where(bits < 9, {name}(inf), 1)"] = np.where(BYTES < 9, np.inf, 1).astype(
            every.dtype
        )
    check(tmp_path, inputs, cases, device)


def test_complex_functions(tmp_path, device):
    parts = [0.0, -0.0, 1e-5, 0.3, -0.5, 1.25, -2, 7, -30]
    z = np.array([complex(real, imag) for real in parts for imag in parts])
    functions = """negative abs sign real imag conj angle round sqrt exp exp2 expm1 log log2 log10
        sin cos tan asin acos atan sinh cosh tanh asinh acosh atanh"""
    odd = np.array([complex(np.inf, 0), complex(1, np.nan), complex(-4, -0.0), 3e38 + 4e37j, 0])
    inputs, cases = {}, {}
    for name, dtype in COMPLEX.items():
        a, b, s = f"a{name}", f"b{name}", f"s{name}"
        inputs |= {a: z.astype(dtype), b: normal(z.shape, name), s: odd.astype(dtype)}
        x, y = inputs[a].astype(complex), inputs[b].astype(complex)
        table = {f"{function}({a})": getattr(np, function)(x) for function in functions.split()}
        table |= {
            f"log1p({a})": np.log(x.astype(np.clongdouble) - complex(-1, 0)).astype(complex),
            f"rsqrt({b})": y**-0.5,
            f"{a} + {b} * 2 - 0.5": x + y * 2 - 0.5,
            f"{a} * {b}": x * y,
            f"{a} / {b}": x / y,
            f"{b} ** {b}": y**y,
            f"{a} ** 3": x**3,
            f"{b} ** -2": y**-2,
            f"{a} * {name}(complex(0, 1))": x * 1j,
            f"complex(imag({a}), 2)": x.imag + 2j,
            f"{a} == conj({a})": x.imag == 0,
            f"where(bool({a}), {a}, {b})": np.where(x != 0, x, y),
            f"{name}(i32({b}))": np.trunc(y.real) + 0j,
            f"isnan({s})": np.isnan(odd),
            f"isinf({s})": np.isinf(odd),
            f"isfinite({s})": np.isfinite(odd),
            f"sqrt({s})": np.sqrt(odd),
            f"abs({s})": np.abs(odd),
        }
        kinds = {"c": dtype, "f": inputs[a].real.dtype, "b": bool}
        cases |= {text: value.astype(kinds[value.dtype.kind]) for text, value in table.items()}
    check(tmp_path, inputs, cases, device, ulps=32, scale=1e-3)


@pytest.mark.parametrize("mesh", MESHES)
def test_reductions_and_products(tmp_path, device, mesh):
    inputs, cases = {}, {}
    for name in ("c64", "c128", "f8e4m3"):
        x, y, few = f"x{name}", f"y{name}", f"few{name}"
        inputs |= {x: normal((5, 7), name), y: normal((7, 4), name, 1), few: normal((2,), name, 2)}
        a, b, c = (inputs[key].astype(complex if name in COMPLEX else float) for key in (x, y, few))
        table = {
            f"sum({x}, axis = 1)": a.sum(1),
            f"prod({x}, axis = 1)": a.prod(1),
            f"mean({x}[:, :0].T @ {x} + 1, axis = 1)": np.zeros(0, a.dtype),
            f"mean({x})": a.mean(),
            f"{x} @ {y}": a @ b,
            f"{x}.T": a.T,
        }
        if name in FLOAT8:
            table[f"max({few})"] = c.max()
            cases[f"argmin({few})"] = c.argmin()
            cases[f"matmul({x}, {y}, dtype = f32)"] = np.float32(a @ b)
        cases |= {text: value.astype(TYPES[name]) for text, value in table.items()}
        cases[f"variance({x}, axis = 1)"] = a.var(1).astype(inputs[x].real.dtype)
    exact = {text: value for text, value in cases.items() if value.itemsize == 1}
    inexact = {text: value for text, value in cases.items() if text not in exact}
    check(tmp_path, inputs, inexact, device, mesh, ulps=8, scale=1)
    check(tmp_path, inputs, exact, device, mesh)


def test_bitcast_keeps_every_bit(tmp_path, device):
    bits = np.random.default_rng(0).integers(0, 256, (5, 16), np.uint8)
    bits[0] = np.uint32([0x7F800001, 0xFF817C01, 0xFFFFFFFF, 0x7FF00000]).view(np.uint8)  # NaNs
    cases = {"bitcast(bitcast(0x7f800001, f32), u32)": np.uint32(0x7F800001)}
    for name, dtype in (INTEGERS | FLOATS | COMPLEX).items():
        size = dtype.itemsize
        there = f"bitcast(reshape(bits, [5, -1{f', {size}' * (size > 1)}]), {name})"
        cases[f"reshape(bitcast({there}[::-1], u8), [5, 16])"] = bits[::-1]
        cases[there] = bits.view(dtype)
    check(tmp_path, {"bits": bits}, cases, device, "3")


def test_special_functions(tmp_path, device):
    p = np.array([-1 + 1e-7, -0.9, -0.3, 0.01, 0.49, 0.5, 0.75, 1 - 1e-7])
    inputs, cases = {}, {}
    for name in ("bf16", "f32", "f64"):
        dtype = TYPES[name]
        inputs[f"x{name}"] = (p * 0.99).astype(dtype) if name == "bf16" else p.astype(dtype)
        x = inputs[f"x{name}"].astype(float)
        table = {
            "erfinv({})": np.array([-NormalDist().inv_cdf((1 - abs(v)) / 2) for v in x])
            * np.sign(x)
            / math.sqrt(2),
            "erfinv(sign({}))": np.sign(x) * np.inf,
            "erfc({} * 4)": np.vectorize(math.erfc)(x * 4),
            "lgamma(abs({}) / 2)": np.vectorize(math.lgamma)(abs(x) / 2),
            "cbrt({})": np.cbrt(x),
            "angle({})": np.angle(x),
            "conj({0}) + imag({0})": x,
        }
        cases |= {text.format(f"x{name}"): value.astype(dtype) for text, value in table.items()}
        cases[f"signbit(x{name} * 0)"] = x < 0
        up = np.nextafter(inputs[f"x{name}"], dtype.type(9)).view(f"i{dtype.itemsize}")
        cases[f"bitcast(nextafter(x{name}, 9), i{8 * dtype.itemsize})"] = up
    for name, dtype in INTEGERS.items():
        width = 8 * dtype.itemsize
        n = inputs[f"n{name}"] = np.array([0, 1, 77, -1, -100, 2**40 + 5]).astype(dtype)
        words = [int(v) % 2**width for v in n]
        cases[f"bit_count(n{name})"] = np.array([w.bit_count() for w in words], dtype)
        cases[f"leading_zeros(n{name})"] = np.array([width - w.bit_length() for w in words], dtype)
    check(tmp_path, inputs, cases, device, ulps=4, scale=0.25)
