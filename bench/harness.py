"""What the benchmarks share: finding and running servers on loopback, and a small client."""

import argparse
import ctypes
import os
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

ROOT = Path(__file__).resolve().parent.parent
HOST = "127.0.0.1"
PROGRAMS = {
    "dewar": "dewar-server",
    "valkey": "valkey-server",
    "redis": "redis-server",
    "kvrocks": "kvrocks",
    "memcached": "memcached",
    "pogocache": "pogocache",
    "memtier": "memtier_benchmark",
    "benchmark": "valkey-benchmark",
}

Word = bytes | str | int


def argument_parser(description: str | None, *programs: str) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--dewar", default=str(ROOT / "build" / "dewar-server"), metavar="PATH")
    for name in programs:
        parser.add_argument(f"--{name}", default=shutil.which(PROGRAMS[name]), metavar="PATH")
    parser.add_argument("--dir", default="/dev/shm", help="where servers keep their files")
    return parser


def found(args: argparse.Namespace, *names: str) -> list[str]:
    """The programs that are there. It says which are not."""
    present = [name for name in names if shutil.which(getattr(args, name) or "")]
    for name in names:
        if name not in present:
            print(f"missing: {PROGRAMS[name]} (put it on PATH, or use --{name})", file=sys.stderr)
    return present


def version(program: str) -> str:
    done = subprocess.run([program, "--version"], capture_output=True, text=True, check=False)
    return done.stdout.split(" sha=")[0].splitlines()[0]


def cpus() -> tuple[int, int]:
    """One for the server and one for the load."""
    allowed = sorted(os.sched_getaffinity(0))
    return allowed[0], allowed[-1]


def print_table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    print()
    for row in [header, ["---"] * len(header), *rows]:
        print("| " + " | ".join(str(cell) for cell in row) + " |", flush=True)


class ReplyError(Exception):
    pass


def encode(words: Sequence[Word]) -> bytes:
    parts = [w if isinstance(w, bytes) else str(w).encode() for w in words]
    return b"*%d\r\n" % len(parts) + b"".join(b"$%d\r\n%s\r\n" % (len(p), p) for p in parts)


class Client:
    def __init__(self, port: int) -> None:
        self.socket = socket.create_connection((HOST, port), timeout=300)
        self.socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self.input = self.socket.makefile("rb")

    def read(self) -> Any:
        line = self.input.readline()
        kind, rest = line[:1], line[1:-2]
        if kind == b"$":
            return None if rest == b"-1" else self.input.read(int(rest) + 2)[:-2]
        if kind == b"*":
            return None if rest == b"-1" else [self.read() for _ in range(int(rest))]
        if kind == b":":
            return int(rest)
        if kind == b"+":
            return rest.decode()
        if kind == b"-":
            raise ReplyError(rest.decode())
        raise ConnectionError("the server closed the connection")

    def __call__(self, *words: Word) -> Any:
        self.socket.sendall(encode(words))
        return self.read()

    def pipeline(self, commands: Iterable[Sequence[Word]]) -> list[Any]:
        replies: list[Any] = []
        batch: list[bytes] = []
        size = 0
        for command in commands:
            batch.append(encode(command))
            size += len(batch[-1])
            if size > 1 << 16:
                replies += self.exchange(batch)
                batch, size = [], 0
        return replies + self.exchange(batch)

    def exchange(self, requests: Sequence[bytes]) -> list[Any]:
        self.socket.sendall(b"".join(requests))
        return [self.read() for _ in requests]

    def info(self) -> dict[str, str]:
        lines = self("INFO", "ALL").decode().splitlines()
        return dict(line.split(":", 1) for line in lines if ":" in line)


