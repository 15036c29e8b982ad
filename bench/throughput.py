#!/usr/bin/env python3
"""Operations a second under memtier_benchmark, for Dewar and the peers found.

The server has one core and one worker, and memtier_benchmark another core, with 50 connections and
keys that all exist. Servers take turns, and each figure is the median of the rounds. The load
generator is often the limit, so operations per second of the server's CPU time are given as well.
"""

import argparse
import os
import signal
import sys
from contextlib import ExitStack

import memtier
from harness import Server, argument_parser, found, print_table, version
from memtier import Result
from workloads import WORKLOADS, Workload

AOF = ["--appendonly", "yes"]
# By name: the program, its flags and its environment.
CONTENDERS: dict[str, tuple[str, list[str], dict[str, str]]] = {
    "dewar": ("dewar", [], {}),
    "dewar-no-hot-tier": ("dewar", ["--dram-size", "0"], {}),
    "dewar-flush": ("dewar", [], {"PMEM_IS_PMEM_FORCE": "1"}),
    "dewar-always": ("dewar", ["--pool-sync", "always"], {}),
    "dewar-everysec": ("dewar", ["--pool-sync", "everysec"], {}),
    "valkey": ("valkey", [], {}),
    "valkey-aof": ("valkey", AOF, {}),
    "valkey-always": ("valkey", [*AOF, "--appendfsync", "always"], {}),
    "redis": ("redis", [], {}),
    "redis-aof": ("redis", AOF, {}),
    "kvrocks": ("kvrocks", [], {}),
    "memcached": ("memcached", [], {}),
}
DEFAULT = "dewar,valkey,redis,valkey-aof,redis-aof,kvrocks,memcached"

Results = dict[Workload, dict[str, Result]]


def measure(args: argparse.Namespace, names: list[str], workloads: list[Workload]) -> Results:
    """The workloads must share their data. Each server is stopped while another is measured."""
    rounds: dict[tuple[Workload, str], list[Result]] = {}
    with ExitStack() as stack:
        servers = {}
        for name in names:
            kind, flags, environment = CONTENDERS[name]
            server = Server(kind, getattr(args, kind), args.dir, flags, environment)
            servers[name] = stack.enter_context(server)
            workloads[0].data.load(args.memtier, server)
            os.kill(server.process.pid, signal.SIGSTOP)
        for work in workloads:
            flags = ["-c50", f"--test-time={args.seconds}", *work.flags(args.skewed)]
            for _ in range(args.rounds):
                for name, server in servers.items():
                    os.kill(server.process.pid, signal.SIGCONT)
                    result = memtier.run(args.memtier, server, *flags)
                    os.kill(server.process.pid, signal.SIGSTOP)
                    rounds.setdefault((work, name), []).append(result)
                    print(f"{work.title}: {name} {result.per_second:,.0f}", file=sys.stderr)
    return {
        work: {name: memtier.median(rounds[work, name]) for name in names} for work in workloads
    }


def report(work: Workload, results: dict[str, Result]) -> None:
    first, ours = next(iter(results.items()))
    rates = ["ops/s", f"{first} is", "ops/CPU-s", f"{first} is"]
    rows = [
        [name, f"{row.per_second:,.0f}", f"{ours.per_second / row.per_second:.2f}x"]
        + [f"{row.per_cpu_second:,.0f}", f"{ours.per_cpu_second / row.per_cpu_second:.2f}x"]
        + [str(row.p50), str(row.p99), str(row.p999)]
        for name, row in results.items()
    ]
    print_table([work.title, *rates, "p50 ms", "p99 ms", "p99.9 ms"], rows)


def chart(results: Results) -> None:
    """The bars show operations a second by the wall clock."""
    for work, rows in results.items():
        print(f"\n{work.title:<71} {'ops/s':>11} {'ops/CPU-s':>11}")
        most = max(row.per_second for row in rows.values())
        for name, row in rows.items():
            bar = "█" * round(50 * row.per_second / most)
            print(f"  {name:<18} {bar:<50} {row.per_second:>11,.0f} {row.per_cpu_second:>11,.0f}")


def main() -> None:
    parser = argument_parser(__doc__, "valkey", "redis", "kvrocks", "memcached", "memtier")
    parser.add_argument("--servers", default=DEFAULT, help=f"any of {', '.join(CONTENDERS)}")
    parser.add_argument("--workloads", default="1,2,3,4,5", help=f"any of {', '.join(WORKLOADS)}")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--seconds", type=int, default=5, help="of each round")
    parser.add_argument("--skewed", action="store_true", help="Zipf keys instead of uniform ones")
    args = parser.parse_args()
    wanted = args.servers.split(",")
    if unknown := set(wanted) - set(CONTENDERS):
        parser.error(f"no such server: {', '.join(unknown)}")
    if unknown := set(args.workloads.split(",")) - set(WORKLOADS):
        parser.error(f"no such workload: {', '.join(unknown)}")
    present = found(args, "memtier", *dict.fromkeys(CONTENDERS[name][0] for name in wanted))
    names = [name for name in wanted if CONTENDERS[name][0] in present]
    if "memtier" not in present or not names:
        sys.exit(1)
    print("; ".join(version(getattr(args, name)) for name in present))

    chosen = [WORKLOADS[name] for name in args.workloads.split(",")]
    results: Results = {}
    for data in dict.fromkeys(work.data for work in chosen):
        results |= measure(args, names, [work for work in chosen if work.data == data])
    for work, rows in results.items():
        report(work, rows)
    chart(results)


if __name__ == "__main__":
    main()
