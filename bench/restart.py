#!/usr/bin/env python3
"""Seconds from exec to the first answered GET after kill -9, and anonymous memory for each key.

Valkey loads a snapshot that it was given time to write. Dewar runs with dram-size 0.
"""

import statistics

from harness import Server, argument_parser, fill, found, print_table


def measure(server: Server, keys: int, size: int, rounds: int) -> tuple[float, float]:
    with server:
        fill(server.client(), keys, size)
        memory = server.anonymous_bytes()
        if server.kind != "dewar":
            server.client()("SAVE")
        seconds = []
        for _ in range(rounds):
            server.kill()
            seconds.append(server.start())
            if server.client()("DBSIZE") != keys:
                raise SystemExit(f"{server.kind} came back without some keys")
        return statistics.median(seconds), max(memory, server.anonymous_bytes()) / keys


def main() -> None:
    parser = argument_parser(__doc__, "valkey")
    parser.add_argument("--cases", default="1000000x100,1000000x4096,10000000x100")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--pool-sync", default="no", choices=["no", "always"])
    args = parser.parse_args()
    peers = found(args, "valkey")
    rows = []
    for case in args.cases.split(","):
        keys, size = (int(number) for number in case.split("x"))
        pool = max(keys * (size + 60) * 11 // 10, keys * 16 * 9, 1 << 26)
        flags = ["--pool-size", str(pool), "--dram-size", "0", "--pool-sync", args.pool_sync]
        ours = measure(Server("dewar", args.dewar, args.dir, flags), keys, size, args.rounds)
        row = [f"{keys:,}", size, f"{ours[0]:.3f}", f"{ours[1]:.1f}"]
        if peers:
            theirs = measure(Server("valkey", args.valkey, args.dir), keys, size, args.rounds)
            row += [f"{theirs[0]:.2f}", f"{theirs[1]:.0f}", f"{theirs[0] / ours[0]:.0f}x"]
        rows.append(row)
    header = ["Keys", "Value bytes", "Dewar s", "Dewar B/key"]
    print_table(header + (["Valkey s", "Valkey B/key", "Faster by"] if peers else []), rows)


if __name__ == "__main__":
    main()
