"""The job that test_rq.py gives to RQ's worker, which has to import it."""

import time
from pathlib import Path


def square(number, folder):
    """Notes that it has run. It does not end while there is a file that says to wait."""
    with (Path(folder) / "runs").open("a") as runs:
        print(number, file=runs)
    while (Path(folder) / f"wait-{number}").exists():
        time.sleep(0.01)
    if number < 0:
        raise ValueError("negative")
    return number * number
