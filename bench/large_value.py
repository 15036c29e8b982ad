#!/usr/bin/env python3
"""The longest wait of a bystander, while another client writes or reads one very large value.

The cache is full, so the write has to evict. Each figure is the median of the rounds.
"""

import statistics
import time

from generator import Load, bystander
from harness import Client, Server, argument_parser, encode, found, print_table

CACHE_BYTES = 2 << 30
FILLER_BYTES = 4096
SECONDS = 5  # of watching, which must outlast the request


def worst_wait(server: Server, client: Client, request: bytes) -> tuple[float, float]:
    """Returns the bystander's worst wait and the request's own time, in milliseconds."""
    with bystander("GET absent").running(server, SECONDS) as watcher:
        time.sleep(0.1)
        began = time.perf_counter()
        client.exchange([request])
        took = time.perf_counter() - began
    if took > SECONDS - 0.1:
        raise SystemExit(f"{server.kind} took longer than the bystander watched")
    return watcher.result.worst, took * 1000


def main() -> None:
    parser = argument_parser(__doc__, "valkey")
    parser.add_argument("--bytes", type=int, default=500_000_000)
    parser.add_argument("--rounds", type=int, default=3)
    args = parser.parse_args()
    requests = {"SET": encode(["SET", "large", bytes(args.bytes)]), "GET": encode(["GET", "large"])}
    flags = ["--maxmemory", str(CACHE_BYTES), "--maxmemory-policy", "allkeys-lru"]
    rows = []
    for kind in found(args, "dewar", "valkey"):
        rounds: dict[str, list[tuple[float, float]]] = {name: [] for name in requests}
        with Server(kind, getattr(args, kind), args.dir, flags) as server:
            client = server.client()
            for _ in range(args.rounds):
                Load([], CACHE_BYTES // FILLER_BYTES, FILLER_BYTES).each_once(server)
                for name, request in requests.items():
                    rounds[name].append(worst_wait(server, client, request))
                client("DEL", "large")
        for name, figures in rounds.items():
            medians = map(statistics.median, zip(*figures, strict=True))
            rows.append([kind, name, *(f"{millis:,.0f}" for millis in medians)])
    print_table(["Server", "Request", "The bystander's worst, ms", "The request, ms"], rows)


if __name__ == "__main__":
    main()
