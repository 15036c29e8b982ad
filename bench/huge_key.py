#!/usr/bin/env python3
"""One key of ten million elements: how soon it answers after kill -9, and whom it holds up.

Valkey loads a snapshot that it was given time to write. Straight after the restart, the key is read
and churned at random, and then renamed and deleted. Meanwhile a bystander sends a GET of another key
every half millisecond, from the core that the load is on.
"""

import multiprocessing
import os
import time
from collections.abc import Callable
from multiprocessing.connection import Connection
from typing import NamedTuple

import memtier
from harness import Client, Server, Word, argument_parser, cpus, encode, found, print_table

ELEMENTS_PER_COMMAND = 1000


class Shape(NamedTuple):
    adder: str
    element: Callable[[int], list[Word]]
    first_read: str
    churn: tuple[str, ...]


SHAPES = {
    "zset": Shape(
        "ZADD",
        lambda n: [n * 7919 % 10**7, n],
        "ZRANK big 5000",
        ("ZADD big __key__ __key__", "ZINCRBY big 100000 __key__", "ZRANK big __key__"),
    ),
    "hash": Shape(
        "HSET",
        lambda n: [n, f"value:{n:010}"],
        "HGET big 5000",
        ("HSET big __key__ __data__", "HGET big __key__"),
    ),
    "set": Shape(
        "SADD",
        lambda n: [n],
        "SISMEMBER big 5000",
        ("SADD big __key__", "SREM big __key__", "SISMEMBER big __key__"),
    ),
    "list": Shape(
        "RPUSH",
        lambda n: [f"value:{n:010}"],
        "LINDEX big 5000",
        ("RPUSH big __data__", "LPOP big", "LINDEX big 5000"),
    ),
}


class Figures(NamedTuple):
    restart: float  # seconds
    churn: float  # operations a second
    p999: float  # milliseconds, as is the next
    worst: float


def bystander(port: int, pipe: Connection) -> None:
    """Times its requests until the pipe has something, and then sends the times back."""
    os.sched_setaffinity(0, {cpus()[1]})
    client = Client(port)
    waits = []
    pipe.send("ready")
    while not pipe.poll():
        began = time.perf_counter()
        client("GET", "small")
        waits.append((time.perf_counter() - began) * 1000)
        time.sleep(0.0005)
    pipe.send(sorted(waits))


def restart(server: Server, read: str) -> float:
    """The seconds from exec until the key has given the answer that it gave before the kill."""
    expected = server.client()(*read.split())
    if server.kind != "dewar":
        server.client()("SAVE")
    server.kill()
    began = time.perf_counter()
    server.start()
    if server.client()(*read.split()) != expected:
        raise SystemExit(f"{server.kind} came back with another answer to {read}")
    return time.perf_counter() - began


def measure(server: Server, shape: Shape, requests: list[bytes], load: list[str]) -> Figures:
    with server:
        client = server.client()
        client("SET", "small", "x")
        for request in requests:
            client.exchange([request])
        seconds = restart(server, shape.first_read)
        ours, theirs = multiprocessing.Pipe()
        process = multiprocessing.Process(target=bystander, args=(server.port, theirs), daemon=True)
        process.start()
        ours.recv()
        commands = [f"--command={command}" for command in shape.churn]
        churn = memtier.run(load[0], server, *load[1:], *commands, all_hits=False)
        server.client().pipeline([["RENAME", "big", "old"], ["DEL", "old"]])
        time.sleep(2)  # both servers free it in the background
        ours.send("stop")
        waits = ours.recv()
        process.join()
        return Figures(seconds, churn.per_second, waits[len(waits) * 999 // 1000], waits[-1])


def main() -> None:
    parser = argument_parser(__doc__, "valkey", "memtier")
    parser.add_argument("--elements", type=int, default=10_000_000)
    parser.add_argument("--types", default=",".join(SHAPES))
    parser.add_argument("--seconds", type=int, default=8, help="of churn")
    args = parser.parse_args()
    if len(found(args, "valkey", "memtier")) < 2:
        raise SystemExit(1)
    load = [args.memtier, "-c4", "--pipeline=16", f"--test-time={args.seconds}", "--key-prefix="]
    load += ["--random-data", *memtier.key_flags(args.elements, 16)]
    pool = ["--pool-size", str(max(args.elements * 100, 1 << 26))]
    rows = []
    for name in args.types.split(","):
        shape = SHAPES[name]
        requests = []
        for first in range(1, args.elements + 1, ELEMENTS_PER_COMMAND):
            numbers = range(first, min(first + ELEMENTS_PER_COMMAND, args.elements + 1))
            words = [word for n in numbers for word in shape.element(n)]
            requests.append(encode([shape.adder, "big", *words]))
        ours = measure(Server("dewar", args.dewar, args.dir, pool), shape, requests, load)
        theirs = measure(Server("valkey", args.valkey, args.dir), shape, requests, load)
        rows.append(
            [
                name,
                f"{ours.restart:.3f} / {theirs.restart:.2f}",
                f"{theirs.restart / ours.restart:.0f}x",
                f"{ours.churn / 1000:.0f}k / {theirs.churn / 1000:.0f}k",
                f"{ours.p999:.2f} / {theirs.p999:.2f}",
                f"{ours.worst:.1f} / {theirs.worst:.1f}",
            ]
        )
    header = ["Dewar / Valkey", "First answer, s", "Faster by", "Churn, operations a second"]
    print_table([*header, "Bystander's p99.9, ms", "Its worst, ms"], rows)


if __name__ == "__main__":
    main()
