#!/usr/bin/env python3
"""Values of 4 KiB on a disk, out of the page cache as after a reboot.

It measures what a server reads in its first idle seconds, and then random GETs from 64 connections,
while a bystander keeps reading one hot key. Dewar has one worker and Kvrocks 16, on one core.
"""

import os
import signal
import time
from pathlib import Path

from generator import GET, Load, bystander
from harness import Server, argument_parser, found, print_table


def reboot(server: Server) -> None:
    server.kill(signal.SIGTERM)
    for path in server.dir.rglob("*"):
        if path.is_file():
            with path.open("rb") as file:
                os.fsync(file.fileno())
                os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
    server.start()


def measure(server: Server, keys: int, seconds: float) -> list[str]:
    gets = Load([f"1 {GET}"], keys, 4096, connections=64, pipeline=1)
    with server:
        gets.each_once(server)
        reboot(server)
        time.sleep(8)
        io = Path(f"/proc/{server.process.pid}/io").read_text()
        idle = int(io.split("read_bytes:")[1].split()[0])
        with (
            bystander(GET).running(server, seconds) as hot,
            gets.running(server, seconds, True) as cold,
        ):
            pass
        if cold.nulls != 0:
            raise SystemExit(f"{server.kind} has lost keys")
        rates = [f"{cold.result.per_second:,.0f}", f"{cold.result.p50:.2f}"]
        return [server.kind, *rates, f"{hot.result.p50:.2f}", f"{idle / (1 << 20):.0f}"]


def main() -> None:
    parser = argument_parser(__doc__, "kvrocks")
    parser.set_defaults(dir="/var/tmp")
    parser.add_argument("--keys", type=int, default=900_000)
    parser.add_argument("--seconds", type=float, default=3, help="few, so that the keys stay cold")
    args = parser.parse_args()
    flags = ["--pool-size", str(args.keys * 4500 + (1 << 26)), "--pool-preload", "no"]
    servers = [Server("dewar", args.dewar, args.dir, flags)]
    if found(args, "kvrocks"):
        servers.append(Server("kvrocks", args.kvrocks, args.dir, ["--workers", "16"]))
    header = ["Server", "Cold GETs a second", "Their median, ms", "A hot key's median, ms"]
    rows = [measure(server, args.keys, args.seconds) for server in servers]
    print_table([*header, "MiB read by a start and 8 idle seconds"], rows)


if __name__ == "__main__":
    main()
