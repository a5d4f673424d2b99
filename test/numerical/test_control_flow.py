"""Loops, branches, closures, structs, inout and manual functions, against NumPy."""

import re

import numpy as np
import pytest

from command import Refused, run, tdsl

rng = np.random.default_rng(0)
PLACES = [("interpreter", 1), ("interpreter", 3), ("emulator", 3)]


def normal(*shape):
    return rng.standard_normal(shape).astype(np.float32)


def check(tmp_path, program, inputs, expected, device, devices):
    results = run(tmp_path, program, inputs, "--mesh", f"d={devices}", device=device).results
    assert results.keys() == expected.keys()
    for name, want in expected.items():
        np.testing.assert_allclose(results[name], want, rtol=1e-5, atol=1e-5, err_msg=name)


def emitted(tmp_path, program):
    (tmp_path / "case.tdsl").write_text(program)
    return tdsl("compile", tmp_path / "case.tdsl", "--emit", "ir").stdout


def count_loops(text):
    return len(re.findall(r"\b(?:loop|for|while)\b", text))


LOOPS = """
mesh d = 1;
dim S <= 16;

fn first_above(x, limit) -> i64 {
  for i in 0..len(x) { if x[i] > limit { return i; } }
  return -1;
}

fn collatz(start) {
  var (n, steps) = (start, 0);
  while true {
    if n == 1 { return steps; }
    if n % 2 == 0 { n //= 2; } else { n = 3 * n + 1; }
    steps += 1;
  }
}

fn factorial(n) {
  var product = 1;
  for i in 0..n { product *= i + 1; }
  return product;
}

fn ramp(v) {
  if v < 0.0 { return 0.0; } else if v > 1.0 { return 1.0; }
  return v * v;
}

export fn main(x: f64[10@d], m: f32[6, 5@d], v: f32[S], n: i32) -> (
  total: f64, rows: f32[5@d], found: i64, missing: i64, steps: i32, sized: f32[120], odd: f64,
  counted: f32, weighted: f32, prefix: f64[10@d], positives: i32, grown: f32[7], ramped: f64[10@d],
  between: i32, halved: f64[10@d], triangle: f64, dilated: f64,
) {
  var total = 0.0;
  for i in 0..10 { total += x[i] * i; }
  var rows = 0.0;
  for row in m { rows = rows * 0.5 + row; }
  var odd = 0;
  for i in range(9, 0, -2) { odd = 2 * odd + x[i]; }
  var k = 0;
  var counted = 0.0;
  for item in v { counted += item * k; k += 2; }
  var weighted = 0.0;
  for (i, (row, w)) in enumerate(zip(m, m[:, 0])) { weighted += sum(row) * w * i; }
  var prefix = x;
  for i in 1..10 { prefix[i] += prefix[i - 1]; }
  var positives = 0;
  while positives < 10 and abs(x[positives]) > 0.0 { positives += 1; }
  var grown = m[0, :1];
  for i in 0..6 { grown = concat([grown, m[i, 1:2]]); }
  let ramped[i] = ramp(x[i]);
  var between = 0;
  for i in n - 3..2 * n { between += i; }
  for i in n..0 { between = -1; }
  var halved = x;
  while max(abs(halved)) > 0.1 { halved /= 2.0; }
  var triangle = 0.0;
  for i in 0..10 { for j in 0..i { triangle += x[i] * x[j]; } }
  var dilated = 0.0;
  for step in [1, 2, 3, 4, 5] { dilated += sum(x[::step]); }
  return (total, rows, first_above(x, 1.0), first_above(x, 9.0), collatz(n), ones([factorial(5)]),
          odd, counted + k, weighted, prefix, positives, grown, ramped, between, halved, triangle,
          dilated);
}
"""


@pytest.mark.parametrize(("device", "devices"), PLACES)
def test_loops_and_branches(tmp_path, device, devices):
    x = np.array([0.5, -1, 0.25, 3, -2, 1.5, 0.75, -0.5, 2, 1])
    m, v = normal(6, 5), normal(7)
    expected = dict(
        total=x @ np.arange(10),
        rows=0.5 ** np.arange(5, -1, -1) @ m,
        found=3,
        missing=-1,
        steps=8,
        sized=np.ones(120),
        odd=x[1::2] @ 2.0 ** np.arange(5),
        counted=v @ (2 * np.arange(7)) + 14,
        weighted=(m.sum(1) * m[:, 0]) @ np.arange(6),
        prefix=np.cumsum(x),
        positives=10,
        grown=np.append(m[0, 0], m[:, 1]),
        ramped=np.clip(x, 0, 1) ** 2,
        between=sum(range(3, 12)),
        halved=x / 32,
        triangle=np.tril(np.outer(x, x), -1).sum(),
        dilated=sum(x[::step].sum() for step in range(1, 6)),
    )
    check(tmp_path, LOOPS, dict(x=x, m=m, v=v, n=np.int32(6)), expected, device, devices)


