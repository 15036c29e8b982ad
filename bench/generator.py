"""Runs bench/load against a server of the harness, on the core that the server is not on."""

import json
import subprocess
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace

from harness import ROOT, Server, cpus
from memtier import Result

PROGRAM = ROOT / "build" / "bench" / "load"
GET = "GET key:__key__"
SET = "SET key:__key__ __data__"


@dataclass(frozen=True)
class Load:
    commands: Sequence[str]  # each a weight and a command
    keys: int = 1
    value_bytes: int = 100
    connections: int = 50
    pipeline: int = 32
    flags: Sequence[str] = ()

    def command(self, server: Server, seconds: float) -> list[str]:
        memcached = server.kind == "memcached"
        words = ["taskset", "-c", str(cpus()[1]), str(PROGRAM), f"--port={server.port}"]
        words += [f"--keys={self.keys}", f"--value-bytes={self.value_bytes}"]
        words += [f"--connections={self.connections}", f"--pipeline={self.pipeline}"]
        words += [f"--seconds={seconds}", *self.flags, *(["--memcached"] if memcached else [])]
        return words + [command.lower() if memcached else command for command in self.commands]

    @contextmanager
    def running(self, server: Server, seconds: float, yields: bool = False) -> Iterator["Run"]:
        """One that yields gives its core up at once to any other that wants it."""
        idle = ["chrt", "--idle", "0"] if yields else []
        run = Run()
        before = server.cpu_seconds()
        command = idle + self.command(server, seconds)
        with subprocess.Popen(command, stdout=subprocess.PIPE) as process:
            yield run
            output = process.communicate()[0]
        if process.returncode != 0:
            raise SystemExit(f"the load on {server.kind} failed")
        totals = json.loads(output)
        count, spent = totals["requests"], max(server.cpu_seconds() - before, 0.01)
        run.result = Result(count / totals["seconds"], count / spent, *totals["latency"])
        run.nulls = totals["nulls"] / count

    def run(self, server: Server, seconds: float) -> Result:
        with self.running(server, seconds) as run:
            pass
        return run.result

    def each_once(self, server: Server, command: str = SET) -> None:
        once = replace(self, commands=[f"1 {command}"], connections=4, pipeline=32)
        replace(once, flags=["--each-once"]).run(server, 0)


class Run:
    """These are set once the load has ended."""

    result: Result
    nulls: float  # for each request


def bystander(command: str) -> Load:
    """One client that sends a request about every half millisecond."""
    return Load([f"1 {command}"], connections=1, pipeline=1, flags=["--pause=500"])
