"""Every elementwise function and cast, on awkward values, against NumPy."""

import math

import numpy as np
import pytest

from cases import FLOATS, INTEGERS, TYPES, check

REAL_TYPES = ["bool", *INTEGERS, *FLOATS]

COMPARISONS = ["equal", "not_equal", "less", "less_equal", "greater", "greater_equal"]
ON_NUMBERS = ["negative", "abs", "sign", "add", "subtract", "multiply", "floor_divide", "remainder"]
ON_BITS = ["bitwise_invert", "bitwise_and", "bitwise_or", "bitwise_xor"]
ON_ANYTHING = ["maximum", "minimum", *COMPARISONS]
ON_FLOATS = """floor ceil round trunc sqrt rsqrt exp exp2 expm1 log log2 log10 log1p sin cos tan asin
    acos atan sinh cosh tanh asinh acosh atanh erf isnan isinf isfinite divide pow atan2 hypot
    copysign""".split()  # noqa: SIM905
NOT_IN_NUMPY = {
    "rsqrt": (1, lambda x: 1 / np.sqrt(x)),
    "erf": (1, np.vectorize(math.erf)),
    "round": (1, np.rint),
}

pytestmark = [
    pytest.mark.parametrize("device", ["emulator", "interpreter"]),
    pytest.mark.filterwarnings("ignore::RuntimeWarning"),
]


def awkward(name):
    if name == "bool":
        return np.array([False, True])
    if name in FLOATS:
        values = [
            0.0,
            -0.0,
            0.3,
            -0.5,
            1,
            -1,
            1.5,
            2.5,
            -7,
            200,
            -300,
            5e9,
            np.inf,
            -np.inf,
            np.nan,
        ]
        rounded = np.array(values).astype(FLOATS[name])
        rounded[np.isnan(rounded)] = np.nan  # A GPU does not keep the sign of a NaN.
        return rounded
    limits = np.iinfo(INTEGERS[name])
    values = {limits.min, limits.max, limits.max - 1, *[0, 1, 2, 7, 9, 100, -1, -4, -9]}
    return np.array(sorted(v for v in values if v >= limits.min), INTEGERS[name])


@pytest.mark.parametrize("name", REAL_TYPES)
def test_functions(tmp_path, device, name):
    a, b = (grid.ravel() for grid in np.meshgrid(awkward(name), awkward(name)))
    functions = ON_ANYTHING + (ON_FLOATS if name in FLOATS else ON_BITS)
    functions += ["logical_not", "logical_and", "logical_or"] if name == "bool" else ON_NUMBERS
    cases = {}
    for function in functions:
        arity, in_numpy = NOT_IN_NUMPY.get(function) or (
            getattr(np, function).nin,
            getattr(np, function),
        )
        wide = [x.astype(np.float64) if name in FLOATS else x for x in (a, b)]
        value = in_numpy(*wide[:arity])
        value = value if value.dtype == bool else value.astype(a.dtype)
        cases[f"{function}({'a, b' if arity == 2 else 'a'})"] = value
    if name in INTEGERS:
        bits = 8 * a.itemsize
        cases["bitwise_left_shift(a, b)"] = np.where((b >= 0) & (b < bits), a << b, 0)
        cases["bitwise_right_shift(a, b)"] = a >> np.where((b >= 0) & (b < bits), b, bits)
        cases["pow(a, b % 8)"] = a ** (b % 8)
    check(tmp_path, {"a": a, "b": b}, cases, device, ulps=0 if name.startswith("f8") else 2)


def converted(values, dtype):
    if dtype.itemsize == 1 and dtype in FLOATS.values():
        values = values.astype(np.float64)
    if values.dtype.kind in "biu" or dtype not in INTEGERS.values():
        return values.astype(dtype)
    limits = np.iinfo(dtype)
    clipped = (min(max(float(v), limits.min), limits.max) for v in values)
    return np.array([0 if math.isnan(v) else int(v) for v in clipped], dtype)


@pytest.mark.parametrize("name", REAL_TYPES)
def test_casts(tmp_path, device, name):
    a = np.tile(awkward(name), 3)
    cases = {f"{to}(a)": converted(a, dtype) for to, dtype in TYPES.items()}
    check(tmp_path, {"a": a}, cases, device)