@dataclass
class Server:
    """A server in a folder of its own, ended and removed by `with`."""

    kind: str
    program: str
    parent: str
    flags: Sequence[str] = ()
    environment: dict[str, str] = field(default_factory=dict)
    pinned: bool = True
    cgroup: Path | None = None

    def __enter__(self) -> "Server":
        self.dir = Path(tempfile.mkdtemp(prefix="dewar-bench-", dir=self.parent))
        with socket.socket() as probe:
            probe.bind((HOST, 0))
            self.port: int = probe.getsockname()[1]
        try:
            self.start()
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        self.kill()
        shutil.rmtree(self.dir)

    def command(self) -> list[str]:
        if self.kind == "memcached":
            user = ["-u", "root"] if os.geteuid() == 0 else []
            listen = ["-l", HOST, "-p", str(self.port)]
            return [self.program, *listen, "-t", "1", "-m", "4096", *user, *self.flags]
        if self.kind == "pogocache":
            return [self.program, "-h", HOST, "-p", str(self.port), "--threads", "1", *self.flags]
        own = {"dewar": ["--threads", "1"], "kvrocks": ["--workers", "1"]}
        common = ["--bind", HOST, "--port", str(self.port), "--dir", str(self.dir)]
        return [self.program, *common, *own.get(self.kind, ["--save", ""]), *self.flags]

    def start(self) -> float:
        """Returns the seconds from exec to the first answered GET."""
        self.program = os.path.abspath(shutil.which(self.program) or self.program)
        pin = ["taskset", "-c", str(cpus()[0])] if self.pinned else []
        if self.cgroup:
            pin = ["sh", "-c", 'echo $$ >"$0" && exec "$@"', f"{self.cgroup}/cgroup.procs", *pin]
        began = time.perf_counter()
        with (self.dir / "log").open("ab") as log:
            self.process = subprocess.Popen(
                pin + self.command(),
                stdout=log,
                stderr=log,
                cwd=self.dir,
                env=os.environ | self.environment,
            )
        while self.process.poll() is None and time.perf_counter() - began < 300:
            try:
                client = Client(self.port)
                if self.kind != "memcached":
                    client("GET", "memtier-1")
                return time.perf_counter() - began
            except (OSError, ReplyError):
                time.sleep(0.002)
        raise SystemExit(f"{self.kind} did not start:\n{(self.dir / 'log').read_text()}")

    def kill(self, how: signal.Signals = signal.SIGKILL) -> None:
        if self.process.poll() is None:
            self.process.send_signal(how)
        self.process.wait()

    def client(self) -> Client:
        return Client(self.port)

    def cpu_seconds(self) -> float:
        """User and system time of all its threads, and of the children that it has waited for."""
        fields = Path(f"/proc/{self.process.pid}/stat").read_text().rsplit(")", 1)[1].split()
        children = sum(int(ticks) for ticks in fields[13:15]) / os.sysconf("SC_CLK_TCK")
        clock = ctypes.c_int()
        ctypes.CDLL(None).clock_getcpuclockid(self.process.pid, ctypes.byref(clock))
        return time.clock_gettime(clock.value) + children

    def anonymous_bytes(self) -> int:
        status = Path(f"/proc/{self.process.pid}/status").read_text()
        return int(status.split("RssAnon:")[1].split()[0]) * 1024


def fill(client: Client, keys: int, size: int, prefix: str = "memtier-", *options: Word) -> None:
    """Sets prefix1 to prefixN, as fast as Python can. Any refusal raises."""
    head, tail = encode(["SET", "\0", b"x" * size, *options]).split(b"$1\r\n\0", 1)
    step = max(1, (1 << 18) // (size + 40))
    name = prefix.encode()
    for first in range(1, keys + 1, step):
        names = [b"%s%d" % (name, n) for n in range(first, min(first + step, keys + 1))]
        client.socket.sendall(b"".join([b"%s$%d\r\n%s%s" % (head, len(n), n, tail) for n in names]))
        replies = client.input.read(5 * len(names))
        if replies != b"+OK\r\n" * len(names):
            raise ReplyError(replies.replace(b"+OK\r\n", b"")[:200].decode())
