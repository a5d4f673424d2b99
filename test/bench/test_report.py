import json

import pytest

from bench.kit.bundle import STAND_IN
from bench.report.page import PAGE, RESULTS, render
from bench.tools import Failure


def record(figures, status="passed", hardware="a GPU", commit="abc"):
    return {"status": status, "hardware": hardware, "commit": commit, "figures": figures}


def page(folder, **files):
    for name, records in files.items():
        (folder / f"{name}.json").write_text(json.dumps(records))
    return render(folder)


def test_the_page_is_up_to_date():
    assert PAGE.read_text() == render(RESULTS), "run ./tdslw report"


def test_says_that_nothing_ran(tmp_path):
    text = page(tmp_path, gpu={"probes": record({}, "pending")})
    assert "Nothing has run on a GPU yet" in text
    assert text.count("not measured") == 5


def test_refuses_a_rehearsal(tmp_path):
    with pytest.raises(Failure, match="rehearsal"):
        page(tmp_path, gpu={"probes": record({}, hardware=f"{STAND_IN}, with 2 cores")})


def test_speed_is_set_against_the_fastest_peer_and_the_ceiling(tmp_path):
    times = {"tdsl": 200e-6, "eager": 400e-6, "jax": 100e-6}
    figures = {
        "versions": "PyTorch 2",
        "floor_bytes": 150e6,
        "matmul_flops": 1e9,
        "copy_bytes_per_second": 3e12,
        "matmul_flops_per_second": 8e14,
        "contenders": {name: {"call_seconds": seconds} for name, seconds in times.items()},
    }
    records = {
        "speed/softmax/large": record(figures, "failed"),
        "compile/model/large/tdsl": record({"seconds": 6}, commit="def"),
        "compile/model/large/jax": record({"seconds": 10}, commit="def"),
        "compile/model/large/compile": record({"seconds": 30}, commit="def"),
    }
    text = page(tmp_path, gpu=records)
    assert "[1] a GPU, at commit abc; [2] a GPU, at commit def" in text
    assert "| `softmax/large` [1] | 200 | 400 | – | – | 100 | 2 | 25% |" in text
    assert "- `speed/softmax/large` failed" in text
    assert "| 0.6 of its time | **missed** |" in text


def test_targets_are_met_or_missed(tmp_path):
    def ours(text, cold, cached):
        counts = {"launches": 1, "dram_bytes": 2, "dram_floor_bytes": 1, "kernels": 0}
        times = {"text": {"wall": text}, "cold": {"wall": cold}, "cached": {"wall": cached}}
        return record(counts | times | {"access_widths": {}})

    records = {
        "model/large/tdsl": ours(0.1, 8, 0.1),
        "model/large/xla": record({"compile": {"wall": 4}}),
        "softmax/small/tdsl": ours(0.01, 2, 0.02),
    }
    text = page(tmp_path, static=records)
    assert "| 40 times | met |" in text
    assert "| 2 s | met |" in text
    assert "| 2 of XLA's time | **missed** |" in text
    assert "| 20 ms to 100 ms | **missed** in 1 of 2 cases |" in text