STRUCTS = """
mesh d = 1;
struct Dense<T, N, A> { w: T[N, N@A] as "weight", b: T[N] }
struct Expert { w: f32[4] }
struct State { cache: f32[6, 4@d], step: i32, pair: (f32, f32) }

fn apply<T, N, A>(layer: Dense<T, N, A>, x: T[N]) -> T[N] { return tanh(x @ layer.w + layer.b); }
fn keep(inout row, x) { let old = row; row = x; return old; }
fn swap(inout a, inout b) { (a, b) = (b, a); }
fn twice(f) { return |x| f(f(x)); }

export fn main(
  layers: [Dense<f32, 4, d>; 6] as "model.layers", experts: [Expert; 5@d], inout s: State,
  inout kept: [f32[4]; 6], x: f32[4], at: i32,
) -> (y: f32[4], chosen: f32[4], mixed: f32[4], made: Dense<f32, 4, ()>, leaves: f32,
      shifted: f32[4], scaled: [Expert; 5@d]) {
  var h = x;
  for (l, layer) in enumerate(layers) {
    h = apply(layer, h) + keep(inout s.cache[l], h);
    s.step += 1;
  }
  for l in 0..6 { kept[l] += layers[l].b; }
  swap(inout s.cache[0], inout s.cache[at]);
  swap(inout s.pair[0], inout s.pair[1]);
  s.cache[1][1:3] *= 2.0;
  var mixed = sum(stack(experts).w, axis = 0);
  for expert in experts { mixed += expert.w / len(experts); }
  let (sums, gaps) = tree_map(|a, b| (a + b, a - b), layers[0], layers[1]);
  var leaves = 0.0;
  for leaf in tree_leaves(gaps) { leaves += sum(leaf); }
  var offset = x;
  let shift = |v| v + offset;
  offset = -x;
  return (h, layers[at].b + experts[at].w, mixed, Dense(b = sums.b, w = sums.w), leaves,
          twice(twice(shift))(offset), tree_map(|w| w / sum(w * w), experts));
}
"""


@pytest.mark.parametrize(("device", "devices"), PLACES)
def test_structs_closures_and_inout(tmp_path, device, devices):
    w, b, e, kept = normal(6, 4, 4), normal(6, 4), normal(5, 4), normal(6, 4)
    cache, x = normal(6, 4), normal(4)
    inputs = {"x": x, "at": np.int32(3), "s.cache": cache.copy(), "s.step": np.int32(10)}
    inputs |= {"s.pair.0": np.float32(1), "s.pair.1": np.float32(2)}
    expected = {"s.step": 16, "s.pair.0": 2, "s.pair.1": 1, "s.cache": cache}
    h = x
    for i in range(6):
        inputs |= {f"model.layers.{i}.weight": w[i], f"model.layers.{i}.b": b[i]}
        inputs[f"kept.{i}"], expected[f"kept.{i}"] = kept[i], kept[i] + b[i]
        cache[i], h = h, np.tanh(h @ w[i] + b[i]) + cache[i]
    cache[[0, 3]] = cache[[3, 0]]
    cache[1, 1:3] *= 2
    for i in range(5):
        inputs[f"experts.{i}.w"], expected[f"scaled.{i}.w"] = e[i], e[i] / (e[i] @ e[i])
    expected |= {"made.weight": w[0] + w[1], "made.b": b[0] + b[1]}
    expected |= dict(y=h, chosen=b[3] + e[3], mixed=1.2 * e.sum(0), shifted=3 * x)
    expected["leaves"] = (w[0] - w[1]).sum() + (b[0] - b[1]).sum()
    check(tmp_path, STRUCTS, inputs, expected, device, devices)


MANUAL = """
mesh d = 1;
const N = 7;

fn total(x, axis) { return all_reduce(sum(x, axis = 0), axis); }

manual(d) fn all<M>(x: f32[M@d, 6], inout seen: i32[M@d]) -> (
  f32[6], f32[6], f32[M, 6], f32[M, 6@d], f32[M@d], f32[6], i32, f32[6],
) {
  seen += axis_index(d) * 10 + x.shape[0];
  let whole = all_gather(x, d);
  var (passed, ring) = (sum(x, axis = 0), zeros([6]));
  for step in 0..axis_size(d) {
    ring += passed * step;
    passed = permute(passed, d, 1);
  }
  let last = permute(sum(x, axis = 0), d, [(axis_size(d) - 1, 0)]);
  return (total(x, d), all_reduce(max(x, axis = 0), d, op = max), whole,
          all_to_all(x, d, split_axis = 1, concat_axis = 0),
          reduce_scatter(whole[:, 0] * (axis_index(d) + 1), d), all_gather(ring, d, tiled = false)[0],
          all_reduce(1, d), all_reduce(last, d));
}

export fn main(x: f32[N@d, 6], inout seen: i32[N]) -> (
  sums: f32[6], top: f32[6], whole: f32[N, 6], turned: f32[N, 6], scattered: f32[N], ring: f32[6],
  devices: i32, last: f32[6],
) {
  return all(x, inout seen);
}
"""


