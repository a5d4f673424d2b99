"""Subscripts, index notation, writes and data movement mean what they do in NumPy."""

import re

import numpy as np
import pytest

from cases import type_of
from command import Refused, run, tdsl

DECLARED = {
    "v": "f64[S@d]",
    "w": "f64[3]",
    "m": "f64[S@d, 5]",
    "x": "f64[3, S, 4@d]",
    "ids": "i32[6@d]",
    "wild": "i64[6]",
    "grid": "u8[2, 3]",
    "starts": "i32[4]",
    "pos": "i32",
}


def inputs(size: int) -> dict[str, np.ndarray]:
    rng = np.random.default_rng(size)
    return {
        "v": rng.standard_normal(size),
        "w": rng.standard_normal(3),
        "m": rng.standard_normal((size, 5)),
        "x": rng.standard_normal((3, size, 4)),
        "ids": np.int32([4, 0, 4, 2, 1, 4]),
        "wild": np.int64([-1, 2, 2**40, 2, size, 0]),
        "grid": np.uint8([[0, 2, 1], [2, 2, 0]]),
        "starts": np.int32([0, 2, 2, 5]),
        "pos": np.array(2, np.int32),
    }


def at(x, i, otherwise=0.0):
    return x[i] if 0 <= i < len(x) else otherwise


def assigned(x, index, value):
    x = x.copy()
    x[index] = value
    return x


def combined(function, x, index, value):
    x = x.copy()
    function.at(x, index, value)
    return x


# A case is its text in both languages, or (statements that define r, NumPy's expression).
SUBSCRIPTS = [
    *"""v[1:]; v[:-1] - v[1:]; v[-2:]; v[::-2]; v[-2:0:-1]; v[2:100:3]; v[-1]; v[1:][1:] + v[2:]
    v[S - 2]; v[: S // 2]; v[pos]; m[pos, pos + 1]; m[pos : pos + 3]; m[: pos + 1] * v[: 1 + pos, None]
    v[pos:]; v[pos::-1]; v[1:pos:2]; v[pos + 2 : pos]; v[pos * 2 - 3 : (pos + 1) * 2 - 3]
    m[ids]; m[grid, 1:3]; m[ids, ids]; m[ids[:, None], [0, -1]]; x[:, ids, None]; x[grid, :, grid]
    x[1, :, grid]; x[..., grid, pos]; x[None, grid, pos]; m[[[0, -1], [pos, 2]]]""".replace(
        "\n", ";"
    ).split(";"),
    ("let r = v[wild] ?? -1.0", "[at(v, i, -1) for i in wild]"),
    ("let r = m[wild] ?? m[0]", "[at(m, i, m[0]) for i in wild]"),
    ("let r = v[pos - 4 : pos + 1] ?? 0.0", "[0, 0, *v[:3]]"),
    ("let r = v[100] ?? v[S] ?? w[0]", "w[0]"),
]

NOTATION = [
    ("let r[i] = v[i] + (v[i - 1] ?? 0.0)", "v + concat([[0], v[:-1]])"),
    ("let r[i in 0..S + 3] = v[i] ?? w[i - S]", "concat([v, w])"),
    ("let r[i in 0..S] = sum(v[(i + k - 1) % S] * w[k] for k)", "w @ [roll(v, 1), v, roll(v, -1)]"),
    ("let r[i in 0..S, j in 0..5] = m[(i + 9) % S, (j - 2) % 5]", "roll(m, (-9, 2), (0, 1))"),
    ("let r[i in 0..3 * S] = x[i // S, i % S, 1]", "x[..., 1].ravel()"),
    ("let r[i in 0..4] = v[i ^ 1] + v[abs(i - 2)]", "v[[1, 0, 3, 2]] + v[[2, 1, 0, 1]]"),
    ("let r[i in 0..S] = sum(v[k] for k in 0..i + 1)", "cumsum(v)"),
    ("let r[i in 0..S] = sum(v[i - 1] for k in 0..i)", "arange(S) * roll(v, 1)"),
    ("let r = sum(v[i] * v[k] for i, k in 0..i)", "tril(outer(v, v), -1).sum()"),
    (
        "let r[i in 0..S] = max(sum(v[k] for k in j..i + 1) for j in 0..i + 1)",
        "[np.max([v[j : i + 1].sum() for j in range(i + 1)]) for i in range(S)]",
    ),
    (
        "let r[i in 0..3] = mean(v[k] for k in i * S // 3 .. ((i + 1) * S + 2) // 3)",
        "[v[i * S // 3 : ((i + 1) * S + 2) // 3].mean() for i in range(3)]",
    ),
    ("let r[i in 0..S] = argmin(v[k] for k in i..S)", "[i + v[i:].argmin() for i in range(S)]"),
    ("let r[t, c] = m[ids[t], c] + (v[wild[t]] ?? 1.0)", "m[ids] + [[at(v, i, 1)] for i in wild]"),
    (
        "let r[i in 0..3] = sum(v[k] for k in starts[i]..starts[i + 1])",
        "[v[:2].sum(), 0, v[2:5].sum()]",
    ),
    ("let r[i] = prod(v[k] ?? 2.0 for k in starts[i] - 1..starts[i] + 1)",
     "[at(v, s - 1, 2) * at(v, s, 2) for s in starts]"),
    ("let r[c] = variance(m[k, c] for k in 1..pos + 2)", "m[1:4].var(0)"),
    ("let r[c] = argmax(m[k, c] for k in pos..S)", "2 + m[2:].argmax(0)"),
    ("let r[i] = sum(v[2 * k] for k in 0..minimum(starts[i], 2))", "[0] + [v[0] + v[2]] * 3"),
    ("let r[i in 0..pos + 1] = v[i] * i", "v[:3] * arange(3)"),
]  # fmt: skip

