#!/usr/bin/env python3
"""The pause of an upgrade in place, beside that of a clean restart and of one after kill -9.

The pause is the longest wait of a client that sends GET without a break. For a restart it is from
the signal to the first answered GET. Other connections stay open and idle.
"""

import signal
import statistics
import time

from harness import Server, argument_parser, fill, print_table


def upgrade(server: Server, idle: int) -> float:
    others = [server.client() for _ in range(idle)]
    client = server.client()
    done = client.info()["upgrades_done"]
    server.process.send_signal(signal.SIGUSR2)
    longest = 0.0
    while True:
        began = time.perf_counter()
        _, info = client.pipeline([["GET", "memtier-1"], ["INFO", "server"]])
        longest = max(longest, time.perf_counter() - began)
        if b"upgrades_refused:0" not in info:
            raise SystemExit((server.dir / "log").read_text())
        if f"upgrades_done:{done}\r".encode() not in info:
            break
    if any(other("PING") != "PONG" for other in others):
        raise SystemExit("a connection was lost")
    return longest


def restart(server: Server, how: signal.Signals) -> float:
    began = time.perf_counter()
    server.kill(how)
    server.start()
    return time.perf_counter() - began


def main() -> None:
    parser = argument_parser(__doc__)
    parser.add_argument("--keys", type=int, default=10_000_000)
    parser.add_argument("--size", type=int, default=100)
    parser.add_argument("--connections", type=int, default=500)
    parser.add_argument("--rounds", type=int, default=5)
    args = parser.parse_args()
    pool = max(args.keys * (args.size + 60) * 11 // 10, args.keys * 16 * 9, 1 << 26)
    with Server("dewar", args.dewar, args.dir, ["--pool-size", str(pool)]) as server:
        fill(server.client(), args.keys, args.size)
        rounds = [
            (
                upgrade(server, args.connections),
                restart(server, signal.SIGTERM),
                restart(server, signal.SIGKILL),
            )
            for _ in range(args.rounds)
        ]
        if server.client()("DBSIZE") != args.keys:
            raise SystemExit("some keys were lost")
    ours, clean, killed = map(statistics.median, zip(*rounds, strict=True))
    print_table(
        ["Keys", "Upgrade s", "Clean restart s", "After kill -9 s", "Ratio to the faster"],
        [
            [
                f"{args.keys:,}",
                *(f"{seconds:.3f}" for seconds in (ours, clean, killed)),
                f"{ours / min(clean, killed):.2f}x",
            ]
        ],
    )


if __name__ == "__main__":
    main()
