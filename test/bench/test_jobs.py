"""The runner that the benchmarks and the GPU kit share."""

import fcntl
import json
import sys
import time

import pytest

from bench.jobs import Job, Results, run_jobs, summarize
from bench.kit.__main__ import next_part


@pytest.fixture
def path(tmp_path):
    return tmp_path / "results.json"


def shell(name, script, folder=None, limit=60):
    return Job(name, ["sh", "-c", script], limit, folder=folder)


def run(path, jobs, commit="abc", **options):
    results = Results(path, "a machine", commit)
    results.plan(jobs)
    run_jobs(jobs, 2, results, **options)
    return json.loads(path.read_text())


def test_carries_on_past_failures_and_hangs(path, capsys):
    jobs = [
        shell("fails", "echo 'figures: {\"n\": 1}'; echo why >&2; exit 3"),
        shell("hangs", "sleep 600", limit=0.2),
        shell("alarm", "kill -ALRM $$"),
        shell("crashes", "kill -KILL $$"),
        Job("absent", ["no-such-program"], 60),
        shell("works", "true"),
    ]
    records = run(path, jobs)
    statuses = [record["status"] for record in records.values()]
    assert statuses == ["failed", "hung", "hung", "failed", "failed", "passed"]
    assert (records["fails"]["figures"], records["fails"]["log"]) == ({"n": 1}, "why")
    assert not summarize("all", jobs, Results(path, "a machine", "abc"))
    assert "all: 1 passed, 3 failed, 2 hung" in capsys.readouterr().out


def test_what_a_job_started_ends_with_it(path, tmp_path):
    script = "import fcntl, subprocess; f = open('lock', 'w'); fcntl.flock(f, fcntl.LOCK_EX);"
    script += "subprocess.Popen(['sleep', 'infinity'], stdin=f)"
    records = run(path, [Job("parent", [sys.executable, "-c", script], 60, folder=tmp_path)])
    assert records["parent"]["status"] == "passed"
    with (tmp_path / "lock").open() as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)  # Free only once the child is gone.


def test_resumes_what_the_deadline_cut_short(path, tmp_path):
    first = shell("first", "echo >> count", tmp_path)
    second = shell("second", "test -e go || sleep 600", tmp_path)
    run(path, [first])
    records = run(path, [first, second], deadline=time.monotonic() + 0.2)
    assert records["second"]["status"] == "pending"
    (tmp_path / "go").touch()
    assert run(path, [first, second])["second"]["status"] == "passed"
    assert (tmp_path / "count").read_text() == "\n"


def test_a_new_commit_replaces_only_what_it_reruns(path):
    jobs = [shell("a", "true"), shell("b", "true")]
    run(path, jobs, commit="old")
    records = run(path, jobs[:1], commit="new")
    assert [record["commit"] for record in records.values()] == ["new", "old"]


def test_every_part_gets_a_turn_before_any_gets_a_second(path):
    parts = {part: [shell(part + n, "true") for n in "12"] for part in "ab"}
    results, order = Results(path, "a machine", "abc"), []
    for _ in range(4):
        order.append(next_part(parts, results))
        job = next(job for job in parts[order[-1]] if results.status(job) == "pending")
        results.record(job, {"status": "failed"})
    assert order == ["a", "b", "a", "b"]
