"""The job queue RQ, which keeps each job's results in a stream."""

import subprocess
import sys
import tempfile
from pathlib import Path

import redis
import rq
import rq_jobs
from harness import HERE, PATIENCE, ServerTest, wait_until

# redis-py 6.1 takes a subscriber's lock twice as it reconnects, so the worker would never exit.
WORKER = """
import sys, threading, redis, rq
connection = redis.Redis("127.0.0.1", int(sys.argv[1]))
if redis.VERSION[0] == 6:
    subscriber = connection.pubsub()
    subscriber._lock = threading.RLock()
    connection.pubsub = lambda: subscriber
rq.Worker(["default"], connection=connection).work(burst=True)
"""


class RqTest(ServerTest):
    flags = ("--maxmemory-policy", "noeviction")

    def test_every_job_runs_once_across_a_kill(self):
        folder = Path(self.enterContext(tempfile.TemporaryDirectory()))
        connection = self.enterContext(redis.Redis("127.0.0.1", self.server.port))
        queue = rq.Queue(connection=connection)
        numbers = range(30)
        jobs = [queue.enqueue(rq_jobs.square, n, str(folder), retry=rq.Retry(3)) for n in numbers]
        failing = queue.enqueue(rq_jobs.square, -1, str(folder))
        runs, hold = folder / "runs", folder / "wait-10"
        runs.touch()
        hold.touch()
        self.addCleanup(hold.unlink, missing_ok=True)

        log = self.enterContext((folder / "log").open("w"))
        command = [sys.executable, "-B", "-c", WORKER, str(self.server.port)]
        worker = self.enterContext(subprocess.Popen(command, cwd=HERE, stdout=log, stderr=log))
        self.addCleanup(worker.kill)
        wait_until(lambda: "10" in runs.read_text().split(), "the tenth job has started")
        self.server.kill_and_restart()
        hold.unlink()
        self.assertEqual(worker.wait(PATIENCE), 0, (folder / "log").read_text())

        self.assertEqual(runs.read_text().split(), [*map(str, numbers), "-1"])
        self.assertEqual(
            [job.latest_result().return_value for job in jobs], [n * n for n in numbers]
        )
        self.assertEqual(queue.finished_job_registry.count, len(jobs))
        self.assertEqual(queue.failed_job_registry.get_job_ids(), [failing.id])
        self.assertIn("ValueError: negative", failing.latest_result().exc_string)
        self.assertEqual(connection.type(f"rq:results:{failing.id}"), b"stream")
