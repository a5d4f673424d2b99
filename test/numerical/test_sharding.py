"""Each way to move data between devices gives the right values, for the bytes that it should cost."""

import numpy as np
import pytest

from command import explain, run

X = np.arange(8 * 12, dtype=np.float32).reshape(8, 12) % 23 - 7

# The signature, the body, the right value, and the elements that the busiest of 2 x 2 devices sends.
CASES = {
    "slice": ("f32[8, 12]", "f32[8@a, 12@b]", "x", X, 0),
    "all_gather": ("f32[8, 12@a]", "f32[8, 12]", "x", X, 48),
    "gather_of_two_axes": ("f32[8@b, 12@a]", "f32[8, 12]", "x", X, 72),
    "gather_of_the_minor_axis": ("f32[8@(a, b), 12]", "f32[8@a, 12]", "x", X, 24),
    "slice_before_gather": ("f32[8@a, 12]", "f32[8, 12@b]", "x", X, 24),
    "all_to_all": ("f32[8@(a, b), 12]", "f32[8, 12@(a, b)]", "x", X, 18),
    "swap": ("f32[8@a, 12@b]", "f32[8@b, 12@a]", "x", X, 24),
    "halo": ("f32[8@a, 12]", "f32[6@a, 12]", "x[:-2] + x[1:-1] + x[2:]", X[:-2] + X[1:-1] + X[2:], 12),
    "stride": ("f32[8, 12@a]", "f32[8, 4]", "x[:, ::3]", X[:, ::3], 16),
    "reshape": ("f32[8@(a, b), 12]", "f32[6@(a, b), 16]", "reshape(x, [6, 16])", X.reshape(6, 16), 24),
    "all_reduce": ("f32[8@a, 12]", "f32[12]", "sum(x, axis = 0)", X.sum(0), 12),
    "reduce_scatter": ("f32[8@a, 12]", "f32[12@a]", "sum(x, axis = 0)", X.sum(0), 6),
    "uneven_reduce_scatter": ("f32[8@a, 12]", "f32[11@a]", "sum(x[:, 1:], axis = 0)", X.sum(0)[1:], 6),
    "scatter_then_reduce": ("f32[8@(a, b), 12]", "f32[12@b]", "max(x, axis = 0)", X.max(0), 12),
    "two_sums_reduced_once": (
        "f32[8@a, 12]", "f32[12]", "sum(x, axis = 0) - 0.5 * sum(x * x, axis = 0)",
        X.sum(0) - 0.5 * (X * X).sum(0), 12,
    ),
    "sum_of_a_partial_sum": ("f32[8@a, 12]", "f32", "sum(sum(x, axis = 0))", X.sum(), 1),
}  # fmt: skip


@pytest.mark.parametrize("case", CASES)
def test_values_and_bytes(tmp_path, case):
    parameter, result, body, want, elements_sent = CASES[case]
    text = f"mesh a = 2, b = 2;\nexport fn main(x: {parameter}) -> {result} {{ return {body}; }}"
    outcome = run(tmp_path, text, {"x": X}, "--repeat", 3)
    np.testing.assert_array_equal(outcome.results["result"], want)
    assert outcome.stats["bytes_sent"] == 4 * elements_sent
    assert outcome.stats.items() <= explain(tmp_path / "case.tdsl").items()


def test_reductions_of_types_that_nccl_lacks(tmp_path):
    x = (X * 1000).astype(np.int16)
    text = """mesh d = 3;
    export fn main(x: i16[8@d, 12]) -> (total: i16[12], some: bool[12], every: bool[12], low: f16[12]) {
      let positive = x > 0;
      return (sum(x, axis = 0), any(positive, axis = 0), all(x > -6000, axis = 0), min(f16(x), axis = 0));
    }"""
    got = run(tmp_path, text, {"x": x}).results
    np.testing.assert_array_equal(got["total"], x.sum(0, dtype=np.int16))
    np.testing.assert_array_equal(got["some"], (x > 0).any(0))
    np.testing.assert_array_equal(got["every"], (x > -6000).all(0))
    np.testing.assert_array_equal(got["low"], x.astype(np.float16).min(0))


@pytest.mark.parametrize(
    ("scaling", "want"), [("* scale", np.inf), ("* 2e38", 2e38), ("/ 5e-39", 2e38)]
)
def test_shares_are_not_scaled_past_the_largest_float(tmp_path, scaling, want):
    """The shares 3 and -2 would become inf and -inf."""
    text = f"""mesh d = 2;
    export fn main(x: f32[2@d, 64, 2], scale: f32) -> f32 {{
      return sum(x, axis = [0, 1])[0] {scaling};
    }}"""
    x = np.zeros((2, 64, 2), np.float32)
    x[:, 0, 0] = 3, -2
    inputs = {"x": x, "scale": np.float32(np.inf)}
    got = run(tmp_path, text, inputs, device="interpreter").results["result"]
    np.testing.assert_allclose(got, want, rtol=1e-6)


ATTENTION = """
import nn;
mesh m = 4;
export fn heads_from_weights(x: bf16[1, 4096@m, 4096], w: bf16[3, 4096, 32@m, 128],
                             wo: bf16[32@m, 128, 4096]) -> bf16[1, 4096@m, 4096] {
  let qkv = einsum("bsd,ndhe->nbshe", x, w);
  return x + einsum("bshe,hed->bsd", nn.attention(qkv[0], qkv[1], qkv[2]), wo);
}
export fn long_context(q: bf16[1, 32768@m, 32, 128], k: bf16[1, 32768@m, 32, 128],
                       v: bf16[1, 32768@m, 32, 128]) -> bf16[1, 32768@m, 32, 128] {
  return nn.attention(q, k, v);
}
export fn small_operand(x: f32[4096, 1024], bias: f32[1024@m]) -> f32[4096, 1024] {
  return exp(x + bias) * 2.0;
}
"""


@pytest.mark.parametrize(
    ("entry", "bytes_sent"),
    [
        ("heads_from_weights", 2 * 24 << 20),  # An all-gather of x, and a reduce-scatter.
        ("long_context", 4 * 48 << 20),  # An all-to-all of q, k, v and the result.
        ("small_operand", 3 << 10),  # An all-gather of the bias.
    ],
)
def test_conflicts_are_settled_over_the_whole_function(tmp_path, entry, bytes_sent):
    (tmp_path / "case.tdsl").write_text(ATTENTION)
    assert explain(tmp_path / "case.tdsl", "--entry", entry)["bytes_sent"] == bytes_sent


@pytest.mark.parametrize(
    ("given", "wanted", "elements_sent"),
    [
        ("1000@a, 999@b", "999@(a, b), 1000", 8 * 8),  # A block, to the few that share its columns.
        ("40001@(a, b), 40003", "40003@(a, b), 40001", 3 * 40000),  # Three rows, to everyone.
    ],
)
def test_an_exchange_is_explained_on_the_largest_mesh(tmp_path, given, wanted, elements_sent):
    (tmp_path / "case.tdsl").write_text(f"""mesh a = 128, b = 128;
    export fn main(x: f32[{given}]) -> f32[{wanted}] {{ return transpose(x, [1, 0]); }}""")
    assert explain(tmp_path / "case.tdsl")["bytes_sent"] == 4 * elements_sent
