#!/usr/bin/env python3
"""A cache that is four times its memory: Zipf keys, one SET in ten, and steady eviction.

Each server runs in a cgroup that you have made and given a memory limit, as a container would be.
There are a fifth more keys than Dewar's pool holds. Kvrocks evicts nothing, and so has every key.
"""

import argparse
from pathlib import Path

from generator import GET, SET, Load
from harness import Server, argument_parser, found, print_table

MIB = 1 << 20


def memory_limit(cgroup: Path) -> int:
    version_2 = cgroup / "memory.max"
    return int((version_2 if version_2.exists() else cgroup / "memory.limit_in_bytes").read_text())


def server_for(name: str, args: argparse.Namespace, memory: int) -> Server:
    kind = name.split("-")[0]
    dram = 0 if name == "dewar-no-hot-tier" else int(memory * args.dram_share)
    flags = {
        "dewar": ["--pool-size", str(4 * memory), "--dram-size", str(dram)],
        "kvrocks": ["--workers", "16", "--rocksdb.block_cache_size", str(memory // 4 // MIB)]
        + ["--rocksdb.write_buffer_size", "32"],
        "memcached": ["-m", str(memory * 3 // 4 // MIB), "-o"]
        + [f"ext_path=extstore:{4 * memory // MIB}m,ext_item_size=128,ext_threads=16"],
    }
    return Server(kind, getattr(args, kind), args.dir, flags[kind], cgroup=args.cgroup)


def main() -> None:
    parser = argument_parser(__doc__, "kvrocks", "memcached")
    parser.set_defaults(dir="/var/tmp")
    parser.add_argument("--cgroup", type=Path, required=True, help="its folder")
    parser.add_argument("--servers", default="dewar,dewar-no-hot-tier,kvrocks,memcached")
    parser.add_argument("--sizes", default="200,4096", help="of values")
    parser.add_argument("--dram-share", type=float, default=0.5, help="of the memory")
    parser.add_argument(
        "--seconds", type=float, default=180, help="after a third as many to warm up"
    )
    args = parser.parse_args()
    memory = memory_limit(args.cgroup)
    present = ["dewar", *found(args, "kvrocks", "memcached")]
    rows = []
    for size in map(int, args.sizes.split(",")):
        keys = int(4 * memory / (size + 48) * 1.2)
        load = Load([f"9 {GET}", f"1 {SET}"], keys, size, 64, 1, ["--zipf"])
        for name in args.servers.split(","):
            if name.split("-")[0] not in present:
                continue
            with server_for(name, args, memory) as server:
                load.each_once(server)
                load.run(server, args.seconds / 3)
                with load.running(server, args.seconds) as run:
                    pass
            got = run.result
            hits = f"{1 - run.nulls / 0.9:.1%}"
            rows.append(
                [size, name, f"{got.per_second:,.0f}", f"{got.p50:.2f}", f"{got.p99:.2f}", hits]
            )
    print_table(
        ["Value bytes", "Server", "Operations a second", "p50, ms", "p99, ms", "Hits"], rows
    )


if __name__ == "__main__":
    main()
