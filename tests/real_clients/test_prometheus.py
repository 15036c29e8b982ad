"""The dashboard and the alert rules in conf/monitoring, with promtool and a real Prometheus."""

import json
import os
import re
import shutil
import socket
import subprocess
import tempfile
import unittest
import urllib.parse
import urllib.request
from pathlib import Path

import redis
from harness import HERE, PATIENCE, Server, wait_until

CONF = HERE.parents[1] / "conf" / "monitoring"
RULES = (CONF / "alerts.yml").read_text()

# A busy server with nothing wrong, in promtool's notation for a value each minute.
HEALTHY = {
    "up": "1x60",
    "dewar_uptime_seconds": "0+60x60",
    'dewar_pool_info{start="recovered"}': "1x60",
    "dewar_stalled_workers": "0x60",
    'dewar_upgrades_total{result="done"}': "0x60",
    'dewar_upgrades_total{result="refused"}': "0x60",
    "dewar_connections_rejected_total": "5x60",
    'dewar_clients_dropped_total{limit="timeout"}': "0+5x60",
    "dewar_pool_corrupt_records_total": "0x60",
    "dewar_pool_quarantined_bytes": "0x60",
    "dewar_pool_disk_read_errors_total": "0x60",
    'dewar_errors_total{code="ERR"}': "0+9x60",
    "dewar_evicted_keys_total": "0+10x60",
    'dewar_keys{db="0"}': "600x60",
    'dewar_keys{db="1"}': "400x60",
    "dewar_index_max_keys": "2000x60",
    'dewar_hits_total{tier="dram"}': "0+900x60",
    'dewar_hits_total{tier="pool"}': "0+100x60",
    "dewar_pool_disk_hits_total": "0+50x60",
    "dewar_dram_used_bytes": "100x60",
    "dewar_dram_size_bytes": "100x60",
    "dewar_pool_is_pmem": "1x60",
    'dewar_replica_lag_seconds{replica="r"}': "1x60",
    'dewar_replica_lag_bytes{replica="r"}': "5000x60",
    "dewar_primary_link_up": "1x60",
}
# The one alert that each change must raise, and by which minute.
FAULTS = [
    ("DewarDown", 5, {"up": "0x60"}),
    ("DewarWorkerStuck", 5, {"dewar_stalled_workers": "1x60"}),
    ("DewarColdStart", 1, {'dewar_pool_info{start="discarded"}': "1x60"}),
    (None, 40, {'dewar_pool_info{start="discarded"}': "1x60"}),
    ("DewarUpgradeRefused", 9, {'dewar_upgrades_total{result="refused"}': "0x4 1x55"}),
    ("DewarClientsTurnedAway", 20, {"dewar_connections_rejected_total": "0+1x60"}),
    ("DewarClientsTurnedAway", 20, {'dewar_clients_dropped_total{limit="other"}': "0+1x60"}),
    ("DewarRecordsDamaged", 1, {"dewar_pool_corrupt_records_total": "3x60"}),
    ("DewarRecordsDamaged", 60, {"dewar_pool_corrupt_records_total": "0x50 1x9"}),
    ("DewarMediaErrors", 1, {"dewar_pool_quarantined_bytes": "65536x60"}),
    ("DewarMediaErrors", 9, {"dewar_pool_disk_read_errors_total": "0x4 1x55"}),
    ("DewarWritesRefused", 9, {'dewar_errors_total{code="OOM"}': "0+1x60"}),
    ("DewarEvictingFast", 40, {"dewar_evicted_keys_total": "0+20x60"}),
    ("DewarIndexNearlyFull", 20, {"dewar_index_max_keys": "1050x60"}),
    ("DewarReadsWaitForDisk", 40, {"dewar_pool_disk_hits_total": "0+300x60"}),
    ("DewarHotTierTooSmall", 40, {'dewar_hits_total{tier="pool"}': "0+1000x60"}),
    ("DewarReplicaLagging", 5, {'dewar_replica_lag_seconds{replica="r"}': "30x60"}),
    ("DewarReplicaLagging", 5, {'dewar_replica_lag_bytes{replica="r"}': "0+99000000x60"}),
    ("DewarReplicaCutOff", 5, {"dewar_primary_link_up": "0x60"}),
    (None, 60, {}),
]


def scraped(series):
    name, _, labels = series.rstrip("}").partition("{")
    return f'{name}{{job="dewar",instance="a",{labels}}}'