SIZES = [
    *"""mean(m, axis = 0); std(v); v / sqrt(S) + S % 4; reshape(x, [-1, 2 * S]); reshape(m, [5, -1])
    m.T @ m; reshape(m[: pos * 2], [2, -1]); v[:pos] @ m[pos : 2 * pos]; v[: pos + 1] * w
    linspace(-1.0, w[0], S); where(S > 5, v, -v) * x.size; tensordot(x, m, [[1], [0]])
    einsum("ab,cb,cd,d->a", m, m, x[0], x[1, 0]); vecdot(m, m[0]); m - m[-1:]""".replace(
        "\n", ";"
    ).split(";"),
    ("let r = arange(pos, pos + S) + arange(S, 0, -1)", "full(S, S + 2, int32)"),
    ("let r = eye(S, 5, 1, dtype = f64) + zeros([S, 1], f64)", "eye(S, 5, 1)"),
    ("let r = v.shape == m[:, 0].shape and v.shape != [5]", "S != 5"),
]

MOVEMENT = [
    *"""pad(m, [[1, 2], [0, 3]], constant_values = 7); pad(x, 2, "edge"); pad(m, [3, 1], "reflect")
    pad(v, 12, "reflect"); pad(m, [1, 7], "symmetric"); pad(m, [[1, 1], [11, 0]], "wrap")
    concat([v, w, v[:0], v[:pos], w, v, w]); concat([m, m[:, :1]], axis = 1); stack([v, -v], -1)
    split(m, [1, -1])[1]; split(x, 2, axis = 2)[1]; unstack(x, axis = -1)[2]; roll(m, 3)
    roll(x, [1, -9], [2, 1]); roll(v, pos, 0); flip(x); flip(m, 0); tile(v, [2, 2]); tile(m, 4)
    repeat(m, 2, 0); repeat(w, [2, 0, 1]); take(m, grid, 1); take(m, ids); tril(m, -1); triu(x, pos)
    take_along_axis(m, reshape(ids, [2, 3])[:1], 1); diagonal(m, 1); diagonal(x, -1, 1, 2)
    moveaxis(x, [0, 1], [2, 0]); swapaxes(x, 0, -1); diff(m, 2, 0); meshgrid(v, w)[0]
    broadcast_arrays(v[:, None], w)[1]; asarray([[w[0], 2], [3, w[1]]])""".replace("\n", ";").split(
        ";"
    ),
    ("let r = pad(v, [-1, 2], interior = 1)", "concat([stack([0 * v, v], 1).ravel()[2:], [0, 0]])"),
    ('let r = pad(m, [2, -1], "edge", axis = 0)', "concat([m[:1], m[:1], m[:-1]])"),
    ("let r = f64([1, 2.5, -3]) * w", "[1, 2.5, -3] * w"),
]

WRITES = [
    ("var r = m; r[1:] = r[:-1]", "assigned(m, s_[1:], m[:-1])"),
    ("var r = m; r[pos] *= 2", "assigned(m, 2, 2 * m[2])"),
    ("var r = m; r[pos : pos + 3, None, ::-2] = w", "assigned(m, s_[2:5, ::-2], w)"),
    ("var r = v; r[: pos + 1] -= w", "assigned(v, s_[:3], v[:3] - w)"),
    ("var r = v; r[pos - 3 : pos] ?= w; r[S] ?+= 1", "assigned(v, s_[:2], w[1:])"),
    ("var r = m; r[ids] = f64(arange(6))[:, None]", "assigned(m, ids, arange(6)[:, None])"),
    ("var r = m; r[ids, 1:4] += w", "combined(add, m, s_[ids, 1:4], w)"),
    ("var r = m; r[ids, ids] -= 1", "combined(subtract, m, (ids, ids), 1)"),
    ("var r = x; r[grid, :, grid] *= v", "combined(multiply, x, s_[grid, :, grid], v)"),
    ("var r = x; r[pos, ids] /= 2", "assigned(x, (2, ids), x[2, ids] / 2)"),
    (
        "var r = x; r[pos, wild, pos + 1] ?+= 1; r[pos + 1, ids] ?= 0",
        "combined(add, x, (2, [2, 2, 0], 3), 1)",
    ),
    ("var r = v; r[wild] ?+= 1", "combined(add, v, [2, 2, 0], 1)"),
    ("var r = m; r[wild, ids] ?= 9", "assigned(m, ([2, 2, 0], [0, 2, 4]), 9)"),
    ("var r = m; r[v > 0] = 0", "assigned(m, v > 0, 0)"),
    (
        "let r = scatter(m, ids, m[ids[::-1]], op = max)",
        "combined(maximum, m, ids, m[ids[::-1]])",
    ),
    ("let r = scatter(m, grid, w, op = min, axis = 1)", "combined(minimum, m, s_[:, grid], w)"),
]

