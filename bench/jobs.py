"""Runs jobs, each in a process of its own, and saves each outcome as soon as it is known."""

import contextlib
import json
import math
import os
import signal
import subprocess
import sys
import tempfile
import time
from collections import deque
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any

from bench.workloads import ROOT

Figures = dict[str, Any]

PASSED, FAILED, HUNG, PENDING = "passed", "failed", "hung", "pending"

_FIGURES_MARK = "figures: "
_LOG_CHARACTERS = 3000


@dataclass(frozen=True)
class Job:
    name: str
    command: Sequence[object]
    limit: float  # In seconds.
    env: Mapping[str, str] = field(default_factory=dict)
    folder: Path | None = None
    refusal: str = ""  # If given, it must print this and exit with status 1.


def python_job(name: str, module: str, *arguments: object, limit: float) -> Job:
    return Job(name, [sys.executable, "-m", module, *arguments], limit, {"PYTHONPATH": str(ROOT)})


def publish(figures: Figures) -> None:
    """Called by a job. The last figures are kept, even if the job then fails or hangs."""
    print(f"\n{_FIGURES_MARK}{json.dumps(figures)}", flush=True)


def is_selected(name: str, patterns: Sequence[str]) -> bool:
    return not patterns or any(fnmatchcase(name, f"*{pattern}*") for pattern in patterns)


class Results:
    """A JSON file with a record for each job. One from another commit or machine counts as
    pending, but stays until it is replaced."""

    def __init__(self, path: Path, hardware: str, commit: str) -> None:
        self._path = path
        self._origin = {"hardware": hardware, "commit": commit}
        self._records: dict[str, Figures] = json.loads(path.read_text()) if path.exists() else {}

    def status(self, job: Job) -> str:
        record = self._records.get(job.name, {})
        return str(record["status"]) if self._origin.items() <= record.items() else PENDING

    def plan(self, jobs: Sequence[Job], *, again: bool = False) -> None:
        for job in jobs:
            if again or job.name not in self._records:
                self._records[job.name] = {"status": PENDING, **self._origin}
        self._save()

    def record(self, job: Job, outcome: Figures) -> None:
        self._records[job.name] = outcome | self._origin
        self._save()

    def _save(self) -> None:
        self._path.parent.mkdir(parents=True, exist_ok=True)
        lines = [f"{json.dumps(name)}: {json.dumps(r)}" for name, r in self._records.items()]
        draft = self._path.with_suffix(".draft")
        draft.write_text("{\n" + ",\n".join(lines) + "\n}\n")
        draft.replace(self._path)


class _Attempt:
    def __init__(self, job: Job) -> None:
        self.job = job
        self._start = time.monotonic()
        self._log = tempfile.TemporaryFile("w+", errors="replace")  # noqa: SIM115
        # Through env(1), a missing program is one more failed job.
        self._process = subprocess.Popen(
            ["env", *map(str, job.command)],
            env=os.environ | dict(job.env),
            cwd=job.folder,
            stdin=subprocess.DEVNULL,
            stdout=self._log,
            stderr=subprocess.STDOUT,
            process_group=0,
        )

    def outcome(self) -> Figures | None:
        code, seconds = self._process.poll(), time.monotonic() - self._start
        if code is None and seconds < self.job.limit:
            return None
        output, refusal = self.stop(), self.job.refusal
        as_expected = code == (1 if refusal else 0) and refusal in output
        # A job may set an alarm for a step that should be far quicker than the whole.
        status = HUNG if code in (None, -signal.SIGALRM) else PASSED if as_expected else FAILED
        outcome: Figures = {"status": status, "seconds": round(seconds, 1)}
        log = []
        for line in output.splitlines():
            if line.startswith(_FIGURES_MARK):
                outcome["figures"] = json.loads(line.removeprefix(_FIGURES_MARK))
            else:
                log.append(line)
        if status != PASSED:
            outcome["log"] = "\n".join(log)[-_LOG_CHARACTERS:]
        return outcome

    def stop(self) -> str:
        """Kills the job with all that it started, and gives its output."""
        with contextlib.suppress(ProcessLookupError):
            os.killpg(self._process.pid, signal.SIGKILL)
        # A process that is stuck in the GPU's driver can outlive the signal.
        with contextlib.suppress(subprocess.TimeoutExpired):
            self._process.wait(timeout=1)
        with self._log:
            self._log.seek(0)
            return self._log.read()


def run_jobs(jobs: Sequence[Job], width: int, results: Results, deadline: float = math.inf) -> None:
    """Runs the pending jobs in order, `width` at a time. Those that time.monotonic() reaching
    `deadline` cuts short stay pending."""
    waiting = deque(job for job in jobs if results.status(job) == PENDING)
    running: list[_Attempt] = []
    try:
        while (waiting or running) and time.monotonic() < deadline:
            while waiting and len(running) < width:
                running.append(_Attempt(waiting.popleft()))
            time.sleep(0.05)
            for attempt in list(running):
                if outcome := attempt.outcome():
                    running.remove(attempt)
                    results.record(attempt.job, outcome)
                    print(f"{outcome['status']:7}{attempt.job.name}", flush=True)
                    if "log" in outcome:
                        print(outcome["log"], flush=True)
    finally:
        for attempt in running:
            attempt.stop()


def summarize(title: str, jobs: Sequence[Job], results: Results) -> bool:
    """Prints the counts and the jobs that went wrong, and says whether none did."""
    statuses = [results.status(job) for job in jobs]
    counts = (f"{statuses.count(s)} {s}" for s in (PASSED, FAILED, HUNG, PENDING) if s in statuses)
    print(f"{title}: {', '.join(counts) or 'no jobs'}")
    wrong = [job for job in jobs if results.status(job) in (FAILED, HUNG)]
    for job in wrong:
        print(f"  {results.status(job)} {job.name}")
    return not wrong
