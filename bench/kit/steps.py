"""A job: `tdsl bench` on one case. The figures are its own, for each step."""

import json
import sys
from pathlib import Path

from bench.jobs import publish
from bench.tools import TDSL, output_of
from bench.workloads import CASES

if __name__ == "__main__":
    case, work = CASES[sys.argv[1]], Path(sys.argv[2])
    device = "emulator" if "--rehearse" in sys.argv else "gpu"
    flags = ["--device", device, "--json", "--trace", work / "trace.json"]
    env = {"TDSL_CACHE_DIR": str(work / "cache")}
    publish(json.loads(output_of(TDSL, "bench", *case.arguments, *flags, env=env)))
