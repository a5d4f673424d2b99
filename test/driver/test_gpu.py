"""The way to a GPU, as far as it goes with a driver that can only list its devices."""

import os
import subprocess
from pathlib import Path

import pytest

from command import Refused, tdsl

DRIVER = """
static const int kMajors[] = {9, 9, 7, 9};
extern "C" {
int cuInit(unsigned) { return 0; }
int cuDeviceGet(int* device, int ordinal) { *device = ordinal; return ordinal < 4 ? 0 : 101; }
int cuDeviceGetAttribute(int* value, int, int device) { *value = kMajors[device]; return 0; }
}
"""


@pytest.fixture
def with_driver(tmp_path) -> dict[str, str]:
    command = [os.environ["CXX"], "-shared", "-fPIC", "-xc++", "-", "-o", "libcuda.so.1"]
    subprocess.run(command, input=DRIVER, text=True, check=True)
    return {"LD_LIBRARY_PATH": str(tmp_path)}


def test_auto_emulates_when_too_few_gpus_are_new_enough(program, with_driver):
    done = tdsl("run", program, "--random", 0, "--mesh", "d=3", env=with_driver)
    assert "in the emulator: the program needs 3 GPUs (sm_80 or later), and 2 were" in done.stderr


def test_auto_builds_with_nvcc_and_calls_the_real_cuda_runtime(program, with_driver):
    with pytest.raises(Refused, match=r"running on 2 GPUs\n.*error: cudaGetDeviceCount.*driver"):
        tdsl("run", program, "--random", 0, env=with_driver, cache=Path("the cache"))
    (library,) = Path("the cache/builds").iterdir()
    assert b"sm_90a" in library.read_bytes()
