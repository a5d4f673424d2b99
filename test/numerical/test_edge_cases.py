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
    expect: Mapping[str, object]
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


def pool_then_argmax() -> Case:
    """Adaptive average pooling in f64, fused into an argmax that is narrower than a warp."""
    x = rng.standard_normal((3, 3))
    pooled = [x[i : i + 2, j : j + 2].mean() for i in range(2) for j in range(2)]
    program = main(
        "(x: f64[3@d, 3]) -> i64",
        "let pooled[i in 0..2, j in 0..2] =",
        "  mean(x[r, c] for r in i * 3 // 2 .. (i * 3 + 4) // 2,",
        "                   c in j * 3 // 2 .. (j * 3 + 4) // 2);",
        "return argmax(pooled);",
    )
    return Case("pool_then_argmax", program, {"x": x}, {"result": np.argmax(pooled)})


def unrolled_stencil() -> Case:
    """Inlining every use would make 3^64 terms."""
    x = want = i32([1] + [0] * 15)
    for _ in range(64):
        want = (np.roll(want, 1) + want + np.roll(want, -1)) % 1009
    step = "y = (roll(y, 1) + y + roll(y, -1)) % 1009;"
    program = main("(x: i32[16@d]) -> i32[16@d]", "var y = x;", *[step] * 64, "return y;")
    return Case("unrolled_stencil", program, {"x": x}, {"result": want}, ["d=1", "d=2"])


