#!/usr/bin/env python3
"""Streams beside Valkey with its append-only file: entries a second, and a restart after kill -9.

The requests are encoded beforehand and the replies are only counted, so the server is the limit.
"""

import statistics
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack
from itertools import islice

from harness import Client, Server, Word, argument_parser, encode, found, print_table

PIPELINE = 32
FIELDS: list[Word] = ["kind", "order", "body", "x" * 100]
LINES_OF_AN_ENTRY = 4 + 2 * len(FIELDS)

# A request, and the lines of its reply.
Step = tuple[bytes, int]
Workload = Callable[[Client, int], Iterable[Step]]


def entry_id(number: int) -> str:
    """As from a clock, at 100,000 entries a second."""
    return f"{1_800_000_000_000 + number // 100}-{number % 100}"


def batches(steps: Iterable[Step], size: int = PIPELINE) -> Iterator[Step]:
    rest = iter(steps)
    while batch := list(islice(rest, size)):
        yield b"".join(request for request, _ in batch), sum(lines for _, lines in batch)


def send_all(client: Client, work: Iterable[Step]) -> None:
    """Sends each batch while the server works on the one before."""
    owed = 0
    for request, lines in [*work, (b"", 0)]:
        client.socket.sendall(request)
        while owed > 0:
            received = client.socket.recv(1 << 20)
            if not received or b"-ERR" in received or b"-OOM" in received:
                raise SystemExit(f"the server answered {received[:200]!r}")
            owed -= received.count(b"\n")
        owed += lines


def fill(client: Client, entries: int) -> None:
    client("XGROUP", "CREATE", "s", "g", 0, "MKSTREAM")
    script = """for i = tonumber(ARGV[1]), tonumber(ARGV[2]) do
        local id = string.format('%d-%d', 1800000000000 + math.floor(i / 100), i % 100)
        redis.call('XADD', KEYS[1], id, unpack(ARGV, 3)) end"""
    for first in range(0, entries, 10_000):
        client("EVAL", script, 1, "s", first, min(first + 10_000, entries) - 1, *FIELDS)


def adding(*options: Word, streams: int = 1) -> Workload:
    def steps(_client: Client, entries: int) -> Iterable[Step]:
        requests = [encode(["XADD", f"s{n}", *options, "*", *FIELDS]) for n in range(streams)]
        return ((requests[i * 7919 % streams], 2) for i in range(entries))

    return steps


def consuming(count: int) -> Workload:
    def steps(client: Client, entries: int) -> Iterable[Step]:
        fill(client, entries)
        for first in range(0, entries, count):
            read: list[Word] = ["XREADGROUP", "GROUP", "g", f"worker-{first // count % 8}"]
            yield (
                encode([*read, "COUNT", count, "STREAMS", "s", ">"]),
                5 + count * LINES_OF_AN_ENTRY,
            )
            yield encode(["XACK", "s", "g", *map(entry_id, range(first, first + count))]), 1

    return steps


WORKLOADS = {
    "XADD": adding(),
    "XADD to 1,000 streams": adding(streams=1000),
    "XADD MAXLEN ~ 10000": adding("MAXLEN", "~", 10_000),
    "XADD MAXLEN 10000": adding("MAXLEN", 10_000),
    "XREADGROUP of 1, XACK": consuming(1),
    "XREADGROUP of 10, XACK": consuming(10),
}


def throughput(server: Server, workload: Workload, entries: int) -> tuple[float, float]:
    """Entries for each second, and for each second of the server's CPU time."""
    client = server.client()
    client("FLUSHALL", "SYNC")
    work = list(batches(workload(client, entries)))
    began, spent = time.perf_counter(), server.cpu_seconds()
    send_all(client, work)
    return entries / (time.perf_counter() - began), entries / (server.cpu_seconds() - spent)


def compare(servers: Sequence[Server], name: str, entries: int, rounds: int) -> list[str]:
    runs = [[throughput(each, WORKLOADS[name], entries) for each in servers] for _ in range(rounds)]
    row = [name]
    for measure in (0, 1):
        rates = [statistics.median(run[at][measure] for run in runs) for at in range(len(servers))]
        row += [f"{rate / 1000:,.0f}k" for rate in rates]
        row += [f"{rates[0] / rate:.2f}x" for rate in rates[1:]]
    return row


def restart(server: Server, entries: int) -> list[str]:
    """A tenth of the entries are pending."""
    client = server.client()
    fill(client, entries)
    read = encode(["XREADGROUP", "GROUP", "g", "worker", "COUNT", 100, "STREAMS", "s", ">"])
    send_all(client, batches([(read, 5 + 100 * LINES_OF_AN_ENTRY)] * (entries // 1000), 1))
    stored = client("MEMORY", "USAGE", "s", "SAMPLES", 0)
    server.kill()
    seconds = server.start()
    client = server.client()
    began = time.perf_counter()
    answers = [
        client("XLEN", "s"),
        client("XPENDING", "s", "g")[0],
        len(client("XRANGE", "s", entry_id(entries // 2), "+", "COUNT", 1)),
        client("XACK", "s", "g", entry_id(entries // 20)),
    ]
    took = time.perf_counter() - began
    if answers != [entries, entries // 10, 1, 1]:
        raise SystemExit(f"{server.kind} came back with {answers}")
    return [server.kind, f"{seconds:.3f}", f"{took * 1000:.1f}", f"{stored / entries:.0f}"]


def main() -> None:
    parser = argument_parser(__doc__, "valkey")
    parser.add_argument("--entries", type=int, default=500_000, help="in a round")
    parser.add_argument("--rounds", type=int, default=5, help="0 leaves out the throughput")
    parser.add_argument("--only", default="", help="the workloads whose names start so")
    parser.add_argument("--large", type=int, default=10_000_000, help="0 leaves out the restart")
    args = parser.parse_args()
    pool = max(args.entries, args.large) * 180 + (256 << 20)
    servers = [Server("dewar", args.dewar, args.dir, ["--pool-size", str(pool)])]
    if found(args, "valkey"):
        # A rewrite of the file is left out, which is in Valkey's favour.
        flags = ["--appendonly", "yes", "--auto-aof-rewrite-percentage", "0"]
        servers.append(Server("valkey", args.valkey, args.dir, flags))
    if args.rounds:
        with ExitStack() as stack:
            running = [stack.enter_context(server) for server in servers]
            names = [name for name in WORKLOADS if name.startswith(args.only)]
            rows = [compare(running, name, args.entries, args.rounds) for name in names]
        peer = ["Valkey", "Ratio"] if servers[1:] else []
        print_table(["Entries", "Dewar, a second", *peer, "Dewar, a CPU-second", *peer], rows)
    if args.large:
        rows = []
        for server in servers:
            with server:
                rows.append(restart(server, args.large))
        print_table(["Server", "Start, s", "First four commands, ms", "Bytes an entry"], rows)


if __name__ == "__main__":
    main()
