#!/usr/bin/env python3
"""Mixed types, sizes, deadlines and kills on a full pool. Every value read is checked.

It fails on a wrong value, a refused write, growing memory or a damaged pool.
"""

import random
import signal
import subprocess
import time
from collections.abc import Iterator
from pathlib import Path

from harness import Client, Server, Word, argument_parser, encode, print_table

KEYS = 150_000
LARGE_MEMBERS = 30_000


def value_for(key: str, size: int) -> bytes:
    unit = f"{key}/{size};".encode()
    return (unit * (size // len(unit) + 1))[:size]


def writes(chance: random.Random, scale: int) -> Iterator[list[Word]]:
    for _ in range(300):
        kind = chance.choice("sssssahlez")
        key = f"{kind}{int(KEYS * chance.random() ** 4)}"
        size = chance.randrange(2_000_000 if chance.random() < 0.0002 else scale)
        value = value_for(key, size if kind == "s" else size % 300)
        member = chance.randrange(500)
        adders: dict[str, list[Word]] = {
            "s": ["SET", key, value],
            "a": ["APPEND", key, value],
            "h": ["HSET", key, member, value],
            "l": ["RPUSH", key, value],
            "e": ["SADD", key, member],
            "z": ["ZADD", key, chance.randrange(10**6), member],
        }
        yield adders[kind]
        extra = chance.random()
        if extra < 0.1:
            yield ["PEXPIRE", key, chance.randrange(1, 20_000)]
        elif extra < 0.13:
            yield ["DEL", key]
        elif extra < 0.15:
            yield ["MULTI"]
            yield ["COPY", key, key, "DB", 1, "REPLACE"]
            yield ["DEL", key]
            yield ["EXEC"]


def large_writes(chance: random.Random) -> Iterator[list[Word]]:
    """A hash, a queue and a sorted set of a few MiB each, which also shrink and change names."""
    for _ in range(100):
        member = chance.randrange(LARGE_MEMBERS)
        yield ["HSET", "hash", member, value_for(str(member), chance.randrange(200))]
        yield ["HDEL", "hash", chance.randrange(4 * LARGE_MEMBERS)]
        yield ["RPUSH", "queue", value_for("queue", 9000 if member < 30 else member % 200)]
        yield ["ZADD", "board", chance.randrange(10**6), member]
    yield ["LTRIM", "queue", -LARGE_MEMBERS, -1]
    if chance.random() < 0.005:
        yield ["ZREMRANGEBYRANK", "board", 100, chance.randrange(LARGE_MEMBERS)]
        yield ["RENAME", "queue", "old queue"]


def check_large_reads(client: Client, chance: random.Random) -> None:
    members = [str(chance.randrange(LARGE_MEMBERS)) for _ in range(20)]
    values = zip(members, client("HMGET", "hash", *members), strict=True)
    first = chance.randrange(LARGE_MEMBERS)
    elements = [("queue", value) for value in client("LRANGE", "queue", first, first + 20)]
    for name, value in [*values, *elements]:
        if value is not None and value != value_for(name, len(value)):
            raise SystemExit(f"wrong value for {name}: {value[:60]!r}")
    for rank, member in enumerate(client("ZRANGE", "board", first, first + 2), first):
        if client("ZRANK", "board", member) not in (rank, None):
            raise SystemExit(f"wrong rank for {member!r}")


def check_reads(client: Client, chance: random.Random) -> int:
    numbers = [int(KEYS * chance.random() ** 4) for _ in range(100)]
    reads: dict[str, list[Word]] = {"s": ["GET"], "h": ["HVALS"], "l": ["LRANGE", 0, 20]}
    asked = [(f"{kind}{n}", words) for n in numbers for kind, words in reads.items()]
    replies = client.pipeline([words[0], key, *words[1:]] for key, words in asked)
    for (key, _), reply in zip(asked, replies, strict=True):
        for value in reply if isinstance(reply, list) else [reply]:
            if value is not None and value != value_for(key, len(value)):
                raise SystemExit(f"wrong value in {key}: {value[:60]!r}")
    return len(asked)


def main() -> None:
    parser = argument_parser(__doc__)
    parser.add_argument("--minutes", type=float, default=20)
    parser.add_argument("--pause", type=float, default=0, help="seconds between batches")
    parser.add_argument("--seed", type=int, default=1)
    args = parser.parse_args()
    chance = random.Random(args.seed)
    flags = ["--pool-size", "64mb", "--dram-size", "8mb", "--threads", "2"]
    # The first half is one process, so that a leak has time to show. The second is all kills.
    period = args.minutes * 60 / 10
    rows = []
    memory = []
    with Server("dewar", args.dewar, args.dir, flags, pinned=False) as server:
        for tenth in range(10):
            end = time.monotonic() + period
            commands = kills = most = 0
            clients = [server.client(), server.client()]
            while time.monotonic() < end:
                batch = list(writes(chance, (200, 20_000, 2000)[int(time.monotonic() / 15) % 3]))
                batch += large_writes(chance)
                check_large_reads(clients[1], chance)
                commands += len(clients[0].pipeline(batch)) + check_reads(clients[1], chance)
                most = max(most, server.anonymous_bytes())
                if tenth >= 5 and chance.random() < 0.01:
                    clients[0].socket.sendall(b"".join(map(encode, writes(chance, 2000))))
                    server.kill()
                    server.start()
                    clients = [server.client(), server.client()]
                    kills += 1
                time.sleep(args.pause)
            info = clients[0].info()
            if info["pool_corrupt_records"] != "0":
                raise SystemExit("the server found damaged records")
            memory.append(most)
            full = f"{100 * int(info['pool_used']) / int(info['pool_size']):.0f}%"
            rows.append([tenth + 1, f"{commands:,}", kills, full, f"{most / (1 << 20):.1f}"])
        server.kill(signal.SIGTERM)
        print_table(["Tenth", "Commands", "Kills", "Pool used", "Most anonymous MiB"], rows)
        tool = Path(args.dewar).with_name("dewar")
        subprocess.run([tool, "pool", "check", server.dir / "dewar.pool"], check=True)
    if max(memory[2:]) > 1.25 * max(memory[:2]):
        raise SystemExit("memory grew by more than a quarter after the first fifth")


if __name__ == "__main__":
    main()
