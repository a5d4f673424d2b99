import re

import pytest

from bench.speed import MAX_INPUT_SETS
from bench.static.hlo import count_launches
from bench.static.ours import access_widths
from bench.tools import Failure, TensorType, signature
from bench.workloads import CASES, MEASURED, ROOT, TINY, WORKLOADS, Case, Workload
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


def test_signature_refuses_what_the_contenders_cannot_call(tmp_path):
    (tmp_path / "f.tdsl").write_text("dim S <= 8; export fn f(x: f32[S]) -> f32 { return sum(x); }")
    with pytest.raises(Failure, match="cannot have a `dim`"):
        signature(Case(Workload("f", "", {TINY: ()}, str(tmp_path / "f.tdsl")), TINY))


def test_xlas_launches_in_loops_are_counted():
    module = """
%step (p: f32[]) -> f32[] {
  %a = f32[] fusion(%p), kind=kLoop
  ROOT %b = f32[] copy(%a)
}
%test (p: f32[]) -> pred[] {
  ROOT %a = pred[] fusion(%p), kind=kLoop
}
ENTRY %main (p: f32[]) -> f32[] {
  %a = f32[] while(%p), condition=%test, body=%step, backend_config={"known_trip_count":{"n":"10"}}
  %b = f32[] while(%a), condition=%test, body=%step
  ROOT %c = c64[] fft(%b), fft_type=RFFT
}"""
    assert count_launches(module) == 10 * 2 + 3 + 1


def test_signature_with_inout_arguments():
    found = signature(CASES["adamw/tiny"])
    assert (len(found.inputs), len(found.outputs)) == (48, 36)
    assert found.updates == {i: i for i in range(36)}


def test_access_widths():
    sass = """LDG.E.128.CONSTANT R4, desc[UR4][R4.64] ;  LDG.E R2, desc[UR4][R2.64] ;
        LDG.E.LTC128B.U16 R0, [R2.64] ;  LDS.128 R8, [R0] ;  @P0 STG.E.128 desc[UR4][R2.64], R4 ;"""
    assert access_widths(sass) == {"16": 2, "4": 1, "2": 1}
