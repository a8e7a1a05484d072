"""`ortkit score --engine ray` into a folder: how much of the work is left to the driver.

The model is a logistic regression, so reading and writing are most of the job.
``ORTKIT_RAY_ROWS`` sets its size.
"""

import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

from benchmarks.harness import Effort
from benchmarks.report import Figure, Table
from benchmarks.suites.score import LINEAR, save_model, save_rows

MOST_PERCENT = 10

# The workers' clocks are read at the last part. Ray's own services count for neither side.
JOB = """
import json, time
from ortkit.scoring import score_files

workers = {}

def progress(rows, fraction):
    import psutil  # Ray brings it

    for process in psutil.Process().children(recursive=True) if fraction == 1 else ():
        if process.is_running() and "ray::_Worker" in " ".join(process.cmdline()):
            workers[process.pid] = sum(process.cpu_times()[:2])

summary = score_files("model.onnx", "rows.csv", "out/", keep="id", engine="ray", progress=progress)
print(json.dumps([summary.rows, summary.seconds, time.process_time(), sum(workers.values())]))
"""


def measure(effort: Effort) -> list[Table]:
    rows = int(os.environ.get("ORTKIT_RAY_ROWS", "30000000"))
    with tempfile.TemporaryDirectory() as folder:
        save_model(Path(folder, "model.onnx"), LINEAR)
        save_rows(Path(folder, "rows.csv"), rows)
        printed = subprocess.check_output([sys.executable, "-c", JOB], cwd=folder, timeout=1200)
    scored, seconds, driver, workers = json.loads(printed)
    assert scored == rows
    table = Table("From one CSV file to a folder of Parquet on a local Ray instance", "Rows")
    table.rows[f"{rows:,}"] = {
        "Seconds": Figure(seconds),
        "Driver, CPU seconds": Figure(driver),
        "Workers, CPU seconds": Figure(workers),
        "Driver's share, %": Figure(100 * driver / (driver + workers), at_most=MOST_PERCENT),
    }
    return [table]
