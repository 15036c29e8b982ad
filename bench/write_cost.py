#!/usr/bin/env python3
"""Server CPU time for one write to a key of a million elements, against one to a key of a hundred.

Each write adds an element, in pipelines. Small keys are written one after another, each from 100
elements to 150, so that the one in use is as warm in the processor's cache as can be.
"""

from collections.abc import Callable

from harness import Server, Word, argument_parser, encode, print_table

SMALL, LARGE, GROWTH = 100, 1_000_000, 50


def scattered(n: int) -> int:
    return n * 2_654_435_761 % 2**32


COMMANDS: dict[str, Callable[[int], list[Word]]] = {
    "HSET": lambda n: [f"field{n}", f"value{n}"],
    "RPUSH": lambda n: [f"element{n}"],
    "ZADD": lambda n: [scattered(n), f"member{n}"],
    "APPEND": lambda n: [f"{n:010}"],
}


def nanoseconds(server: Server, command: str, keys: int, elements: int, writes: int) -> float:
    client = server.client()
    client("FLUSHALL")
    element = COMMANDS[command]
    for key in range(keys):
        for first in range(0, elements, SMALL):
            words = [word for n in range(first, first + SMALL) for word in element(n)]
            client(command, key, *(["".join(map(str, words))] if command == "APPEND" else words))
    each = writes // keys
    requests = [encode([command, n // each, *element(elements + n % each)]) for n in range(writes)]
    before = server.cpu_seconds()
    for first in range(0, writes, 1000):
        client.exchange(requests[first : first + 1000])
    return (server.cpu_seconds() - before) / writes * 1e9


def main() -> None:
    parser = argument_parser(__doc__)
    parser.add_argument("--writes", type=int, default=500_000)
    args = parser.parse_args()
    rows = []
    with Server("dewar", args.dewar, args.dir, ["--dram-size", "1gb"]) as server:
        for command in COMMANDS:
            small = nanoseconds(server, command, args.writes // GROWTH, SMALL, args.writes)
            large = nanoseconds(server, command, 1, LARGE, args.writes)
            rows.append([command, f"{small:.0f}", f"{large:.0f}", f"{large / small:.2f}x"])
    print_table(["Command", "100 elements, ns", "1,000,000 elements, ns", "Ratio"], rows)


if __name__ == "__main__":
    main()
