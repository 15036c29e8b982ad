"""Failover by real Sentinels, with redis-py's Sentinel client writing throughout.

DEWAR_TEST_OTHER_SERVERS adds programs to Debian's redis-server, such as valkey-server.
"""

import os
import signal
import subprocess
import tempfile
import unittest
from contextlib import suppress
from pathlib import Path

import redis
from harness import PATIENCE, Server, reserve_port, wait_until
from redis.sentinel import Sentinel

PROGRAMS = ["redis-server", *os.environ.get("DEWAR_TEST_OTHER_SERVERS", "").split()]


def connect(port):
    return redis.Redis("127.0.0.1", port, socket_timeout=PATIENCE, decode_responses=True)


def holds(condition):
    """For wait_until, while servers come and go."""

    def attempt():
        with suppress(redis.RedisError):
            return condition()
        return False

    return attempt


class SentinelTest(unittest.TestCase):
    def start_node(self, config=""):
        node = Server(config=config)
        self.addCleanup(node.close)
        node.start()
        return node

    def start_sentinel(self, program, primary):
        folder = Path(self.enterContext(tempfile.TemporaryDirectory()))
        port = self.enterContext(reserve_port()).getsockname()[1]
        (folder / "conf").write_text(
            f"bind 127.0.0.1\nport {port}\ndir {folder}\nlogfile log\n"
            f"sentinel monitor cache 127.0.0.1 {primary.port} 2\n"
            "sentinel down-after-milliseconds cache 1500\n"
            "sentinel failover-timeout cache 4000\n"
        )
        process = subprocess.Popen([program, folder / "conf", "--sentinel"])
        self.addCleanup(process.wait)
        self.addCleanup(process.kill)
        return port

    def deploy(self, program):
        first = self.start_node()
        second = self.start_node(f"replicaof 127.0.0.1 {first.port}\n")
        self.await_following(second, first)
        ports = [self.start_sentinel(program, first) for _ in range(3)]
        self.sentinels = [connect(port) for port in ports]
        self.await_agreement(first)
        sentinel = Sentinel([("127.0.0.1", port) for port in ports], socket_timeout=1)
        self.client = sentinel.master_for("cache", decode_responses=True)
        self.confirmed = []
        return first, second

    def await_following(self, replica, primary):
        def follows():
            info = connect(replica.port).info("replication")
            return (info.get("master_port"), info.get("master_link_status")) == (primary.port, "up")

        wait_until(holds(follows), "a replica follows")

    def await_agreement(self, primary):
        def agrees(sentinel):
            state = sentinel.sentinel_master("cache")
            flags = [replica["flags"] for replica in sentinel.sentinel_slaves("cache")]
            known = state["port"], state["flags"], state["num-other-sentinels"], flags
            return known == (primary.port, "master", 2, ["slave"])

        wait_until(holds(lambda: all(map(agrees, self.sentinels))), "the Sentinels agree")

    def write_confirmed(self):
        for _ in range(20):
            key = f"confirmed:{len(self.confirmed)}"
            both = self.client.pipeline(transaction=False).set(key, 1).wait(1, PATIENCE * 1000)
            self.assertEqual(both.execute(), [True, 1])
            self.confirmed.append(key)

    def expect_failover_to(self, node):
        wait_until(
            holds(lambda: self.client.config_get("port") == {"port": str(node.port)}),
            "the client has moved",
        )
        self.assertTrue(self.client.set("after", node.port))
        self.assertEqual(self.client.exists(*self.confirmed), len(self.confirmed))

    def test_a_killed_primary_is_replaced_and_rejoins_without_its_last_writes(self):
        for program in PROGRAMS:
            with self.subTest(program):
                first, second = self.deploy(program)
                self.write_confirmed()
                # The replica is cut off before this write, and cannot return.
                second.signal(signal.SIGSTOP)
                self.client.client_kill_filter(_type="slave")
                self.client.set("diverged", 1)
                first.kill()
                second.signal(signal.SIGCONT)
                self.expect_failover_to(second)

                first.start()
                self.await_following(first, second)
                self.write_confirmed()
                self.assertEqual(
                    connect(first.port).mget("diverged", "after"), [None, str(second.port)]
                )

                # Sentinel has had the new role written to its file.
                first.kill_and_restart()
                self.assertEqual(connect(first.port).info()["role"], "slave")
                self.doCleanups()

    def test_a_primary_that_is_back_at_once_but_empty_is_replaced(self):
        for program in PROGRAMS:
            with self.subTest(program):
                first, second = self.deploy(program)
                self.write_confirmed()
                first.kill()
                first.pool.unlink()
                first.start(answers=False)
                self.expect_failover_to(second)
                self.await_following(first, second)
                self.assertEqual(connect(first.port).exists(*self.confirmed), len(self.confirmed))
                self.doCleanups()
