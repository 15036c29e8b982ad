#!/usr/bin/env python3
"""Everyday commands under valkey-benchmark, in operations for each second of the server's CPU time.

It uses a pipeline of 32 and 500,000 random keys or members. Dewar is compared with the better of
Valkey and Redis, which have persistence off. Servers take turns, and each figure is a median.
"""

import hashlib
import shlex
import statistics
import subprocess
from contextlib import ExitStack

from harness import HOST, Server, argument_parser, cpus, found, print_table

KEYS = 500_000
N = "__rand_int__"
VALUE = f"value:{N}"  # setting a field to the value that it has would cost Dewar no write
LIMITER = (
    "local n = redis.call('INCR', KEYS[1]) "
    "if n == 1 then redis.call('EXPIRE', KEYS[1], ARGV[1]) end return n"
)
SMALL_HASH = f"HSET hash:{N} name {VALUE} city {VALUE} visits {N}"
# By title: what fills the server first, and what is measured.
COMMANDS = {
    "INCR": (f"INCR count:{N}", f"INCR count:{N}"),
    "SET NX EX": (f"SET lock:{N} {VALUE} NX EX 600", f"SET lock:{N} {VALUE} NX EX 600"),
    "MSET 5": (f"SET key:{N} {VALUE}", "MSET" + f" key:{N} {VALUE}" * 5),
    "MGET 10": (f"SET key:{N} {VALUE}", "MGET" + f" key:{N}" * 10),
    "HSET, 3 fields": (SMALL_HASH, SMALL_HASH),
    "HGETALL": (SMALL_HASH, f"HGETALL hash:{N}"),
    "EXPIRE": (f"SET key:{N} {VALUE}", f"EXPIRE key:{N} 600"),
    "HSET, one big hash": (f"HSET big field:{N} {VALUE}", f"HSET big field:{N} {VALUE}"),
    "ZADD, one big set": (f"ZADD big {N} member:{N}", f"ZADD big {N} member:{N}"),
    "LPUSH": (f"LPUSH list {VALUE}", f"LPUSH list {VALUE}"),
    "RPOP": ("LPUSH list" + f" {VALUE}" * 6, "RPOP list"),
    "EVAL, a rate limiter": (
        f"INCR limit:{N}",
        f"EVALSHA {hashlib.sha1(LIMITER.encode()).hexdigest()} 1 limit:{N} 60",
    ),
}


def per_cpu_second(program: str, server: Server, command: str, requests: int) -> float:
    words = ["taskset", "-c", str(cpus()[1]), program, "-h", HOST, "-p", str(server.port), "-q"]
    words += ["-P", "32", "-r", str(KEYS), "-n", str(requests), *shlex.split(command)]
    before = server.cpu_seconds()
    subprocess.run(words, check=True, capture_output=True)
    return requests / (server.cpu_seconds() - before)


def main() -> None:
    parser = argument_parser(__doc__, "valkey", "redis", "benchmark")
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--only", default="", help="commands whose titles have this text")
    args = parser.parse_args()
    peers = found(args, "valkey", "redis")
    if not found(args, "benchmark") or not peers:
        raise SystemExit(1)
    rows = []
    ratios = []
    for title, (filler, command) in COMMANDS.items():
        if args.only not in title:
            continue
        with ExitStack() as stack:
            servers = [
                stack.enter_context(Server(kind, getattr(args, kind), args.dir))
                for kind in ["dewar", *peers]
            ]
            for server in servers:
                server.client()("SCRIPT", "LOAD", LIMITER)
                per_cpu_second(args.benchmark, server, filler, 2 * KEYS)
            count = KEYS // (2 if title.startswith("M") else 1)
            rounds = [
                [per_cpu_second(args.benchmark, server, command, count) for server in servers]
                for _ in range(args.rounds)
            ]
        ours, *theirs = map(statistics.median, zip(*rounds, strict=True))
        ratios.append(ours / max(theirs))
        rows.append(
            [title, f"{ours / 1000:,.0f}k", f"{max(theirs) / 1000:,.0f}k", f"{ratios[-1]:.2f}x"]
        )
    rows.append(["Geometric mean", "", "", f"{statistics.geometric_mean(ratios):.2f}x"])
    print_table(["Command", "Dewar", "The better peer", "Ratio"], rows)


if __name__ == "__main__":
    main()
