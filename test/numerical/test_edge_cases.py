"""Small programs of the kinds that sharding and fusing compilers get wrong."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import pytest
from ml_dtypes import bfloat16

from command import Refused, Tensors, run

NAN, INF = np.nan, np.inf

# The interpreter runs a case on every mesh. The emulator, which needs a build, takes the first two.
LINES = ["d=3", "d=8", "d=1", "d=2", "d=4"]
GRIDS = ["a=2,b=3", "a=4,b=2", "a=1,b=1", "a=2,b=2"]
EMULATED_MESHES = 2

rng = np.random.default_rng(0)


@dataclass(frozen=True)
class Case:
    name: str
    program: str
    inputs: Tensors
    expect: Mapping[str, np.ndarray]
    meshes: Sequence[str] = tuple(LINES)
    tolerance: float = 0.0


def f32(values: object) -> np.ndarray:
    return np.array(values, np.float32)


def i32(values: object) -> np.ndarray:
    return np.array(values, np.int32)


def i64(values: object) -> np.ndarray:
    return np.array(values, np.int64)


def normal(*shape: int) -> np.ndarray:
    return f32(rng.standard_normal(shape))


def main(signature: str, *body: str, mesh: str = "d = 2", imports: str = "") -> str:
    head = "".join(f"import {module};\n" for module in imports.split())
    return f"{head}mesh {mesh};\nexport fn main{signature} {{\n  " + "\n  ".join(body) + "\n}\n"


def tensor_parallel_mlp() -> Case:
    x, gain, up, down = normal(6, 40), normal(40), normal(40, 100) / 6, normal(100, 40) / 10
    hidden = np.maximum(x / np.sqrt((x * x).mean(-1, keepdims=True) + 1e-6) * gain @ up, 0)
    program = main(
        "(x: f32[6@a, 40], gain: f32[40], up: f32[40, 100@b], down: f32[100@b, 40])"
        " -> f32[6@a, 40]",
        "let normed = x * rsqrt(mean(x * x, axis = -1, keepdims = true) + 1e-6) * gain;",
        "return x + maximum(normed @ up, 0.0) @ down;",
        mesh="a = 2, b = 4",
    )
    inputs = {"x": x, "gain": gain, "up": up, "down": down}
    return Case("tensor_parallel_mlp", program, inputs, {"result": x + hidden @ down}, GRIDS, 1e-4)


CASES = [
    tensor_parallel_mlp(),
    Case(
        "mean_of_uneven_shards",
        main("(x: f32[5@d]) -> f32", "return mean(x);"),
        {"x": f32([1, 2, 3, 4, 20])},
        {"result": f32(6)},
        tolerance=1e-6,
    ),
    Case(
        "extremes_of_negative_data",
        main(
            "(x: i32[5@d]) -> (top: i32, at: i64, product: i32)",
            "return (max(x), argmax(x), prod(x));",
        ),
        {"x": i32([-7, -3, -9, -4, -5])},
        {"top": i32(-3), "at": i64(1), "product": i32(-3780)},
    ),
    Case(
        "softmax_after_a_cap",
        main("(x: f32[3@d]) -> f32[3@d]", "return nn.softmax(2.0 * tanh(x / 2.0));", imports="nn"),
        {"x": f32([-4, -4, -4])},
        {"result": f32([1 / 3] * 3)},
        tolerance=1e-6,
    ),
    Case(
        "constant_added_to_a_partial_sum",
        main("(x: f32[4@d]) -> f32", "return sum(x) + 100.0;"),
        {"x": f32([1, 2, 3, 4])},
        {"result": f32(110)},
    ),
    Case(
        "partial_sum_before_nonlinear_ops",
        main(
            "(x: f32[2@d, 2]) -> (top: f32, relu: f32[2], square: f32[2])",
            "let s = sum(x, axis = 0);",
            "return (max(s), maximum(s, 0.0), s * s);",
        ),
        {"x": f32([[5, -1], [-8, 5]])},
        {"top": f32(4), "relu": f32([0, 4]), "square": f32([9, 16])},
    ),
    Case(
        "argmax_ties_across_shards",
        main("(x: f32[3, 6@d]) -> i64[3]", "return argmax(x, axis = 1);"),
        {"x": f32([[1, 2, 0, 3, 4, 9], [0, 8, 1, 2, 8, 3], [-INF] * 6])},
        {"result": i64([5, 1, 0])},
    ),
    Case(
        "nan_wins_on_whichever_device",
        main(
            "(x: f32[4, 4@d]) -> (top: f32[4], at: i64[4])",
            "return (max(x, axis = 1), argmax(x, axis = 1));",
        ),
        {"x": f32(np.where(np.eye(4), NAN, [2, 6, 4, 8]))},
        {"top": f32([NAN] * 4), "at": i64([0, 1, 2, 3])},
    ),
    Case(
        "argmin_after_a_fused_transpose",
        main("(x: f32[2@d, 3]) -> i64", "return argmin(transpose(x) + 1.0);"),
        {"x": f32([[5, 0, 7], [9, 4, 6]])},
        {"result": i64(2)},
    ),
    Case(
        "written_cast_rounds",
        main("(x: f32[2@d]) -> f32[2@d]", "return f32(bf16(x));"),
        {"x": f32([1.001953125, 1.01171875])},
        {"result": f32([1.0, 1.015625])},
    ),
    Case(
        "a_value_equals_its_own_maximum",
        main("(x: bf16[4@d]) -> i32", "let y = x / 3.0;", "return sum(i32(y == max(y)));"),
        {"x": np.array([1, 2, 2, 0.5], bfloat16)},
        {"result": i32(2)},
    ),
    Case(
        "floor_division",
        main("(a: i32[7@d], b: i32[7@d]) -> (q: i32[7@d], r: i32[7@d])", "return (a // b, a % b);"),
        {"a": i32([-9, 9, -9, 9, -8, 5, -(2**31)]), "b": i32([4, -4, -4, 4, 4, 0, -1])},
        {"q": i32([-3, -3, 2, 2, -2, 0, -(2**31)]), "r": i32([3, -3, -1, 1, 0, 0, 0])},
    ),
    Case(
        "zero_size_reductions",
        main(
            "(x: f32[3@d, 0]) -> (total: f32[3], product: f32[3])",
            "return (sum(x, axis = 1), prod(x, axis = 1));",
        ),
        {"x": np.zeros((3, 0), np.float32)},
        {"total": f32([0, 0, 0]), "product": f32([1, 1, 1])},
    ),
    Case(
        "rows_14_bytes_apart",
        main("(x: f16[4, 14@d]) -> f16[4]", "return sum(x, axis = 1);"),
        {"x": np.ones((4, 14), np.float16)},
        {"result": np.full(4, 14, np.float16)},
        ["d=2", "d=3", "d=1", "d=4", "d=8"],
    ),
    Case(
        "variance_of_large_close_values",
        main("(x: f32[5@d]) -> f32", "return variance(x);"),
        {"x": f32([30000, 30002, 30004, 30006, 30008])},
        {"result": f32(8)},
        tolerance=1e-3,
    ),
    Case(
        "masked_shard_and_masked_row",
        main(
            "(scores: f32[2, 4@d], keep: bool[2, 4@d], v: f32[4@d]) -> f32[2]",
            "return nn.softmax(where(keep, scores, -inf), axis = -1) @ v;",
            imports="nn",
        ),
        {
            "scores": f32([[0, 0, 0, np.log(3)]] * 2),
            "keep": np.array([[0, 0, 1, 1], [0, 0, 0, 0]], bool),
            "v": f32([10, 20, 30, 40]),
        },
        {"result": f32([37.5, 0])},
        tolerance=1e-5,
    ),
    Case(
        "two_axes_reduced_separately",
        main(
            "(x: i32[2@a, 2@b]) -> (down: i32[2], across: i32[2])",
            "return (sum(x, axis = 0), sum(x, axis = 1));",
            mesh="a = 2, b = 2",
        ),
        {"x": i32([[1, 2], [3, 4]])},
        {"down": i32([4, 6]), "across": i32([3, 7])},
        GRIDS,
    ),
]


@pytest.mark.parametrize(
    ("case", "device", "mesh"),
    [
        pytest.param(case, device, mesh, id=f"{case.name}-{device}-{mesh}")
        for case in CASES
        for device, count in (("interpreter", None), ("emulator", EMULATED_MESHES))
        for mesh in case.meshes[:count]
    ],
)
def test_values(tmp_path, case, device, mesh):
    results = run(tmp_path, case.program, case.inputs, "--mesh", mesh, device=device).results
    assert results.keys() == case.expect.keys()
    for name, want in case.expect.items():
        limit = case.tolerance
        np.testing.assert_allclose(results[name], want, limit, limit, err_msg=name, strict=True)


def test_shape_error_names_the_line(tmp_path):
    program = main("(x: f32[4@d, 3], w: f32[5, 2]) -> f32[4@d, 2]", "return x @ w;")
    with pytest.raises(Refused, match=r"case\.tdsl:3:\d+: error: (?=.*\b3\b)(?=.*\b5\b)"):
        run(tmp_path, program, {"x": normal(4, 3), "w": normal(5, 2)})
