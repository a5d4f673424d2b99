"""The `random` module, against Philox's published vectors and a version in NumPy."""

from statistics import NormalDist

import numpy as np
import pytest
from ml_dtypes import bfloat16

from cases import MESHES, check
from command import explain, run
from philox import KEY, philox, stream

# Counter, key and result, from kat_vectors in the Random123 distribution.
KNOWN_ANSWERS = """
00000000 00000000 00000000 00000000 00000000 00000000 6627e8d5 e169c58d bc57ac4c 9b00dbd8
ffffffff ffffffff ffffffff ffffffff ffffffff ffffffff 408f276d 41c83b0e a20bc7c6 6d5451fd
243f6a88 85a308d3 13198a2e 03707344 a4093822 299f31d0 d16cfe09 94fdcceb 5001e420 24126ea1
"""


@pytest.mark.parametrize("device", ["emulator", "interpreter"])
def test_known_answers(tmp_path, device):
    table = np.uint32([int(word, 16) for word in KNOWN_ANSWERS.split()]).reshape(3, 10)
    cases = {
        f"stack(random.philox(t[{i}, 4:6], unstack(t[{i}, :4])))": table[i, 6:] for i in range(3)
    }
    check(tmp_path, {"t": table}, cases, device, preamble="import random;")


@pytest.mark.parametrize(
    ("device", "mesh"), [("interpreter", "1"), *(("emulator", mesh) for mesh in MESHES)]
)
def test_draws_are_the_same_on_every_mesh(tmp_path, device, mesh):
    logits = np.random.default_rng(0).normal(size=(5, 7)).astype(np.float32)
    words, pairs = stream((5, 7)), stream((5, 7), np.uint64)
    u = ((words >> 9) + 0.5) / 2**23
    cases = {
        "random.key(0x9abcdef012345678)": KEY,
        "random.split(key, 3)": np.stack([philox(KEY, [i, 0, 1, 0])[:2] for i in range(3)]),
        "random.fold_in(key, 2 ** 32 + 9)": philox(KEY, [9, 1, 2, 0])[:2],
        "random.bits(key)": words[0, 0],
        "random.bits(key, [0, 3])": stream((0, 3)),
        "random.bits(key, [3, 2, 8], u16)": stream((3, 2, 8)).astype(np.uint16),
        "random.uniform(key, [5, 7], f64)": ((pairs >> 12) + 0.5) / 2**52,
        "random.normal(key, [5, 7])": np.float32(np.vectorize(NormalDist().inv_cdf)(u)),
        "random.bernoulli(key, abs(logits))": u < abs(logits),
        "random.randint(key, [5, 7], -3, 8)": (pairs % 11).astype(np.int32) - 3,
        "random.categorical(key, logits)": np.argmax(logits - np.log(-np.log(u)), -1),
    }
    check(tmp_path, {"key": KEY, "logits": logits}, cases, device, mesh, "import random;", ulps=4)


def test_distributions(tmp_path):
    text = """import random;
    export fn main() -> (u: bf16[4096], z: f32[4096], kept: bool[4096], picks: i64[4096]) {
      let keys = random.split(random.key(1), 4);
      let logits = broadcast_to(log(arange(4, dtype = f32)), [4096, 4]);
      return (
        random.uniform(keys[0], [4096], bf16, -1, 1), random.normal(keys[1], [4096]),
        random.bernoulli(keys[2], 0.25, [4096]), random.categorical(keys[3], logits),
      );
    }"""
    got = run(tmp_path, text, {}, device="interpreter").results
    assert -1 <= got["u"].min() < -0.99
    assert got["u"].max() == np.nextafter(bfloat16(1), bfloat16(0))
    seen = [got["u"].astype(float).mean(), got["z"].mean(), got["z"].std(), got["kept"].mean()]
    np.testing.assert_allclose(seen, [0, 0, 1, 0.25], atol=0.04)
    np.testing.assert_allclose(np.bincount(got["picks"]) / 4096, np.arange(4) / 6, atol=0.025)


def test_dropout_is_one_kernel_and_sends_nothing(tmp_path):
    (tmp_path / "case.tdsl").write_text("""import nn; mesh a = 2, b = 2;
    export fn main(x: bf16[64@a, 512@b], key: u32[2]) -> bf16[64@a, 512@b] {
      return nn.dropout(x, key, 0.1);
    }""")
    costs = explain(tmp_path / "case.tdsl")
    assert (costs["launches"], costs["collectives"], costs["temp_bytes"]) == (1, 0, 0)
