#!/usr/bin/env python3
"""Sends the same random commands to Dewar and to Redis, and fails where they differ.

It compares every reply and keyspace event, in RESP2 and RESP3. Between rounds Dewar is stopped or
killed and started again, and all keys are compared. Commands that the reference is too old to
have are left out. With one reference, a seed always gives the same commands.
"""

import argparse
import random
import re
import shutil
import sys
import tempfile
import time
from collections import deque
from contextlib import ExitStack

import grammar
from rules import Rules, name_of, shape, without_negative_zero
from servers import Connection, Reply, Server
from stream_grammar import STREAMS

SKIPPED = 77  # the exit status that ctest is told to report so
FENCE = b"__key_fence"

SCRIPTS = [
    "return redis.call(unpack(ARGV))",
    "return redis.pcall(unpack(ARGV))",
    "redis.setresp(3) return redis.pcall(unpack(ARGV))",
    "redis.call('INCR', KEYS[1]) return redis.call(unpack(ARGV))",
]

READ_WHOLE = {
    b"string": ["GET"],
    b"list": ["LRANGE", 0, -1],
    b"set": ["SMEMBERS"],
    b"zset": ["ZRANGE", 0, -1, "WITHSCORES"],
    b"hash": ["HGETALL"],
    b"stream": ["XRANGE", "-", "+"],
}


class Difference(Exception):
    pass


