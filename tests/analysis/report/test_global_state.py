"""The report runs in the caller's process, such as a notebook, and must not reconfigure it."""

import subprocess
import sys

SCRIPT = """
import logging, sys, warnings
import matplotlib

def get_global_state():
    loggers = [logging.root, *map(logging.getLogger, ("matplotlib", "fontTools", "py.warnings"))]
    return (
        dict(dict.items(matplotlib.rcParams)),  # `rcParams.items` would resolve the backend
        list(warnings.filters),
        [(logger.level, list(logger.handlers), list(logger.filters)) for logger in loggers],
        "matplotlib.pyplot" in sys.modules,
    )

matplotlib.rcParams["font.size"] = 17
expected = get_global_state()
from stagesweep.analysis import seeds_needed, write_report
seeds_needed(1)
write_report(sys.argv[1])
assert get_global_state() == expected
"""


def test_write_report_leaves_matplotlib_warnings_and_loggers_unchanged(finished_store):
    _, out = finished_store
    process = subprocess.run([sys.executable, "-c", SCRIPT, out], capture_output=True, text=True)
    assert process.returncode == 0, process.stderr
