import re

import pytest

from bench.speed import MAX_INPUT_SETS
from bench.static.ours import access_widths
from bench.tools import TensorType, signature
from bench.workloads import CASES, MEASURED, ROOT, TINY, WORKLOADS, Case
from command import tdsl

H100_CACHE_BYTES = 50 << 20

each_workload = pytest.mark.parametrize("workload", WORKLOADS, ids=lambda workload: workload.name)


@each_workload
def test_has_a_function_in_each_peer(workload):
    for peer in ("pytorch", "jax"):
        source = (ROOT / f"bench/peers/{peer}.py").read_text()
        assert re.search(rf"^(def )?{workload.name}\b", source, re.MULTILINE), peer


@each_workload
def test_compiles_at_every_size(workload):
    for size in workload.sizes:
        assert "tdsl::Run" in tdsl("compile", *Case(workload, size).arguments, "--emit=cuda").stdout
    assert TINY in workload.sizes


def test_rotated_inputs_overflow_the_cache():
    for case in MEASURED:
        input_bytes = sum(port.bytes for port in signature(case).inputs)
        assert MAX_INPUT_SETS * input_bytes > 2 * H100_CACHE_BYTES, case.name


def test_signature():
    found = signature(CASES["cross_entropy/tiny"])
    assert found.entry == "cross_entropy"
    assert found.inputs == [TensorType("float32", (5, 24)), TensorType("int64", (5,))]
    assert found.outputs == [TensorType("float32", (5,))]


def test_access_widths():
    sass = """LDG.E.128.CONSTANT R4, desc[UR4][R4.64] ;  LDG.E R2, desc[UR4][R2.64] ;
        LDG.E.LTC128B.U16 R0, [R2.64] ;  LDS.128 R8, [R0] ;  @P0 STG.E.128 desc[UR4][R2.64], R4 ;"""
    assert access_widths(sass) == {"16": 2, "4": 1, "2": 1}
