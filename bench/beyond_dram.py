#!/usr/bin/env python3
"""Collections that take four times dram-size: operations per CPU-second, and anonymous memory.

Valkey has all of the data in DRAM, and persistence off. The servers take turns, and each figure is
the median of the rounds.
"""

import memtier
from harness import Server, argument_parser, found, print_table
from workloads import VALUE, Collections, Workload

MIB = 1 << 20
WORKLOADS = {
    "small-hash": Workload(
        "HSET, HGET, HGETALL: 1,000,000 hashes of 5 fields",
        Collections("HSET", 1_000_000, 5, lambda n: [n, VALUE]),
        ("HSET __key__ 3 __data__", "HGET __key__ 2", "HGETALL __key__"),
    ),
    "hash": Workload(
        "HSET, HGET: 2,000 hashes of 2,000 fields",
        Collections("HSET", 2000, 2000, lambda n: [n, VALUE]),
        ("HSET __key__ __key__ __data__", "HGET __key__ __key__"),
    ),
    "set": Workload(
        "SADD, SREM, SISMEMBER: 2,000 sets of 2,000 members",
        Collections("SADD", 2000, 2000, lambda n: [n]),
        ("SADD __key__ __key__", "SREM __key__ __key__", "SISMEMBER __key__ __key__"),
    ),
    "list": Workload(
        "RPUSH, LPOP: 2,000 lists of 2,000 elements",
        Collections("RPUSH", 2000, 2000, lambda _: [VALUE]),
        ("RPUSH __key__ __data__", "LPOP __key__"),
    ),
    "zset": Workload(
        "ZADD, ZRANK, ZRANGE of 10: 2,000 sets of 2,000 members",
        Collections("ZADD", 2000, 2000, lambda n: [n, n]),
        ("ZADD __key__ __key__ __key__", "ZRANK __key__ __key__", "ZRANGE __key__ 0 9"),
    ),
}


def main() -> None:
    parser = argument_parser(__doc__, "valkey", "memtier")
    parser.add_argument("--workloads", default=",".join(WORKLOADS))
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--seconds", type=int, default=2)
    args = parser.parse_args()
    if len(found(args, "valkey", "memtier")) < 2:
        raise SystemExit(1)
    rows = []
    for workload in (WORKLOADS[name] for name in args.workloads.split(",")):
        with (
            Server("dewar", args.dewar, args.dir, ["--pool-size", "2gb"]) as dewar,
            Server("valkey", args.valkey, args.dir) as valkey,
        ):
            for server in dewar, valkey:
                workload.data.load(args.memtier, server)
            dram = int(dewar.client().info()["pool_used"]) // 4
            dewar.client()("CONFIG", "SET", "dram-size", dram)
            flags = ["-c50", f"--test-time={args.seconds}", *workload.flags(skewed=False)]
            rounds = [
                [memtier.run(args.memtier, one, *flags, all_hits=False) for one in (dewar, valkey)]
                for _ in range(args.rounds)
            ]
            ours, theirs = (
                memtier.median(each).per_cpu_second for each in zip(*rounds, strict=True)
            )
            allowed = dram + int(dewar.client().info()["index_bytes"])
            rows.append(
                [
                    workload.title,
                    f"{ours / 1000:.0f}k / {theirs / 1000:.0f}k",
                    f"{ours / theirs:.2f}x",
                    f"{dewar.anonymous_bytes() / MIB:.0f} / {valkey.anonymous_bytes() / MIB:.0f}",
                    f"{allowed / MIB:.0f}",
                ]
            )
    header = ["Dewar / Valkey", "Per CPU-second", "Ratio", "Anonymous MiB"]
    print_table([*header, "dram-size and the index, MiB"], rows)


if __name__ == "__main__":
    main()
