"""The two servers under comparison, and a RESP client that keeps every reply's wire type."""

import os
import socket
import subprocess
import time
from contextlib import closing
from pathlib import Path
from typing import NamedTuple

PATIENCE_SECONDS = 120


class Reply(NamedTuple):
    kind: str  # the RESP type byte
    value: object  # bytes, None for a null, or a tuple of replies (a map's is flat)

    def __repr__(self):
        text = repr(self.value)
        return self.kind + (text if len(text) < 600 else text[:600] + "...")


def as_bytes(word):
    return word if isinstance(word, bytes) else str(word).encode()


class Connection:
    def __init__(self, port):
        self.socket = socket.create_connection(("127.0.0.1", port), timeout=PATIENCE_SECONDS)
        self.socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self.stream = self.socket.makefile("rb")

    def close(self):
        self.stream.close()
        self.socket.close()

    def send(self, *commands):
        out = bytearray()
        for command in commands:
            out += b"*%d\r\n" % len(command)
            for word in map(as_bytes, command):
                out += b"$%d\r\n%b\r\n" % (len(word), word)
        self.socket.sendall(out)

    def read(self):
        line = self.stream.readline()
        if not line.endswith(b"\r\n"):
            raise ConnectionError("the server closed the connection")
        kind, rest = chr(line[0]), line[1:-2]
        if kind in "$=*~>%" and rest == b"-1":
            return Reply(kind, None)
        if kind in "$=":
            return Reply(kind, self.stream.read(int(rest) + 2)[:-2])
        if kind in "*~>%":
            count = int(rest) * (2 if kind == "%" else 1)
            return Reply(kind, tuple(self.read() for _ in range(count)))
        return Reply(kind, None if kind == "_" else rest)

    def call(self, *command):
        self.send(command)
        return self.read()


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


class Server:
    """A child process on loopback, with its files and its log in `folder`."""

    def __init__(self, program, flags, folder, port=0):
        self.folder = Path(folder)
        self.folder.mkdir()
        self.command = [program, "--bind", "127.0.0.1", "--dir", str(self.folder), *flags]
        self.fixed_port = port
        self.port = port
        self.process = None

    def start(self):
        # Another process may take a free port before the server binds it.
        for _ in range(5):
            self.port = self.fixed_port or free_port()
            with open(self.folder / "log", "ab") as log:
                self.process = subprocess.Popen(
                    [*self.command, "--port", str(self.port)],
                    stdout=log,
                    stderr=log,
                    env={**os.environ, "LC_ALL": "C"},  # Redis sorts by the locale
                )
            if self._wait_until_serving():
                return
        raise RuntimeError(f"{self.command[0]} did not start:\n{self.log()}")

    def _wait_until_serving(self):
        deadline = time.monotonic() + PATIENCE_SECONDS
        while self.process.poll() is None and time.monotonic() < deadline:
            try:
                with closing(Connection(self.port)) as connection:
                    info = connection.call("INFO", "server").value
                if b"process_id:%d\r" % self.process.pid in info:
                    return True
            except ConnectionError:
                pass
            time.sleep(0.01)
        self.kill()
        return False

    def log(self):
        return (self.folder / "log").read_text(errors="replace")[-6000:]

    def stop(self):
        self.process.terminate()
        status = self.process.wait(PATIENCE_SECONDS)
        if status != 0:
            raise RuntimeError(f"{self.command[0]} ended with status {status}:\n{self.log()}")

    def kill(self):
        if self.process is not None:
            self.process.kill()
            self.process.wait()
