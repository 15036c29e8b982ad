#!/usr/bin/env python3
"""GETs and SETs a second, under a load generator so light that the server is the limit.

The server has one core and one worker. Valkey and Redis have persistence off. Servers take turns,
and each figure is the median of the rounds. Pogocache is shown, but is left out of the ratio.
"""

import os
import signal
from contextlib import ExitStack

import memtier
from generator import GET, SET, Load
from harness import Server, argument_parser, found, print_table

PEERS = ("valkey", "redis", "pogocache")
MIXED = [f"9 {GET}", f"1 {SET}"]
LOADS = {
    "100 B, 10% SETs, pipeline 32": Load(MIXED, 2_000_000, 100),
    "100 B, all SETs, pipeline 32": Load([f"1 {SET}"], 2_000_000, 100),
    "100 B, 10% SETs, pipeline 1": Load(MIXED, 2_000_000, 100, pipeline=1),
    "4 KiB, 10% SETs, pipeline 32": Load(MIXED, 200_000, 4096),
    "4 KiB, all SETs, pipeline 32": Load([f"1 {SET}"], 200_000, 4096),
    "4 MiB, no SETs, pipeline 1": Load([f"1 {GET}"], 200, 4 << 20, 4, 1),
    "4 MiB, all SETs, pipeline 1": Load([f"1 {SET}"], 200, 4 << 20, 4, 1),
}


def main() -> None:
    parser = argument_parser(__doc__, *PEERS)
    parser.add_argument("--against", metavar="PATH", help="another build of Dewar")
    parser.add_argument("--only", default="", help="loads whose titles have this text")
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--seconds", type=float, default=2, help="of each round")
    args = parser.parse_args()
    programs = [("dewar", args.dewar)] + [("dewar", args.against)] * bool(args.against)
    programs += [(kind, getattr(args, kind)) for kind in found(args, *PEERS)]
    loads = {title: load for title, load in LOADS.items() if args.only in title}
    rows = []
    ratios = {}
    for size in dict.fromkeys(load.value_bytes for load in loads.values()):
        same_data = {title: load for title, load in loads.items() if load.value_bytes == size}
        with ExitStack() as stack:
            servers = [stack.enter_context(Server(*each, args.dir)) for each in programs]
            for server in servers:
                next(iter(same_data.values())).each_once(server)
            for title, load in same_data.items():
                rounds = [
                    [turn(load, one, args.seconds) for one in servers] for _ in range(args.rounds)
                ]
                ours, *theirs = map(memtier.median, zip(*rounds, strict=True))
                rivals = theirs[:-1] if programs[-1][0] == "pogocache" else theirs
                best = max(rivals or theirs, key=lambda result: result.per_second)
                rates = [f"{result.per_second:,.0f}" for result in (ours, *theirs)]
                ratios[title] = ours.per_second / best.per_second
                ratio = f"{ratios[title]:.2f}x"
                rows.append([title, *rates, ratio, f"{ours.p99:.2f} / {best.p99:.2f}"])
    print_table(["A second", *(kind for kind, _ in programs), "Against the best", "p99, ms"], rows)
    print()
    for title, length in {"The better of Valkey and Redis": 1.0, **ratios}.items():
        print(f"{title:<31}{'█' * round(20 * length)}")


def turn(load: Load, server: Server, seconds: float) -> memtier.Result:
    """The server is stopped afterwards, so that its background work costs no other anything."""
    os.kill(server.process.pid, signal.SIGCONT)
    result = load.run(server, seconds)
    os.kill(server.process.pid, signal.SIGSTOP)
    return result


if __name__ == "__main__":
    main()
