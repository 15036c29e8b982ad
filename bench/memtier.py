"""Runs memtier_benchmark against a server of the harness, on the core that the server is not on."""

import json
import statistics
import subprocess
import tempfile
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

from harness import HOST, Server, cpus


class Result(NamedTuple):
    per_second: float
    per_cpu_second: float
    # Milliseconds.
    p50: float
    p99: float
    p999: float
    worst: float


def median(results: Iterable[Result]) -> Result:
    """Takes the median of each figure separately."""
    return Result(*map(statistics.median, zip(*results, strict=True)))


def key_flags(keys: int, size: int) -> list[str]:
    return ["--key-minimum=1", f"--key-maximum={keys}", f"-d{size}"]


def run(program: str, server: Server, *flags: str, all_hits: bool = True) -> Result:
    protocol = "memcache_text" if server.kind == "memcached" else "redis"
    with tempfile.NamedTemporaryFile(suffix=".json") as out:
        command = ["taskset", "-c", str(cpus()[1]), program, "-s", HOST, f"-p{server.port}"]
        command += [f"-P{protocol}", "-t1", "--hide-histogram", f"--json-out-file={out.name}"]
        command += ["--distinct-client-seed", "--randomize"]
        before = server.cpu_seconds()
        done = subprocess.run([*command, *flags], capture_output=True, text=True, check=True)
        spent = server.cpu_seconds() - before
        totals = json.loads(Path(out.name).read_text())["ALL STATS"]["Totals"]
    if "error response" in done.stderr or (all_hits and totals.get("Misses/sec", 0) > 0):
        raise SystemExit(f"{server.kind} answered with errors or misses:\n{done.stderr[-500:]}")
    latency = totals["Percentile Latencies"]
    p50, p99, p999 = (latency[name] for name in ("p50.00", "p99.00", "p99.90"))
    return Result(totals["Ops/sec"], totals["Count"] / spent, p50, p99, p999, totals["Max Latency"])


def load(program: str, server: Server, keys: int, size: int) -> None:
    """Sets each key once."""
    once = ["-c1", "--ratio=1:0", "--pipeline=256", "--key-pattern=P:P", "-nallkeys"]
    run(program, server, *key_flags(keys, size), *once)