def run_time_size(rows: int) -> Case:
    x = normal(rows, 5)
    program = "dim S <= 64;\n" + main(
        "(x: f32[S@d, 5]) -> f32[S@d, 5]", "return x - mean(x, axis = 0);"
    )
    return Case(
        f"run_time_size_{rows}", program, {"x": x}, {"result": x - x.mean(0)}, tolerance=1e-5
    )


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
    pool_then_argmax(),
    unrolled_stencil(),
    *map(run_time_size, (1, 37, 64)),
    Case(
        "strided_window",
        main(
            "(x: f32[10@d], w: f32[3]) -> f32[5@d]",
            "let y[i in 0..5] = sum((x[2 * i + k - 1] ?? 0.0) * w[k] for k);",
            "return y;",
        ),
        {"x": f32(range(1, 11)), "w": f32([1, 10, 100])},
        {"result": [210, 432, 654, 876, 1098]},
    ),
    Case(
        "halo_wider_than_a_shard",
        main(
            "(x: f32[8@d], w: f32[3]) -> f32[8@d]",
            "let y[i in 0..8] = sum((x[i + 3 * k - 3] ?? 0.0) * w[k] for k);",
            "return y;",
        ),
        {"x": f32(range(1, 9)), "w": f32([1, 10, 100])},
        {"result": [410, 520, 630, 741, 852, 63, 74, 85]},
    ),
    Case(
        "cropped_data_stays_cropped",
        main(
            "(x: i32[6@d]) -> i32[4@d]",
            "let tail = x[2:];",
            "let y[i in 0..4] = (tail[i - 1] ?? 0) + tail[i];",
            "return y;",
        ),
        {"x": i32(range(1, 7))},
        {"result": [3, 7, 9, 11]},
    ),
    Case(
        "shift_rows_in_place",
        main("(inout x: i32[6@(a, b), 2])", "x[0:5] = x[1:6];", "x[5] = -1;", mesh="a = 2, b = 2"),
        {"x": i32([[10 * i, 10 * i + 1] for i in range(6)])},
        {"x": [[10, 11], [20, 21], [30, 31], [40, 41], [50, 51], [-1, -1]]},
        GRIDS,
    ),
    Case(
        "transpose_in_place",
        main("(inout x: i32[300@d, 300])", "x = transpose(x) + 1;"),
        {"x": i32(np.arange(90000).reshape(300, 300))},
        {"x": np.arange(90000).reshape(300, 300).T + 1},
    ),
    Case(
        "gather_with_a_default",
        main(
            "(table: f32[5@d], ids: i32[6]) -> f32[6]",
            "let y[i] = table[ids[i]] ?? 0.0;",
            "return y;",
        ),
        {"table": f32([10, 20, 30, 40, 50]), "ids": i32([0, 3, 5, 99, -1, -9])},
        {"result": [10, 40, 0, 0, 0, 0]},
    ),
    Case(
        "scatter_add_with_repeats",
        main("(inout table: f32[5@d], ids: i32[4@d], rows: f32[4@d])", "table[ids] += rows;"),
        {"table": f32([1] * 5), "ids": i32([0, 4, 4, 0]), "rows": f32([1, 2, 4, 8])},
        {"table": [10, 1, 1, 1, 7]},
    ),
    Case(
        "reshape_of_an_inner_split",
        main("(x: i32[3, 4@d]) -> i32[2, 6@d]", "return reshape(x, [2, 6]);"),
        {"x": i32(np.arange(12).reshape(3, 4))},
        {"result": np.arange(12).reshape(2, 6)},
    ),
    Case(
        "concat_beside_an_unused_axis",
        main(
            "(p: f32[2@a], q: f32[4@a]) -> f32[6@a]", "return concat([p, q]);", mesh="a = 2, b = 3"
        ),
        {"p": f32([1, 2]), "q": f32([3, 4, 5, 6])},
        {"result": [1, 2, 3, 4, 5, 6]},
        GRIDS,
    ),
    Case(
        "reshard_with_no_simple_collective",
        main("(x: i32[4@b, 8, 8@a]) -> i32[4, 8@(a, b), 8]", "return x;", mesh="a = 4, b = 2"),
        {"x": i32(np.arange(256).reshape(4, 8, 8))},
        {"result": np.arange(256).reshape(4, 8, 8)},
        GRIDS,
    ),
    Case(
        "wide_load_from_an_offset",
        main("(x: f32[1031@d]) -> f32[1024@d]", "return 2.0 * x[3:1027];"),
        {"x": f32(range(1031))},
        {"result": 2 * np.arange(3, 1027)},
    ),
    Case(
        "cumsum_across_blocks_and_shards",
        main("(x: i32[4099@d]) -> i32[4099@d]", "return cumsum(x);"),
        {"x": i32(np.arange(4099) % 5)},
        {"result": np.cumsum(np.arange(4099) % 5)},
    ),
    Case(
        "top_k_larger_than_a_shard",
        main("(x: f32[2, 8@d]) -> (values: f32[2, 3], at: i64[2, 3])", "return top_k(x, 3);"),
        {"x": f32([[3, 9, 1, 4, 8, 2, 7, 5], [6, 0, 2, 1, 3, 4, 11, 10]])},
        {"values": [[9, 8, 7], [11, 10, 6]], "at": [[1, 4, 6], [6, 7, 0]]},
    ),
    Case(
        "sort_with_nan_and_infinity",
        main(
            "(x: f32[7@d]) -> (values: f32[7@d], order: i64[7@d])", "return (sort(x), argsort(x));"
        ),
        {"x": f32([2, NAN, -INF, INF, -NAN, -3, INF])},
        {"values": [-INF, -3, 2, INF, INF, NAN, NAN], "order": [2, 5, 0, 3, 6, 1, 4]},
    ),
    Case(
        "double_precision_fft",
        main(
            "(x: f64[16@d]) -> (re: f64[16@d], im: f64[16@d])",
            "let y = fft.fft(c128(x));",
            "return (real(y), imag(y));",
            imports="fft",
        ),
        {"x": np.eye(16)[1]},
        {"re": np.fft.fft(np.eye(16)[1]).real, "im": np.fft.fft(np.eye(16)[1]).imag},
        tolerance=1e-14,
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
        got, limit = results[name], case.tolerance
        np.testing.assert_allclose(
            got, np.asarray(want, got.dtype), limit, limit, err_msg=name, strict=True
        )


def test_shape_error_names_the_line(tmp_path):
    program = main("(x: f32[4@d, 3], w: f32[5, 2]) -> f32[4@d, 2]", "return x @ w;")
    with pytest.raises(Refused, match=r"case\.tdsl:3:\d+: error: (?=.*\b3\b)(?=.*\b5\b)"):
        run(tmp_path, program, {"x": normal(4, 3), "w": normal(5, 2)})