class Round:
    """One connection to each server for commands, and one for keyspace events."""

    def __init__(self, servers, words, rules, protocol):
        self.words = words
        self.rules = rules
        self.history = deque(maxlen=12)
        self.sent = 0
        self.clients = [Connection(server.port) for server in servers]
        self.listeners = [Connection(server.port) for server in servers]
        for client, listener in zip(self.clients, self.listeners, strict=True):
            client.call("HELLO", protocol)
            listener.call("PSUBSCRIBE", "__key*")

    def close(self):
        for connection in self.clients + self.listeners:
            connection.close()

    def require(self, agreed, what, ours, theirs):
        if not agreed:
            ours, theirs = from_first_difference(ours, theirs)
            recent = "".join(f"    {line[:400]}\n" for line in map(repr, self.history))
            raise Difference(f"after\n{recent}  {what}\n    Dewar: {ours}\n    Redis: {theirs}")

    def each(self, *commands):
        """Sends Dewar the first command and Redis the last."""
        self.history.append(commands[0])
        self.sent += 1
        self.clients[0].send(commands[0])
        self.clients[1].send(commands[-1])
        return [client.read() for client in self.clients]

    def check(self, command, judged_as=None):
        ours, theirs = self.each(command)
        agreed = self.rules.same(judged_as or command, ours, theirs)
        self.require(agreed, "the replies differ", ours, theirs)
        return theirs

    def check_shape(self, command):
        ours, theirs = self.each(command)
        self.require(shape(ours) == shape(theirs), "the shapes differ", ours, theirs)
        return ours, theirs

    def collect_events(self):
        for client in self.clients:
            client.call("PUBLISH", FENCE, "")
        heard = []
        for listener in self.listeners:
            events = []
            while (message := listener.read().value)[2].value != FENCE:
                # When a key is found expired is each server's own business.
                if not message[2].value.endswith(b":expired"):
                    events.append((message[2].value, message[3].value))
            heard.append(events)
        return heard

    def check_events(self):
        ours, theirs = self.collect_events()
        self.require(ours == theirs, "the events differ", ours, theirs)

    def draw(self, templates=grammar.KEYED):
        while True:
            command = self.words.command(templates)
            if self.words.chance(0.08):
                command = self.words.garble(command)
            if self.rules.comparable(command):
                return command

    # The steps that a round is made of.

    def single(self):
        self.check(self.draw())

    def streams(self):
        """Groups are worth looking at only after many commands in a row."""
        for _ in range(40):
            self.check(self.draw(STREAMS))

    def database(self):
        self.check(self.draw(grammar.DATABASES))

    def random_read(self):
        self.check_shape(self.draw(grammar.RANDOM_READS))

    def random_pop(self):
        command = self.words.command("SPOP set [few]")
        replies = self.check_shape(command)
        if replies[0].kind != "-" and replies[0].value not in (None, ()):
            # Each gets its own members back, so that the two sets agree again.
            popped = [r.value if isinstance(r.value, tuple) else [r] for r in replies]
            ours, theirs = self.each(*(["SADD", command[1], *(m.value for m in p)] for p in popped))
            self.require(ours == theirs, "SPOP left members behind", ours, theirs)

    def unsorted(self):
        command = self.words.command(grammar.UNSORTED)
        if self.check(["TYPE", command[1]]).value != b"set" or "STORE" in command:
            self.check(command)

    def scan(self):
        command = self.words.command(grammar.SCANS)
        self.history.append(command)
        ours, theirs = (scan_to_end(client, list(command)) for client in self.clients)
        self.require(ours == theirs, "the scans differ", ours, theirs)

    def transaction(self):
        watched = self.draw()
        # In Redis, PFCOUNT writes to the sketch.
        if self.words.chance(0.4) and name_of(watched) != "PFCOUNT":
            keys = [word for word in watched if isinstance(word, grammar.KeyName)]
            self.check(["WATCH", self.words.key(), *keys])
            self.check(watched)
        self.check(["MULTI"])
        queued = [self.draw() for _ in range(self.words.random.randrange(6))]
        for command in queued:
            self.check(command)
        if self.words.chance(0.05):
            self.check(["DISCARD"])
            return
        ours, theirs = self.each(["EXEC"])
        agreed = ours == theirs
        if not agreed and isinstance(ours.value, tuple) and isinstance(theirs.value, tuple):
            agreed = len(ours.value) == len(theirs.value) and all(
                map(self.rules.same, queued, ours.value, theirs.value)
            )
        self.require(agreed, "the replies differ", ours, theirs)

    def script(self):
        command = self.draw()
        if self.rules.scriptable(command):
            script = self.words.pick(*SCRIPTS)
            self.check(["EVAL", script, 1, self.words.key_of("counter"), *command], command)

    def lapse(self):
        """A command on a key that has just expired."""
        command = self.draw()
        keys = [word for word in command if isinstance(word, grammar.KeyName)]
        if keys:
            key = self.words.pick(*keys)
            self.check(["PEXPIRE", key, 2])
            time.sleep(0.004)
            self.check(command)
            self.check(["EXISTS", key])
            self.collect_events()  # Redis may report deleting a key that it had not yet expired

    def lapse_fields(self):
        """A command on a hash some of whose fields have just expired."""
        command = self.draw(grammar.HASHES + grammar.FIELD_TTLS)
        if len(command) < 2 or not self.rules.comparable(["HPEXPIRE"]):
            return
        held = self.check(["HKEYS", command[1]])
        if held.kind == "-" or not held.value:
            return
        share = self.words.pick(0.2, 0.9, 1)
        fields = [f.value for f in sorted(held.value) if self.words.chance(share)] or ["a"]
        self.check(["HPEXPIRE", command[1], 2, "FIELDS", len(fields), *fields])
        time.sleep(0.004)
        # Redis counts an expired field, and keeps a hash that has no other, until it is looked up.
        self.clients[1].call("HMGET", command[1], *fields)
        self.check(command)
        self.check_key(command[1].encode())
        self.collect_events()  # each server groups the fields into events in its own way

    def compare_and_write(self):
        """A test of a value seldom passes by chance, so this one uses what the key holds."""
        key = self.words.key_of("str")
        value = self.check(["GET", key])
        if value.kind == "-" or value.value is None or not self.rules.comparable(["DELEX"]):
            return
        test = [self.words.pick("IFEQ", "IFNE"), value.value]
        if self.words.chance(0.5):
            test = [self.words.pick("IFDEQ", "IFDNE"), self.check(["DIGEST", key]).value]
        if self.words.chance(0.7):
            self.check(self.words.pick(["DELEX", key], ["SET", key, self.words.value()]) + test)
            return
        # Redis lacks Valkey's DELIFEQ, which does the same to a string.
        guess = self.words.pick(value.value, self.words.member())
        ours, theirs = self.each(["DELIFEQ", key, guess], ["DELEX", key, "IFEQ", guess])
        self.require(ours == theirs, "the replies differ", ours, theirs)

    def transplant(self):
        """Each server restores what the other dumped."""
        source, target = self.words.twins()
        ours, theirs = self.check_shape(["DUMP", source])
        if ours.value is not None:
            ttl = self.words.pick(0, 0, self.words.millis())
            if ttl == grammar.INT64_MAX:
                ttl = 0  # Redis lets the deadline overflow
            options = self.words.command("[REPLACE] [IDLETIME few|FREQ few]")
            ours, theirs = self.each(
                *(["RESTORE", target, ttl, dump.value, *options] for dump in (theirs, ours))
            )
            self.require(ours == theirs, "the replies differ", ours, theirs)
            self.check_key(target.encode())

    def run(self, steps):
        weights = {
            self.single: 800,
            self.transaction: 50,
            self.script: 60,
            self.random_read: 20,
            self.random_pop: 10,
            self.scan: 15,
            self.unsorted: 10,
            self.compare_and_write: 15,
            self.transplant: 20,
            self.lapse: 15,
            self.lapse_fields: 10,
            self.database: 4,
            self.streams: 12,
        }
        for step in self.words.random.choices(list(weights), list(weights.values()), k=steps):
            step()
            self.check_events()

    def check_key(self, key):
        kind = self.check(["TYPE", key]).value
        self.check(["PEXPIRETIME", key])
        if key.startswith(b"sketch:"):
            self.check(["PFCOUNT", key])
        elif kind in READ_WHOLE:
            name, *arguments = READ_WHOLE[kind]
            self.check([name, key, *arguments])
        if kind == b"hash" and self.rules.comparable(["HPEXPIRETIME"]):
            fields = sorted(field.value for field in self.check(["HKEYS", key]).value)
            self.check(["HPEXPIRETIME", key, "FIELDS", len(fields), *fields])
        if kind == b"stream":
            self.check(["XINFO", "STREAM", key, "FULL", "COUNT", 0])

    def check_keyspace(self):
        for db in reversed(range(grammar.DATABASES_USED)):
            self.check(["SELECT", db])
            for key in self.check(["KEYS", "*"]).value:
                self.check_key(key.value)
            self.check(["DBSIZE"])


