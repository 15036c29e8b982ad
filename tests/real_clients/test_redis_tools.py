"""redis-cli's modes, and redis-benchmark."""

import csv
import subprocess
import tempfile

from harness import PATIENCE, ServerTest, wait_until

SAMPLE = f"""\
SET small x
SET large {"x" * 5000}
RPUSH queue a b c
SADD tags a b
HSET user name a
ZADD scores 1 a 2 b 3 c 4 d
"""


class ToolsTest(ServerTest):
    def command(self, tool, *arguments):
        return [tool, "-h", "127.0.0.1", "-p", str(self.server.port), *arguments]

    def outcome_of(self, tool, *arguments, typed=""):
        return subprocess.run(
            self.command(tool, *arguments),
            input=typed,
            capture_output=True,
            text=True,
            timeout=PATIENCE,
            check=False,
        )

    def output_of(self, tool, *arguments, typed=""):
        done = self.outcome_of(tool, *arguments, typed=typed)
        self.assertEqual((done.returncode, done.stderr), (0, ""), done.stdout)
        return done.stdout

    def cli(self, *arguments, typed=""):
        return self.output_of("redis-cli", *arguments, typed=typed)

    def test_pipe_loads_keys_that_scan_finds_after_a_kill(self):
        keys = [f"key:{i}" for i in range(2000)]
        requests = "".join(
            f"*3\r\n$3\r\nSET\r\n${len(key)}\r\n{key}\r\n$1\r\nv\r\n" for key in keys
        )
        report = self.cli("--pipe", typed=requests + "SET inline v\r\n")
        self.assertIn("errors: 0, replies: 2001", report)
        self.server.kill_and_restart()
        self.assertEqual(sorted(self.cli("--scan", "--pattern", "key:*").split()), sorted(keys))

    def test_bigkeys_and_memkeys_find_the_largest_of_each_type(self):
        self.cli(typed=SAMPLE)
        by_length = self.cli("--bigkeys")
        for found in [
            r"string found \S*large\S* has 5000 bytes",
            r"list found \S*queue\S* has 3 items",
            r"set found \S*tags\S* has 2 members",
            r"hash found \S*user\S* has 1 fields",
            r"zset found \S*scores\S* has 4 members",
        ]:
            self.assertRegex(by_length, found)
        by_memory = self.cli("--memkeys")
        self.assertRegex(by_memory, r"string found \S*large\S* has [5-9]\d{3} bytes")
        self.assertRegex(by_memory, r"hash found \S*user\S* has [1-9]\d* bytes")

    def test_hotkeys_puts_the_key_that_is_read_first(self):
        self.cli(typed=SAMPLE + "GET small\n" * 50)
        summary = self.cli("--hotkeys").split("summary")[1]
        hottest = next(line for line in summary.splitlines() if line.startswith("hot key found"))
        self.assertIn("small", hottest)

    def test_stat_shows_keys_memory_clients_and_requests(self):
        self.cli(typed=SAMPLE)
        # It never ends, and buffers what it prints unless it is told not to.
        command = ["stdbuf", "-oL", *self.command("redis-cli", "--stat", "-i", "0.05")]
        with tempfile.TemporaryFile("w+") as output:

            def lines():
                output.seek(0)
                return output.read().splitlines()

            with subprocess.Popen(command, stdout=output) as stat:
                try:
                    wait_until(lambda: len(lines()) > 3, "--stat prints some rows")
                finally:
                    stat.kill()
            row = r"(?m)^6 +[\d.]+[BKMG] +[1-9]\d* +0 +[1-9]\d* \(\+\d+\) +[1-9]"
            self.assertRegex("\n".join(lines()), row)

    def test_latency_takes_samples(self):
        _least, _most, _mean, samples = self.cli("--latency", "-i", "0.1").split()
        self.assertGreater(int(samples), 0)

    def test_the_default_benchmark_suite_runs(self):
        done = self.outcome_of("redis-benchmark", "-n", "200", "--csv")
        self.assertEqual((done.returncode, done.stderr), (0, ""))
        rows = csv.reader(done.stdout.splitlines())
        ran = {row[0].split()[0] for row in rows}
        self.assertLessEqual(
            {"PING_INLINE", "PING_MBULK", "SET", "GET", "INCR", "LPUSH", "RPUSH", "LPOP", "RPOP"}
            | {"SADD", "HSET", "SPOP", "ZADD", "ZPOPMIN", "LRANGE_100", "LRANGE_600", "MSET"},
            ran,
        )
        self.assertEqual(self.cli("GET", "counter:__rand_int__"), "200\n")
