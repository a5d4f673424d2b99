"""`tdsl compile --library`."""

import subprocess
import sys
from pathlib import Path

import pytest

from command import Refused, tdsl

CACHE = Path("cache")

# The sum needs a whole block, and so CUB.
PROGRAM = """
export fn f(x: f32[64, 4096], w: f32[4096, 8]) -> f32[64, 8] {
  return (x / sum(x, axis = 1, keepdims = true)) @ w;
}
"""

CALLER = """
import ctypes
library = ctypes.CDLL("./rows.so")
library.tdsl_rows_last_error.restype = ctypes.c_char_p
print(library.tdsl_rows_f(None, None, None, None, None), library.tdsl_rows_last_error().decode())
"""


def entries() -> dict[str, int]:
    return {path.name: path.stat().st_ino for path in (CACHE / "builds").iterdir()}


def test_builds_loads_and_is_cached_in_parts():
    Path("rows.tdsl").write_text(PROGRAM)
    build = ("compile", "rows.tdsl", "--library", "rows.so")
    tdsl(*build, cache=CACHE)
    called = subprocess.check_output([sys.executable, "-c", CALLER], text=True, env={})
    assert called == "1 'context' is null\n"
    assert "sm_80.ptx" in subprocess.check_output(["cuobjdump", "-lptx", "rows.so"], text=True)
    assert "SHFL.DOWN" in subprocess.check_output(["cuobjdump", "-sass", "rows.so"], text=True)

    first, built = entries(), Path("rows.so").read_bytes()
    Path("rows.so").unlink()
    tdsl(*build, cache=CACHE)
    assert (entries(), Path("rows.so").read_bytes()) == (first, built)

    # Another program needs its own object and library, but the same runtime.
    Path("rows.tdsl").write_text("export fn f(x: f32[8, 8]) -> f32[8, 8] { return x @ x; }")
    tdsl(*build, cache=CACHE)
    assert len(entries()) == len(first) + 2


@pytest.mark.parametrize(
    ("env", "message"),
    [
        ({"CUDACXX": "no-nvcc"}, "cannot find the compiler 'no-nvcc'.* set CUDACXX"),
        ({"CUDACXX": "true", "CXX": "./no-c++"}, r"cannot find the compiler './no-c\+\+'"),
        ({"CUDACXX": "true", "CXX": "true", "NCCL_ROOT": "gone"}, "cannot find '.*/gone/include"),
        ({"CUDACXX": "false", "CXX": "true"}, "false could not build the generated code"),
    ],
)
def test_a_bad_toolchain_is_named_and_nothing_changes(program, env, message):
    Path("twice.so").write_text("old")
    with pytest.raises(Refused, match=message):
        tdsl("compile", program, "--library", "twice.so", env=env, cache=CACHE)
    assert Path("twice.so").read_text() == "old"
    assert not list(CACHE.glob("builds/*"))
