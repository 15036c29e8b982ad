#!/usr/bin/env python3
"""Replays a trace against real servers, look-aside, beside an exact LRU of as many items.

A trace is xz-compressed big-endian int32, one key a request.
"""

import lzma
import struct
from collections import OrderedDict
from collections.abc import Sequence
from pathlib import Path

from harness import Client, Server, argument_parser, encode, fill, found, print_table

VALUE = b"x" * 2000


def lru_misses(trace: Sequence[int], items: int) -> int:
    held: OrderedDict[int, None] = OrderedDict()
    misses = 0
    for key in trace:
        if key in held:
            held.move_to_end(key)
            continue
        misses += 1
        held[key] = None
        if len(held) > items:
            held.popitem(last=False)
    return misses


def replay(server: Server, trace: Sequence[int], items: int) -> tuple[int, int]:
    """Returns the misses, and the most items that the server held."""
    with server:
        client = server.client()
        limit_to(client, items)
        misses = most = 0
        owed: list[bytes] = []  # the SET after a miss travels with the next GET
        for number, key in enumerate(trace):
            name = f"k{key & 0xFFFFFFFF:010}"
            missed = client.exchange([*owed, encode(["GET", name])])[-1] is None
            owed = [encode(["SET", name, VALUE])] if missed else []
            misses += missed
            if number % 1000 == 0:
                most = max(most, client("DBSIZE"))
        return misses, most


def limit_to(client: Client, items: int) -> None:
    """Sets maxmemory to what that many items take."""
    fill(client, items, len(VALUE), "calibr")
    info = client.info()
    used = int(info["pool_used"]) * 103 // 100 if "pool_used" in info else info["used_memory"]
    client("FLUSHALL", "SYNC")
    client("CONFIG", "SET", "maxmemory", used)


def main() -> None:
    parser = argument_parser(__doc__, "valkey")
    parser.add_argument("trace", type=Path)
    parser.add_argument("items", type=int, nargs="+", help="how many the cache holds")
    parser.add_argument("--requests", type=int, default=1_000_000, help="at most")
    args = parser.parse_args()
    data = lzma.decompress(args.trace.read_bytes())[: 4 * args.requests]
    trace = struct.unpack(f">{len(data) // 4}i", data)
    servers = {"Dewar": Server("dewar", args.dewar, args.dir, ["--pool-size", "256mb"])}
    for policy in ("allkeys-lru", "allkeys-lfu") if found(args, "valkey") else ():
        flags = ["--maxmemory-policy", policy]
        servers[f"Valkey {policy}"] = Server("valkey", args.valkey, args.dir, flags)
    rows = []
    for items in args.items:
        for name, server in servers.items():
            misses, held = replay(server, trace, items)
            lru = lru_misses(trace, held)
            shares = [f"{100 * count / len(trace):.1f}%" for count in (misses, lru)]
            rows.append([name, f"{held:,}", *shares, f"{misses / lru:.3f}"])
    print_table([args.trace.name, "Items held", "Misses", "LRU misses", "Ratio"], rows)


if __name__ == "__main__":
    main()
