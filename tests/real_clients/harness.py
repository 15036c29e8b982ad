"""The real dewar-server, for tests that drive it with other people's clients."""

import os
import socket
import subprocess
import tempfile
import time
import unittest
from pathlib import Path

HERE = Path(__file__).resolve().parent
SERVER = os.environ.get("DEWAR_SERVER", str(HERE.parents[1] / "build" / "dewar-server"))
# Long enough for a sanitizer build on a busy machine. Only a failing test waits it out.
PATIENCE = 120


def wait_until(condition, what):
    deadline = time.monotonic() + PATIENCE
    while not condition():
        if time.monotonic() > deadline:
            raise AssertionError(f"gave up waiting until {what}")
        time.sleep(0.01)


def reserve_port():
    """Bound but not listening: nobody else is given the port, yet a server can take it."""
    reservation = socket.socket()
    reservation.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
    reservation.bind(("127.0.0.1", 0))
    return reservation


class Server:
    """Listens on loopback. Its port, its pool and its configuration file last across restarts."""

    def __init__(self, flags=(), config=""):
        self._flags = flags
        self._folder = tempfile.TemporaryDirectory()
        self._log = Path(self._folder.name) / "log"
        self._config = Path(self._folder.name) / "dewar.conf"
        self._config.write_text(config)
        self.pool = Path(self._folder.name) / "dewar.pool"
        self._reservation = reserve_port()
        self.port = self._reservation.getsockname()[1]
        self._process = None

    def start(self, answers=True):
        flags = [self._config, "--dir", self._folder.name, "--port", str(self.port)]
        flags += ["--threads", "2", "--pool-size", "64mb", *self._flags]
        with self._log.open("a") as log:
            self._process = subprocess.Popen([SERVER, *flags], stdout=log, stderr=log)
        if answers:
            wait_until(self._answers, "the server answers")

    def _answers(self):
        if self._process.poll() is not None:
            raise AssertionError(f"the server ended:\n{self._log.read_text()}")
        try:
            with socket.create_connection(("127.0.0.1", self.port), PATIENCE) as connection:
                connection.sendall(b"PING\r\n")
                return connection.recv(16) == b"+PONG\r\n"
        except ConnectionError:
            return False

    def signal(self, number):
        self._process.send_signal(number)

    def kill(self):
        self._process.kill()
        self._process.wait()

    def kill_and_restart(self):
        self.kill()
        self.start()

    def close(self):
        """Fails if the server crashed, hung or upset a sanitizer."""
        with self._folder, self._reservation:
            if self._process is None:
                return
            self._process.terminate()
            try:
                code = self._process.wait(PATIENCE)
            finally:
                self._process.kill()
            log = self._log.read_text()
            if code != 0 or "Sanitizer" in log:
                raise AssertionError(f"the server ended with {code}:\n{log}")


class ServerTest(unittest.TestCase):
    """Each test gets a server of its own."""

    flags = ()

    def setUp(self):
        self.server = Server(self.flags)
        self.addCleanup(self.server.close)
        self.server.start()
