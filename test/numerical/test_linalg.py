"""stdlib/linalg.tdsl against NumPy. Where a result is not unique, its defining property is checked."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import pytest
from numpy import linalg

from command import Refused, run

RNG = np.random.default_rng(0)
TYPES = {"f32": np.float32, "f64": np.float64}


def normal(*shape):
    return RNG.standard_normal(shape)


def with_spectrum(*values):
    q = linalg.qr(normal(len(values), len(values))).Q
    return q * values @ q.T


def definite(*shape):
    a = normal(*shape)
    return a @ a.mT / max(shape[-1], 1) + np.eye(shape[-1])


def poison_above(a):
    return np.where(np.tri(a.shape[-1], dtype=bool), a, np.nan)


def equals(reference):
    def check(close, *tensors):
        *inputs, got = tensors
        close(got, reference(*inputs))

    return check


def is_orthonormal(close, q):
    close(q.mT @ q, np.broadcast_to(np.eye(q.shape[-1]), (q.mT @ q).shape))


def is_lu(close, a, p, lower, upper):
    close(p @ lower @ upper, a)
    is_orthonormal(close, p)
    assert np.isin(p, (0, 1)).all()
    assert (abs(lower) <= 1).all()
    assert (np.triu(lower) == np.eye(*lower.shape[-2:])).all()
    assert not np.tril(upper, -1).any()


def is_qr(close, a, q, r):
    close(q @ r, a)
    is_orthonormal(close, q)
    assert not np.tril(r, -1).any()


def is_numpys_qr(close, a, q, r):
    close(q, linalg.qr(a).Q)
    close(r, linalg.qr(a).R)


def is_eigh(close, a, values, vectors):
    close(values, linalg.eigvalsh(a))
    close(vectors * values[..., None, :] @ vectors.mT, np.tril(a) + np.tril(a, -1).mT)
    is_orthonormal(close, vectors)


def is_svd(close, a, u, s, vh):
    close(s, linalg.svdvals(a))
    close(u[..., : s.shape[-1]] * s[..., None, :] @ vh[..., : s.shape[-1], :], a)
    is_orthonormal(close, u)
    is_orthonormal(close, vh.mT)


def is_slogdet(close, a, sign, size):
    close(sign, linalg.slogdet(a).sign)
    close(size, linalg.slogdet(a).logabsdet)


@dataclass(frozen=True)
class Case:
    call: str  # On the arguments {0} and {1}.
    numpy: Callable  # Gives results of the right shapes.
    check: Callable  # Of a comparison, the arguments and the results.
    arguments: tuple[np.ndarray, ...]


def same(call, reference, *arguments):
    return Case(call, reference, equals(reference), arguments)


def lu_shapes(a):
    k = min(a.shape[-2:])
    return a @ a.mT, a[..., :k], a[..., :k, :]


def unit_lower(a):
    return np.tril(a, -1) + np.eye(a.shape[-1])


EMPTY = [normal(0, 0), normal(0, 3, 3)]
# 35 and 37 are more than one panel.
SQUARE = [normal(1, 1), normal(2, 3, 5, 5), normal(37, 37) + 8 * np.eye(37)[::-1], *EMPTY]
OBLONG = [normal(2, 7, 4), normal(3, 6), normal(4, 0), normal(1, 3)]
SINGULAR = [np.zeros((3, 3)), np.ones((6, 6)), np.diag([2.0, 0, -3]), normal(5, 2) @ normal(2, 4)]
LARGE = [normal(40, 35), normal(35, 40)]
EXTREME = [normal(4, 4) * 1e25, normal(4, 4) * 1e-25]
REPEATED = [np.eye(4), with_spectrum(2, 2, 2, -1, -1, 5), with_spectrum(1, -1, 1, -1, 0)]
SYMMETRIC = [poison_above(normal(2, 6, 6)), normal(1, 1), normal(17, 17), *EMPTY, *SINGULAR[:3]]
MATRIX_ORDERS = ['"fro"', '"nuc"', "1", "-1", "2", "-2", "inf", "-inf"]


def order(text):
    return text.strip('"') if '"' in text else float(text)


GROUPS = {
    "triangular": [
        *(same("cholesky({0})", linalg.cholesky, poison_above(definite(*a.shape))) for a in SQUARE),
        same(
            "solve_triangular({0}, {1})",
            lambda a, b: linalg.solve(np.triu(a), b),
            poison_above(definite(37, 37)).mT,
            normal(2, 37, 3),
        ),
        same(
            "solve_triangular({0}, {1}, lower = true, unit_diagonal = true)",
            lambda a, b: linalg.solve(unit_lower(a), b),
            normal(3, 4, 4),
            normal(4),
        ),
    ],
    "lu": [
        *(Case("lu({0})", lu_shapes, is_lu, (a,)) for a in SQUARE + OBLONG + SINGULAR + LARGE),
        *(same("det({0})", linalg.det, a) for a in [*SQUARE[:2], *EMPTY, SINGULAR[1]]),
        *(Case("slogdet({0})", linalg.slogdet, is_slogdet, (a,)) for a in SQUARE + SINGULAR[:3]),
    ],
    "solve": [
        *(same("inv({0})", linalg.inv, a) for a in SQUARE),
        same("solve({0}, {1})", linalg.solve, definite(2, 1, 5, 5), normal(3, 5, 2)),
        same("solve({0}, {1})", linalg.solve, np.eye(4)[::-1], normal(4)),
    ],
    "qr": [
        *(Case("qr({0})", linalg.qr, is_numpys_qr, (a,)) for a in SQUARE + OBLONG + LARGE),
        *(Case("qr({0})", linalg.qr, is_qr, (a,)) for a in SINGULAR + EXTREME),
        Case('qr({0}, "complete")', lambda a: linalg.qr(a, "complete"), is_qr, (OBLONG[0],)),
    ],
    "eigh": [Case("eigh({0})", linalg.eigh, is_eigh, (a,)) for a in SYMMETRIC + REPEATED + EXTREME],
    "svd": [
        *(
            Case("svd({0})", linalg.svd, is_svd, (a,))
            for a in [*SQUARE[:2], *EMPTY, *OBLONG, *SINGULAR, *REPEATED, *EXTREME]
        ),
        Case("svd({0}, false)", lambda a: linalg.svd(a, False), is_svd, (normal(20, 13),)),
    ],
    "norm": [
        *(same("trace({0})", linalg.trace, a) for a in SQUARE + OBLONG),
        *(same("norm({0})", linalg.norm, a) for a in OBLONG),
        *(
            same(f"norm({{0}}, {o})", lambda a, o=o: linalg.norm(a, order(o)), OBLONG[1])
            for o in MATRIX_ORDERS
        ),
        *(
            same(
                f"norm({{0}}, {o}, axis = 1, keepdims = true)",
                lambda a, o=o: linalg.norm(a, order(o), 1, True),
                OBLONG[0],
            )
            for o in ["0", "1", "2", "3", "-1.5", "inf", "-inf"]
        ),
    ],
}


def results_of(case):
    found = case.numpy(*case.arguments)
    return found if isinstance(found, tuple) else (found,)


def declare(name, dtype, shape, split):
    """The last two dimensions are split over the mesh."""
    axes = ["@x", "@y"] if split else []
    places = ([""] * len(shape) + axes)[len(axes) :]
    sizes = ", ".join(f"{size}{place}" for size, place in zip(shape, places, strict=True))
    return f"{name}: {dtype}[{sizes}]" if shape else f"{name}: {dtype}"


def check(folder, cases, dtype, mesh, device):
    inputs, outputs, lines = {}, {}, []
    for i, case in enumerate(cases):
        given = {f"a{i}_{k}": a.astype(TYPES[dtype]) for k, a in enumerate(case.arguments)}
        found = {f"r{i}_{k}": np.shape(r) for k, r in enumerate(results_of(case))}
        pattern = f"({', '.join(found)})" if len(found) > 1 else f"r{i}_0"
        lines.append(f"let {pattern} = linalg.{case.call.format(*given)};")
        inputs |= given
        outputs |= found
    program = f"""import linalg; mesh x = 1, y = 1;
        export fn f({", ".join(declare(n, dtype, a.shape, True) for n, a in inputs.items())})
        -> ({", ".join(declare(n, dtype, shape, False) for n, shape in outputs.items())}) {{
          {chr(10).join(lines)}
          return ({", ".join(outputs)});
        }}"""
    results = run(folder, program, inputs, "--mesh", mesh, device=device).results
    for i, case in enumerate(cases):

        def close(got, want, case=case):
            size = abs(np.asarray(want)[np.isfinite(want)]).max(initial=0)
            tolerance = 200 * np.finfo(TYPES[dtype]).eps * size
            note = f"{case.call} of {[a.shape for a in case.arguments]}"
            np.testing.assert_allclose(got, want, rtol=0, atol=tolerance, err_msg=note)

        names = [n for n in [*inputs, *outputs] if n[1:].startswith(f"{i}_")]
        case.check(close, *({**inputs, **results}[n].astype(np.float64) for n in names))


@pytest.mark.parametrize("group", GROUPS)
@pytest.mark.parametrize(
    ("dtype", "mesh"), [("f64", "x=1,y=1"), ("f32", "x=1,y=3"), ("f64", "x=2,y=2")]
)
def test_in_the_interpreter(tmp_path, group, dtype, mesh):
    check(tmp_path, GROUPS[group], dtype, mesh, "interpreter")


@pytest.mark.parametrize(("dtype", "mesh"), [("f32", "x=1,y=1"), ("f64", "x=3,y=1")])
def test_in_the_emulator(tmp_path, dtype, mesh):
    cases = [
        same("cholesky({0})", linalg.cholesky, definite(35, 35)),
        same("solve({0}, {1})", linalg.solve, SQUARE[2], normal(37, 2)),
        Case("eigh({0})", linalg.eigh, is_eigh, (normal(2, 4, 4),)),
        Case("svd({0})", linalg.svd, is_svd, (normal(5, 3),)),
    ]
    check(tmp_path, cases, dtype, mesh, "emulator")


def test_what_has_no_answer_is_not_finite(tmp_path):
    program = """import linalg;
        export fn f(a: f32[2, 2], b: f32[2, 2]) -> (l: f32[2, 2], x: f32[2, 2], w: f32[2]) {
          return (linalg.cholesky(-a), linalg.inv(a), linalg.eigvalsh(b));
        }"""
    inputs = {"a": np.ones((2, 2), np.float32), "b": np.full((2, 2), np.nan, np.float32)}
    for result in run(tmp_path, program, inputs, device="interpreter").results.values():
        assert not np.isfinite(result).all()


def test_other_types_are_refused(tmp_path):
    program = "import linalg; export fn f(a: i32[2, 2]) -> i32 { return linalg.det(a); }"
    with pytest.raises(Refused, match="needs f32 or f64"):
        run(tmp_path, program, {}, device="interpreter")


@pytest.mark.parametrize(("batch", "side"), [(2, 3), (1, 34), (0, 2), (1, 0)])
def test_sizes_may_be_known_only_at_run_time(tmp_path, batch, side):
    program = """import linalg; mesh data = 2; dim B <= 3, N <= 40;
        export fn f(a: f64[B@data, N, N]) -> (l: f64[B, N, N], x: f64[B, N, N], r: f64[B, N, N],
                                              w: f64[B, N]) {
          return (linalg.cholesky(a), linalg.inv(a), linalg.qr(a)[1], linalg.eigvalsh(a));
        }"""
    a = definite(batch, side, side)
    got = run(tmp_path, program, {"a": a}, device="interpreter").results
    want = dict(l=linalg.cholesky(a), x=linalg.inv(a), r=linalg.qr(a).R, w=linalg.eigvalsh(a))
    for name, value in want.items():
        np.testing.assert_allclose(got[name], value, atol=1e-12)
