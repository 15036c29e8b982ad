#!/usr/bin/env python3
"""Latency while a server has other work to do: growing its index, or evicting for each new key.

Four connections with a pipeline of 16 keep the queue short, so that a stall is not lost in it.
Servers take turns, and each figure is the median of the rounds.
"""

import argparse
import sys

import memtier
from harness import Server, argument_parser, found, print_table

SIZE = 100
CACHE_BYTES = 256 << 20
SHORT_QUEUE = ["-c4", "--pipeline=16"]


def growth(args: argparse.Namespace, kind: str) -> memtier.Result:
    flags = ["--pool-size", str(args.keys * 200)] if kind == "dewar" else []
    with Server(kind, getattr(args, kind), args.dir, flags) as server:
        once = ["--ratio=1:0", "--key-pattern=P:P", "-nallkeys"]
        keys = memtier.key_flags(args.keys, SIZE)
        result = memtier.run(args.memtier, server, *SHORT_QUEUE, *keys, *once)
        if server.client()("DBSIZE") != args.keys:
            raise SystemExit(f"{kind} does not hold every key")
        return result


def eviction(args: argparse.Namespace, kind: str) -> memtier.Result:
    flags = ["--maxmemory", str(CACHE_BYTES), "--maxmemory-policy", "allkeys-lru"]
    with Server(kind, getattr(args, kind), args.dir, flags) as server:
        memtier.load(args.memtier, server, CACHE_BYTES // SIZE, SIZE)
        if server.client().info()["evicted_keys"] == "0":
            raise SystemExit(f"{kind} is not full")
        mixed = ["--ratio=1:1", f"--test-time={args.seconds}", *memtier.key_flags(10**8, SIZE)]
        return memtier.run(args.memtier, server, *SHORT_QUEUE, *mixed, all_hits=False)


def main() -> None:
    parser = argument_parser(__doc__, "valkey", "memtier")
    parser.add_argument("--keys", type=int, default=10_000_000, help="that the index grows to")
    parser.add_argument("--seconds", type=int, default=10, help="of eviction")
    parser.add_argument("--rounds", type=int, default=3)
    args = parser.parse_args()
    if not found(args, "memtier"):
        sys.exit(1)
    kinds = ["dewar", *found(args, "valkey")]
    rows = []
    for measure in growth, eviction:
        rounds = [[measure(args, kind) for kind in kinds] for _ in range(args.rounds)]
        for kind, results in zip(kinds, zip(*rounds, strict=True), strict=True):
            got = memtier.median(results)
            rows.append(
                [measure.__name__, kind, f"{got.per_second:,.0f}", got.p50, got.p999, got.worst]
            )
    print_table(["During", "Server", "ops/s", "p50 ms", "p99.9 ms", "Worst ms"], rows)


if __name__ == "__main__":
    main()
