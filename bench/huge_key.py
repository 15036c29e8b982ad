#!/usr/bin/env python3
"""One key of ten million elements: how soon it answers after kill -9, and whom it holds up.

Valkey loads a snapshot that it was given time to write. Straight after the restart, the key is read
and churned at random, and then renamed and deleted. Meanwhile a bystander sends a GET of another
key every half millisecond, from the core that the load is on.
"""

import time
from collections.abc import Callable
from typing import NamedTuple

from generator import Load, bystander
from harness import Server, Word, argument_parser, encode, found, print_table

ELEMENTS_PER_COMMAND = 1000
CHURN_SECONDS = 5


class Shape(NamedTuple):
    adder: str
    element: Callable[[int], list[Word]]
    first_read: str
    churn: tuple[str, ...]


SHAPES = {
    "zset": Shape(
        "ZADD",
        lambda n: [n * 7919 % 10**7, f"{n:012}"],
        "ZRANK big 000000005000",
        ("ZADD big __key__ __key__", "ZINCRBY big 100000 __key__", "ZRANK big __key__"),
    ),
    "hash": Shape(
        "HSET",
        lambda n: [f"{n:012}", f"value:{n:010}"],
        "HGET big 000000005000",
        ("HSET big __key__ __data__", "HGET big __key__"),
    ),
    "set": Shape(
        "SADD",
        lambda n: [f"m{n:012}"],
        "SISMEMBER big m000000005000",
        ("SADD big m__key__", "SREM big m__key__", "SISMEMBER big m__key__"),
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


def measure(server: Server, shape: Shape, requests: list[bytes], load: Load) -> Figures:
    with server:
        client = server.client()
        client("SET", "small", "x")
        for request in requests:
            client.exchange([request])
        seconds = restart(server, shape.first_read)
        with bystander("GET small").running(server, CHURN_SECONDS + 2) as watched:
            with load.running(server, CHURN_SECONDS, yields=True) as churn:
                pass
            # Both servers free it in the background, during the bystander's last seconds.
            server.client().pipeline([["RENAME", "big", "old"], ["DEL", "old"]])
        return Figures(seconds, churn.result.per_second, watched.result.p999, watched.result.worst)


def main() -> None:
    parser = argument_parser(__doc__, "valkey")
    parser.add_argument("--elements", type=int, default=10_000_000)
    parser.add_argument("--types", default=",".join(SHAPES))
    args = parser.parse_args()
    if not found(args, "valkey"):
        raise SystemExit(1)
    pool = ["--pool-size", str(max(args.elements * 100, 1 << 26))]
    rows = []
    for name in args.types.split(","):
        shape = SHAPES[name]
        load = Load([f"1 {command}" for command in shape.churn], args.elements, 16, 4, 16)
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