@pytest.mark.parametrize(
    ("device", "devices", "rows"),
    [("interpreter", 1, 7), ("interpreter", 3, 6), ("interpreter", 4, 5), ("emulator", 3, 7),
     ("emulator", 2, 6)],
)  # fmt: skip
def test_manual(tmp_path, device, devices, rows):
    x, chunk = normal(rows, 6), -(-rows // devices)
    owner = np.arange(rows) // chunk
    sums = [x[owner == i].sum(0) for i in range(devices)]
    expected = dict(
        sums=x.sum(0),
        top=x.max(0),
        whole=x,
        turned=x,
        scattered=x[:, 0] * sum(range(devices + 1)),
        ring=sum(step * sums[-step] for step in range(devices)),
        devices=devices,
        last=sums[-1],
        seen=1 + 10 * owner + np.bincount(owner)[owner],
    )
    program = MANUAL.replace("N = 7", f"N = {rows}")
    check(tmp_path, program, dict(x=x, seen=np.ones(rows, np.int32)), expected, device, devices)


GRID = """
mesh a = 2, b = 2;
dim S <= 16;
manual(b) fn row_sums(x: f32[..., 3@b]) -> f32[...] { return all_reduce(sum(x, axis = -1), b); }
manual(a) fn nested(x: f32[S@a, 3]) -> (f32[S@a], f32[S@a, 3]) {
  return (row_sums(x) + len(x), reduce_scatter(all_gather(x, a), a, op = mean));
}
manual(a, b) fn shifted(x: f32[10@(a, b)]) -> f32[10] {
  return all_gather(permute(x, (a, b), 1), (a, b));
}
manual(a) fn products<E>(pairs: [(f32[3], f32[3]); E@a]) -> f32[3] {
  var total = zeros([3]);
  for (left, right) in pairs { total += left * right; }
  return all_reduce(total, a);
}
export fn main(x: f32[S, 3], z: f32[10]) -> (both: (f32[S], f32[S, 3]), z2: f32[10], dot: f32[3]) {
  let pairs = [(z[0:3], z[1:4]), (z[2:5], z[3:6]), (z[4:7], z[5:8])];
  return (nested(x), shifted(z), products(pairs));
}
"""


@pytest.mark.parametrize("device", ["interpreter", "emulator"])
def test_manual_on_a_grid_with_a_run_time_size(tmp_path, device):
    x, z = normal(5, 3), normal(10)
    results = run(tmp_path, GRID, dict(x=x, z=z), device=device).results
    np.testing.assert_allclose(results["both.0"], x.sum(1) + [3, 3, 3, 2, 2], atol=1e-5)
    np.testing.assert_array_equal(results["both.1"], x)
    np.testing.assert_array_equal(results["z2"], np.roll(z, 1))
    dot = sum(z[i : i + 3] * z[i + 1 : i + 4] for i in (0, 2, 4))
    np.testing.assert_allclose(results["dot"], dot, atol=1e-5)


@pytest.mark.parametrize(
    ("statement", "message"),
    [
        ("swap(inout x[n], inout x[3]);", "overlaps another"),
        ("swap(inout x[ids], inout x[2:4]);", "overlaps another"),
        ("for i in 0..n { x[0] += x[i - 1]; }", "index -1 is out of range"),
        ("for i in 0..n { x[0] += [x[1], x[2]][i]; }", "index 2 is out of range for size 2"),
    ],
)
def test_run_time_errors(tmp_path, statement, message):
    program = f"""fn swap(inout a, inout b) {{ (a, b) = (b, a); }}
        export fn main(inout x: f32[8], n: i32, ids: i32[2]) {{ {statement} }}"""
    inputs = dict(x=normal(8), n=np.int32(3), ids=np.array([0, 3], np.int32))
    with pytest.raises(Refused, match=rf"case\.tdsl:2:\d+: error: .*{message}"):
        run(tmp_path, program, inputs, device="interpreter")


def test_the_body_of_a_loop_is_lowered_once(tmp_path):
    text = emitted(
        tmp_path,
        """struct Block { w: f32[4, 4] }
        export fn main(blocks: [Block; 80], x: f32[4]) -> f32[4] {
          var (h, k) = (x, 0);
          for i in 0..1000000 { for block in blocks { h = tanh(h @ block.w); k += 1; } }
          return h * k;
        }""",
    )
    assert (count_loops(text), text.count("tanh(")) == (2, 1)
    assert "8e+07" in text or "80000000" in text


@pytest.mark.parametrize("body", ["t20 += x;", "t20 += x; if t20 > 3.0 { return t20; }"])
def test_deeply_nested_loops_compile(tmp_path, body):
    for level in range(20, 0, -1):
        body = f"var t{level} = 0.0; for i in 0..9 {{ {body} }} t{level - 1} += t{level};"
    program = f"export fn main(x: f32) -> f32 {{ var t0 = 0.0; {body} return t0; }}"
    assert count_loops(emitted(tmp_path, program)) == 20
