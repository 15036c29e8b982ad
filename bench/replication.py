#!/usr/bin/env python3
"""Replication beside Valkey: writes with a replica, a full sync, and a return from kill -9.

The primary has one core. Its replica shares the other with the load.
"""

import argparse
import os
import statistics
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from generator import SET, Load, bystander
from harness import HOST, ReplyError, Server, argument_parser, cpus, found, print_table

VALKEY_FLAGS = ["--repl-diskless-sync-delay", "0", "--repl-backlog-size", "256mb"]
VALKEY_FLAGS += ["--client-output-buffer-limit", "replica 0 0 0", "--rdbcompression", "no"]
VALKEY_FLAGS += ["--repl-diskless-load", "swapdb"]


def make_server(args: argparse.Namespace, kind: str, keys: int, *flags: str) -> Server:
    own = ["--pool-size", str(keys * 190 + (512 << 20))] if kind == "dewar" else VALKEY_FLAGS
    return Server(kind, getattr(args, kind), args.dir, [*own, *flags])


def move_to_other_core(server: Server) -> None:
    for task in Path(f"/proc/{server.process.pid}/task").iterdir():
        with suppress(ProcessLookupError):
            os.sched_setaffinity(int(task.name), {cpus()[1]})


@contextmanager
def pair(args: argparse.Namespace, kind: str, keys: int) -> Iterator[tuple[Server, Server]]:
    with make_server(args, kind, keys) as primary, make_server(args, kind, keys) as replica:
        move_to_other_core(replica)
        Load([], keys).each_once(primary)
        yield primary, replica


def seconds_until_current(primary: Server, replica: Server) -> float:
    """Until the replica serves a key that is written now."""
    began = time.perf_counter()
    mark = str(began).encode()
    primary.client()("SET", "mark", mark)
    client = replica.client()
    while time.perf_counter() - began < 300:
        with suppress(ReplyError):
            if client("GET", "mark") == mark:
                return time.perf_counter() - began
        time.sleep(0.002)
    raise SystemExit(f"{replica.kind}'s replica does not catch up")


def follow(primary: Server, replica: Server) -> float:
    replica.client()("REPLICAOF", HOST, primary.port)
    return seconds_until_current(primary, replica)


def writes(args: argparse.Namespace, kind: str) -> list[float]:
    load = Load([f"1 {SET}"], 1_000_000)
    with pair(args, kind, load.keys) as (primary, replica):
        follow(primary, replica)
        rounds = []
        for _ in range(args.rounds):
            result = load.run(primary, 3)
            lag = seconds_until_current(primary, replica)
            rounds.append((result.per_second / 1000, result.per_cpu_second / 1000, lag * 1000))
        return [statistics.median(figures) for figures in zip(*rounds, strict=True)]


def private_bytes(server: Server) -> int:
    """The anonymous memory of the server, and the pages that its children do not share with it."""
    pid = server.process.pid
    total = server.anonymous_bytes()
    with suppress(OSError, IndexError):
        for child in Path(f"/proc/{pid}/task/{pid}/children").read_text().split():
            usage = Path(f"/proc/{child}/smaps_rollup").read_text()
            total += int(usage.split("Private_Dirty:")[1].split()[0]) * 1024
    return total


@contextmanager
def peak(measure: Callable[[], int]) -> Iterator[list[int]]:
    seen = [measure()]
    done = threading.Event()

    def watch() -> None:
        while not done.wait(0.5):
            seen.append(measure())

    watcher = threading.Thread(target=watch)
    watcher.start()
    try:
        yield seen
    finally:
        done.set()
        watcher.join()


def sync_and_restart(args: argparse.Namespace, kind: str) -> list[float]:
    """About 20,000 SETs a second go on during the sync."""
    writer = Load([f"1 {SET}"], args.keys, connections=1, pipeline=20, flags=["--pause=1000"])
    with pair(args, kind, args.keys) as (primary, replica):
        with (
            peak(lambda: private_bytes(primary)) as memory,
            writer.running(primary, args.seconds),
            bystander("GET key:1").running(primary, args.seconds) as watcher,
        ):
            time.sleep(0.2)
            sync = follow(primary, replica)
        if kind != "dewar":
            replica.client()("SAVE")  # so that it too can continue where it was
        replica.kill()
        writer.run(primary, 1)
        replica.flags = [*replica.flags, "--replicaof", HOST, str(primary.port)]
        back = replica.start() + seconds_until_current(primary, replica)
        extra = (max(memory) - memory[0]) / (1 << 20)
        return [sync, extra, watcher.result.p999, watcher.result.worst, back]


def main() -> None:
    parser = argument_parser(__doc__, "valkey")
    parser.add_argument("--rounds", type=int, default=5, help="0 leaves out the writes")
    parser.add_argument("--keys", type=int, default=10_000_000, help="0 leaves out the full sync")
    parser.add_argument("--seconds", type=float, default=12, help="of load during the full sync")
    args = parser.parse_args()
    kinds = found(args, "dewar", "valkey")
    if args.rounds:
        rows = [[kind, *(f"{x:,.0f}" for x in writes(args, kind))] for kind in kinds]
        print_table(["Primary", "k SETs a second", "a CPU-second", "Replica behind, ms"], rows)
    if args.keys:
        rows = [[kind, *(f"{x:.2f}" for x in sync_and_restart(args, kind))] for kind in kinds]
        header = ["Full sync, s", "Extra MiB", "p99.9, ms", "Worst, ms", "Back from kill -9, s"]
        print_table(["Servers", *header], rows)


if __name__ == "__main__":
    main()
