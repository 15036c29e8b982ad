"""node-redis, BullMQ, go-redis and Lettuce. scripts/test-clients builds them and runs this.

Each program takes the server's port. When it prints "kill the server", it waits for a line on its
input, which says that the server has been killed and started again.
"""

import os
import subprocess
import threading
from pathlib import Path

from harness import PATIENCE, ServerTest

BUILT = Path(os.environ["DEWAR_CLIENTS_BUILD"])


class OtherLanguagesTest(ServerTest):
    flags = ("--maxmemory-policy", "noeviction")  # BullMQ warns of any other

    def check_program(self, *command):
        lines = []
        with subprocess.Popen(
            [*command, str(self.server.port)],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
        ) as program:
            watchdog = threading.Timer(PATIENCE, program.kill)
            watchdog.start()
            self.addCleanup(watchdog.cancel)
            for line in program.stdout:
                lines.append(line.strip())
                if lines[-1] == "kill the server":
                    self.server.kill_and_restart()
                    print(file=program.stdin, flush=True)
        self.assertEqual((program.returncode, lines), (0, ["kill the server", "passed"]))

    def test_node(self):
        self.check_program("node", BUILT / "node" / "check.mjs")

    def test_bullmq(self):
        self.check_program("node", BUILT / "bullmq" / "check.mjs")

    def test_go(self):
        self.check_program(BUILT / "go" / "check")

    def test_lettuce(self):
        target = BUILT / "lettuce" / "target"
        self.check_program("java", "-cp", f"{target}/classes:{target}/dependency/*", "Check")