GROUPS = {
    "subscripts": SUBSCRIPTS,
    "notation": NOTATION,
    "sizes": SIZES,
    "movement": MOVEMENT,
    "writes": WRITES,
}


def program(size: str, results: str, body: str) -> str:
    parameters = ", ".join(f"{name}: {text}" for name, text in DECLARED.items())
    return f"mesh d = 3; {size};\nexport fn main({parameters}) -> {results} {{\n{body}\n}}\n"


def check(folder, cases, size: int, is_run_time: bool, device: str, mesh: int = 3) -> None:
    given = inputs(size)
    names = {**vars(np), **globals(), **given, "S": size, "range": range}
    pairs = [(f"let r = {c.strip()}", c.strip()) if isinstance(c, str) else c for c in cases]
    expected = [np.asarray(eval(numpy, names)) for _, numpy in pairs]
    # Written sizes make the compiler prove each result's shape, or check it at run time.
    results = ", ".join(f"r{i}: {type_of(value)}" for i, value in enumerate(expected))
    body = "".join(f"  {text}; let r{i} = r;\n" for i, (text, _) in enumerate(pairs))
    body += f"  return ({', '.join(f'r{i}' for i in range(len(pairs)))});"
    text = program("dim S <= 16" if is_run_time else f"const S = {size}", f"({results})", body)
    outcome = run(folder, text, given, "--mesh", f"d={mesh}", device=device)
    for i, value in enumerate(expected):
        np.testing.assert_allclose(outcome.results[f"r{i}"], value, 1e-12, 1e-12, True, pairs[i][0])


@pytest.mark.parametrize("group", GROUPS)
@pytest.mark.parametrize(
    ("size", "is_run_time", "mesh"), [(7, False, 1), (5, True, 1), (16, True, 3)]
)
def test_meaning(tmp_path, group, size, is_run_time, mesh):
    check(tmp_path, GROUPS[group], size, is_run_time, "interpreter", mesh)


@pytest.mark.parametrize("group", GROUPS)
def test_generated_code(tmp_path, group):
    check(tmp_path, GROUPS[group], 7, True, "emulator")


FAILURES = [
    ("let r = v[wild]", "index -1 is out of range for size 5"),
    ("let r = v[pos + 3]", "index 5 is out of range for size 5"),
    ("let r = v[-6]", "index -6 is out of range for size 5"),
    ("let r = v[pos : pos + 4]", "slice bound 6 is out of range for size 5"),
    ("let r = v[pos - 3 :]", "slice bound -1 is out of range for size 5"),
    ("let r[i] = where(ids[i] < 4, v[ids[i] + 1], 0.0)", "index 5 is out of range for size 5"),
    ("let r[i] = v[ids[i] * 2] ?? v[ids[i] + 1]", "index 5 is out of range"),
    ("let r = sum(v[k] for k in pos..pos * 3)", "index 5 is out of range for size 5"),
    ("var r = v; r[ids + 1] += 1", "index 5 is out of range for size 5"),
    ("let r = v + w", "cannot broadcast f64[S]: 3 and 5 differ"),
    ("let r = w @ m", "cannot multiply f64[3] by f64[S, 5]: 3 and 5 differ"),
    ("let r = reshape(v, [2, -1])", "cannot reshape f64[S] to f64[2, -1]: 4 and 5 differ"),
    ("let r = split(v, 2)[0]", "cannot split 5 into 2 equal parts"),
    ("let r = zeros([S - 6], f64)", "a size cannot be negative, but this is -1"),
    ("let r = f64(argmax(v[5:]))", "'argmax' of no elements has no answer"),
]


@pytest.mark.parametrize(("statements", "message"), FAILURES)
def test_fails_at_run_time(tmp_path, statements, message):
    text = program("dim S <= 16", "f64", f"  {statements};\n  return sum(r);")
    with pytest.raises(Refused, match=rf"case\.tdsl:3:\d+: error: {re.escape(message)}"):
        run(tmp_path, text, inputs(5), device="interpreter")
    tdsl("check", tmp_path / "case.tdsl")
