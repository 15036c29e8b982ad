#!/usr/bin/env python3
"""How a full cache uses its room, its DRAM, and its time when many keys expire at once."""

import argparse
import random
import time

from harness import Server, argument_parser, fill, found, print_table

MIB = 1 << 20


def changing_sizes(args: argparse.Namespace) -> None:
    pool = 256 * MIB
    rows: list[list[object]] = []
    with Server("dewar", args.dewar, args.dir, ["--pool-size", str(pool)]) as server:
        client = server.client()
        for size in (1000, 4096, 300_000, 1500):
            fill(client, 3 * pool // size, size, f"{size}:")
            rows.append([size, f"{100 * len(client('KEYS', f'{size}:*')) * size / pool:.1f}%"])
        value = random.Random(1).randbytes(100_000_000)
        client("SET", "large", value)
        rows.append([len(value), "stored" if client("GET", "large") == value else "LOST"])
    print_table(["Value bytes, three pools' worth", "Their share of a 256 MiB pool"], rows)


def hot_tier_under_churn(args: argparse.Namespace) -> None:
    budget = 64 * MIB
    chance = random.Random(2)
    rows = []
    with Server("dewar", args.dewar, args.dir, ["--dram-size", str(budget)]) as server:
        client = server.client()
        fill(client, 400_000, 500)
        baseline = server.anonymous_bytes()
        for phase in ("strings", "small hashes", "larger hashes", "strings"):
            most = 0
            for _ in range(60):
                if phase == "strings":
                    keys = [f"memtier-{chance.randrange(400_000) + 1}" for _ in range(4000)]
                    client.pipeline(("STRLEN", key) for key in keys * 2)
                else:
                    size, count = (40, 20_000) if phase == "small hashes" else (700, 5000)
                    fields = [word for n in range(10) for word in (n, b"x" * size)]
                    names = (f"{size}:{chance.randrange(count * 8)}" for _ in range(count // 10))
                    client.pipeline(("HSET", name, *fields) for name in names)
                index = int(client.info()["index_bytes"])
                most = max(most, server.anonymous_bytes() - baseline - (index - 400_000 * 11))
            used = int(client.info()["dram_used"])
            rows.append([phase, f"{100 * used / budget:.0f}%", f"{100 * most / budget:.0f}%"])
    print_table(["Churn, dram-size 64 MiB", "dram_used", "Most resident growth"], rows)


def mass_expiry(args: argparse.Namespace) -> None:
    rows = []
    for kind in ["dewar", *found(args, "valkey")]:
        flags = ["--pool-size", "2gb"] if kind == "dewar" else []
        with Server(kind, getattr(args, kind), args.dir, flags) as server:
            client = server.client()
            deadline = int(time.time()) + 5 + args.expiring // 300_000
            fill(client, args.expiring, 100, "key", "EXAT", deadline)
            if time.time() > deadline:
                raise SystemExit("the keys expired before they were all written")
            time.sleep(deadline - time.time())
            waits: list[float] = []
            while len(waits) % 1000 != 0 or client("DBSIZE") > 0:
                began = time.perf_counter()
                client("GET", "other")
                waits.append(time.perf_counter() - began)
            waits.sort()
            worst = [f"{1000 * waits[at]:.2f}" for at in (len(waits) * 999 // 1000, -1)]
            rows.append([kind, f"{time.time() - deadline:.1f}", *worst])
    header = [f"{args.expiring:,} keys expire at once", "Seconds to reclaim"]
    print_table([*header, "GET p99.9 ms", "GET worst ms"], rows)


PARTS = {"sizes": changing_sizes, "dram": hot_tier_under_churn, "expiry": mass_expiry}


def main() -> None:
    parser = argument_parser(__doc__, "valkey")
    parser.add_argument("--only", choices=PARTS)
    parser.add_argument("--expiring", type=int, default=10_000_000)
    args = parser.parse_args()
    for name, part in PARTS.items():
        if args.only in (None, name):
            part(args)


if __name__ == "__main__":
    main()