def from_first_difference(ours, theirs):
    """Long arrays are cut short in a report, so start them where it matters."""
    if all(isinstance(r, Reply) and isinstance(r.value, tuple) for r in (ours, theirs)):
        pairs = zip(ours.value, theirs.value, strict=False)
        skip = next((i for i, (a, b) in enumerate(pairs) if a != b), 0)
        if skip > 8:
            return (f"from item {skip}: {Reply(r.kind, r.value[skip:])}" for r in (ours, theirs))
    return ours, theirs


def scan_to_end(client, command):
    cursor_at = 1 if command[0] == "SCAN" else 2
    stride = 2 if command[0] in ("HSCAN", "ZSCAN") else 1
    found = set()
    while (reply := client.call(*command)).kind == "*":
        cursor, (_, items) = without_negative_zero(reply).value
        found.update(items[i : i + stride] for i in range(0, len(items), stride))
        if cursor.value == b"0":
            return Reply("*", sorted(found))
        command[cursor_at] = cursor.value
    return reply


def version_of(server):
    connection = Connection(server.port)
    info = connection.call("INFO", "server").value
    connection.close()
    return tuple(map(int, re.search(rb"redis_version:(\d+)\.(\d+)", info).groups()))


def compare(options, dewar, redis):
    version = version_of(redis)
    if version < (7, 0):
        print(f"the reference must be Redis 7.0 or later, not {version[0]}.{version[1]}")
        return 1
    words = grammar.Words(random.Random(options.seed))
    sent = 0
    # The last round only checks what the last restart brought back.
    for number in range(options.rounds + 1):
        protocol = 2 + number % 2
        current = Round([dewar, redis], words, Rules(version), protocol)
        try:
            current.check_keyspace()
            if number < options.rounds:
                current.run(options.steps)
                current.check_keyspace()
        except (Difference, OSError) as problem:
            print(f"seed {options.seed}, round {number}, RESP{protocol}: {problem}")
            if isinstance(problem, OSError):
                print(list(current.history)[-1:], dewar.log(), sep="\n")
            return 1
        sent += current.sent
        current.close()
        if number % 3 == 1 or number == options.rounds:
            dewar.stop()
        else:
            dewar.kill()
        if number < options.rounds:
            dewar.start()
    print(f"seed {options.seed}: {sent} commands agree with Redis {version[0]}.{version[1]}")
    return 0


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("dewar", help="the dewar-server to test")
    parser.add_argument("--redis", default="redis-server", help="the reference")
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--rounds", type=int, default=6, help="Dewar restarts after each")
    parser.add_argument("--steps", type=int, default=2000, help="in a round")
    parser.add_argument("--ports", type=int, nargs=2, default=[0, 0], help="default: any free")
    options = parser.parse_args()

    if shutil.which(options.redis) is None:
        print(f"skipped: {options.redis} is not installed")
        return SKIPPED

    common = ["--notify-keyspace-events", "EA", "--stream-node-max-entries", "1"]
    # A small hot tier makes collections go cold and be loaded again.
    dewar_flags = ["--pool-size", "64mb", "--dram-size", "256kb", "--threads", "2", *common]
    # Blocked clients time out on Redis's tick.
    redis_flags = ["--save", "", "--hz", "500", *common]
    with tempfile.TemporaryDirectory(prefix="dewar-differential-") as folder, ExitStack() as stack:
        dewar = Server(options.dewar, dewar_flags, f"{folder}/dewar", options.ports[0])
        redis = Server(options.redis, redis_flags, f"{folder}/redis", options.ports[1])
        for server in (dewar, redis):
            stack.callback(server.kill)
            server.start()
        return compare(options, dewar, redis)


if __name__ == "__main__":
    sys.exit(main())
