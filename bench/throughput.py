#!/usr/bin/env python3
"""Operations per server CPU-second under memtier_benchmark, for Dewar and the peers found.

The server has one core and one worker, and memtier_benchmark another core, with 50 connections and
keys that all exist. Servers take turns, and each figure is the median of the rounds.
"""

import argparse
import json
import os
import signal
import statistics
import subprocess
import sys
import tempfile
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path

from harness import HOST, Server, argument_parser, cpus, found, print_table, version


@dataclass(frozen=True)
class Workload:
    size: int
    keys: int
    ratio: str
    pipeline: int

    def __str__(self) -> str:
        return f"{self.size} B, {self.keys:,} keys, {self.ratio}, pipeline {self.pipeline}"


WORKLOADS = [
    Workload(100, 2_000_000, "1:10", 32),
    Workload(100, 2_000_000, "1:0", 32),
    Workload(100, 2_000_000, "1:10", 1),
    Workload(4096, 200_000, "1:10", 32),
    Workload(4096, 200_000, "1:0", 32),
]

AOF = ["--appendonly", "yes"]
# By name: the program, its flags and its environment.
CONTENDERS: dict[str, tuple[str, list[str], dict[str, str]]] = {
    "dewar": ("dewar", [], {}),
    "dewar-no-hot-tier": ("dewar", ["--dram-size", "0"], {}),
    "dewar-flush": ("dewar", [], {"PMEM_IS_PMEM_FORCE": "1"}),
    "dewar-always": ("dewar", ["--pool-sync", "always"], {}),
    "valkey": ("valkey", [], {}),
    "valkey-aof": ("valkey", AOF, {}),
    "valkey-always": ("valkey", [*AOF, "--appendfsync", "always"], {}),
    "redis": ("redis", [], {}),
    "redis-aof": ("redis", AOF, {}),
    "kvrocks": ("kvrocks", [], {}),
    "memcached": ("memcached", [], {}),
}
DEFAULT = "dewar,valkey,redis,valkey-aof,redis-aof,kvrocks,memcached"
COLUMNS = ["ops/CPU-s", "ops/s", "p50 ms", "p99 ms", "p99.9 ms"]


def memtier(args: argparse.Namespace, server: Server, work: Workload, *flags: str) -> list[float]:
    protocol = "memcache_text" if server.kind == "memcached" else "redis"
    with tempfile.NamedTemporaryFile(suffix=".json") as out:
        command = ["taskset", "-c", str(cpus()[1]), args.memtier, "-s", HOST, f"-p{server.port}"]
        command += [f"-P{protocol}", "-t1", f"-d{work.size}", "--key-minimum=1", "--hide-histogram"]
        command += [f"--key-maximum={work.keys}", f"--json-out-file={out.name}", *flags]
        before = server.cpu_seconds()
        done = subprocess.run(command, capture_output=True, text=True, check=True)
        spent = server.cpu_seconds() - before
        totals = json.loads(Path(out.name).read_text())["ALL STATS"]["Totals"]
    if "error response" in done.stderr or totals["Misses/sec"] > 0:
        raise SystemExit(f"{server.kind} answered with errors or misses:\n{done.stderr[-500:]}")
    latency = totals["Percentile Latencies"]
    percentiles = [latency[name] for name in ("p50.00", "p99.00", "p99.90")]
    return [totals["Count"] / spent, totals["Ops/sec"], *percentiles]


def measure(
    args: argparse.Namespace, names: list[str], workloads: list[Workload]
) -> dict[Workload, dict[str, list[float]]]:
    """For workloads that share their data. A server is stopped while it is not its turn."""
    rounds: dict[tuple[Workload, str], list[list[float]]] = {}
    with ExitStack() as stack:
        servers = {}
        for name in names:
            kind, flags, environment = CONTENDERS[name]
            server = Server(kind, getattr(args, kind), args.dir, flags, environment)
            servers[name] = stack.enter_context(server)
            load = ["-c1", "--ratio=1:0", "--pipeline=256", "--key-pattern=P:P", "-nallkeys"]
            memtier(args, server, workloads[0], *load)
            os.kill(server.process.pid, signal.SIGSTOP)
        for work in workloads:
            flags = ["-c50", f"--ratio={work.ratio}", f"--pipeline={work.pipeline}"]
            flags += ["--distinct-client-seed", "--randomize", f"--test-time={args.seconds}"]
            flags += ["--key-pattern=Z:Z"] if args.skewed else []
            for _ in range(args.rounds):
                for name, server in servers.items():
                    os.kill(server.process.pid, signal.SIGCONT)
                    rounds.setdefault((work, name), []).append(memtier(args, server, work, *flags))
                    os.kill(server.process.pid, signal.SIGSTOP)
                    print(f"{work}: {name} {rounds[work, name][-1][0]:,.0f}", file=sys.stderr)
    return {
        work: {
            name: [statistics.median(column) for column in zip(*rounds[work, name], strict=True)]
            for name in names
        }
        for work in workloads
    }


def report(work: Workload, results: dict[str, list[float]]) -> None:
    ours = next(iter(results.values()))[0]
    rows = [
        [name, f"{row[0]:,.0f}", f"{row[1]:,.0f}", *row[2:], f"{ours / row[0]:.2f}x"]
        for name, row in results.items()
    ]
    print_table([str(work), *COLUMNS, f"{next(iter(results))} is"], rows)


def chart(results: dict[Workload, dict[str, list[float]]]) -> None:
    for work, rows in results.items():
        print(f"\n{work}")
        most = max(row[0] for row in rows.values())
        for name, row in rows.items():
            print(f"  {name:<18} {'█' * round(50 * row[0] / most):<50} {row[0]:>11,.0f}")


def main() -> None:
    parser = argument_parser(__doc__, "valkey", "redis", "kvrocks", "memcached", "memtier")
    parser.add_argument("--servers", default=DEFAULT, help=f"any of {', '.join(CONTENDERS)}")
    parser.add_argument("--workloads", default="1,2,3,4,5", help="rows of the table to run")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--seconds", type=int, default=5, help="of each round")
    parser.add_argument("--skewed", action="store_true", help="Zipf keys instead of uniform ones")
    args = parser.parse_args()
    wanted = args.servers.split(",")
    if unknown := set(wanted) - set(CONTENDERS):
        parser.error(f"no such server: {', '.join(unknown)}")
    present = found(args, "memtier", *dict.fromkeys(CONTENDERS[name][0] for name in wanted))
    names = [name for name in wanted if CONTENDERS[name][0] in present]
    if "memtier" not in present or not names:
        sys.exit(1)
    print("; ".join(version(getattr(args, name)) for name in present))

    chosen = [WORKLOADS[int(number) - 1] for number in args.workloads.split(",")]
    results: dict[Workload, dict[str, list[float]]] = {}
    for size in dict.fromkeys(work.size for work in chosen):
        results |= measure(args, names, [work for work in chosen if work.size == size])
    for work, rows in results.items():
        report(work, rows)
    chart(results)


if __name__ == "__main__":
    main()