class PrometheusTest(unittest.TestCase):
    def setUp(self):
        self.folder = Path(tempfile.mkdtemp())
        self.addCleanup(shutil.rmtree, self.folder)

    def need(self, program):
        if shutil.which(program) is None:
            self.assertNotIn("CI", os.environ, f"{program} is not installed")
            self.skipTest(f"{program} is not installed")

    def promtool(self, *arguments):
        self.need("promtool")
        done = subprocess.run(
            ["promtool", *arguments], capture_output=True, text=True, timeout=PATIENCE, check=False
        )
        self.assertEqual(done.returncode, 0, done.stdout + done.stderr)

    def reserve_port(self):
        reservation = socket.socket()
        self.addCleanup(reservation.close)
        reservation.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        reservation.bind(("127.0.0.1", 0))
        return reservation.getsockname()[1]

    def start_server(self, *flags):
        port = self.reserve_port()
        server = Server(["--metrics-port", str(port), *flags])
        self.addCleanup(server.close)
        server.start()
        return server, f"127.0.0.1:{port}"

    def start_prometheus(self, targets):
        """Returns a function that gives the rows of a query."""
        self.need("prometheus")
        shutil.copy(CONF / "alerts.yml", self.folder)
        config = (CONF / "prometheus.yml").read_text().replace("15s", "500ms")
        config, replaced = re.subn(r"targets: .*", f"targets: {json.dumps(targets)}", config)
        self.assertEqual(replaced, 1)
        (self.folder / "prometheus.yml").write_text(config)
        address = f"127.0.0.1:{self.reserve_port()}"
        log = self.folder / "log"
        with log.open("w") as output:
            process = subprocess.Popen(
                [
                    "prometheus",
                    f"--config.file={self.folder}/prometheus.yml",
                    f"--storage.tsdb.path={self.folder}/data",
                    f"--web.listen-address={address}",
                ],
                stderr=output,
            )
        self.addCleanup(process.wait)
        self.addCleanup(process.kill)
        wait_until(
            lambda: "ready to receive" in log.read_text() or process.poll() is not None,
            "Prometheus starts",
        )
        self.assertIsNone(process.poll(), log.read_text())
        direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))

        def query(expression):
            url = f"http://{address}/api/v1/query?query={urllib.parse.quote(expression)}"
            with direct.open(url, timeout=PATIENCE) as reply:
                return json.load(reply)["data"]["result"]

        return query

    def test_each_rule_fires_for_its_fault_and_for_no_other(self):
        self.promtool("check", "config", str(CONF / "prometheus.yml"))
        self.assertEqual(
            {fault[0] for fault in FAULTS} - {None}, set(re.findall(r"alert: (\w+)", RULES))
        )
        cases = [
            {
                "interval": "1m",
                "input_series": [
                    {"series": scraped(series), "values": values}
                    for series, values in (HEALTHY | change).items()
                ],
                "promql_expr_test": [
                    {
                        "expr": 'count by (alertname) (ALERTS{alertstate="firing"})',
                        "eval_time": f"{minute}m",
                        "exp_samples": [{"labels": f'{{alertname="{alert}"}}', "value": 1}]
                        if alert
                        else [],
                    }
                ],
            }
            for alert, minute, change in FAULTS
        ]
        path = self.folder / "cases.yml"
        path.write_text(json.dumps({"rule_files": [str(CONF / "alerts.yml")], "tests": cases}))
        self.promtool("test", "rules", str(path))

    def test_each_query_finds_data_in_a_real_prometheus(self):
        primary, instance = self.start_server("--maxmemory", "2mb")
        _, replica = self.start_server("--replicaof", "127.0.0.1", str(primary.port))
        query = self.start_prometheus([instance, replica])
        client = redis.Redis(port=primary.port, host="127.0.0.1")
        self.addCleanup(client.close)

        def load():
            pipeline = client.pipeline(transaction=False)
            for key in (os.urandom(8) for _ in range(20)):
                pipeline.set(key, b"x" * 10_000).get(key).get("absent").lpush(key, "wrong type")
            pipeline.execute(raise_on_error=False)
            return True

        def shows(expression):
            return any(row["value"][1] != "NaN" for row in query(expression))

        busy = "rate(dewar_evicted_keys_total[1m]) > 0 and on () dewar_primary_link_up == 1"
        wait_until(lambda: load() and shows(busy), "keys are evicted and replicated")
        wait_until(lambda: load() and shows("dewar_replica_lag_bytes"), "the replica is listed")

        dashboard = json.loads((CONF / "dashboard.json").read_text())
        targets = [each for panel in dashboard["panels"] for each in panel.get("targets", [])]
        self.assertGreater(len(targets), 20)
        for target in targets:
            text = target["expr"].replace("$instance", instance).replace("$__rate_interval", "1m")
            with self.subTest(text):
                self.assertTrue(shows(text))
                for label in re.findall(r"{{(\w+)}}", target["legendFormat"]):
                    self.assertIn(label, query(text)[0]["metric"])
        for series in set(re.findall(r"dewar_\w+", RULES + json.dumps(dashboard))):
            with self.subTest(series):
                self.assertTrue(shows(series))
        cold = f'ALERTS{{alertname="DewarColdStart",alertstate="firing",instance="{instance}"}}'
        wait_until(lambda: shows(cold), "the cold start is reported")
