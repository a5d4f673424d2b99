import sys

from bench.report.page import PAGE, RESULTS, render
from bench.tools import Failure

try:
    PAGE.write_text(render(RESULTS))
except Failure as failure:
    sys.exit(str(failure))
