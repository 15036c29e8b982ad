// BullMQ finishes every job, although the server is killed while its workers are busy.
// other_languages.py runs this.
import assert from "node:assert/strict";
import { once } from "node:events";
import { setTimeout as sleep } from "node:timers/promises";
import { FlowProducer, Queue, QueueEvents, Worker } from "bullmq";

const JOBS = 2000;
const connection = { host: "127.0.0.1", port: Number(process.argv[2]) };
const queue = new Queue("squares", { connection });
const flows = new FlowProducer({ connection });
const events = new QueueEvents("squares", { connection, lastEventId: "0" });

// Some jobs are delayed, some have a priority, and some fail at their first attempt.
const jobs = await queue.addBulk(
  Array.from({ length: JOBS }, (_, n) => ({
    name: "square",
    data: { n },
    opts: { attempts: 3, delay: n % 10 === 1 ? 300 : 0, priority: n % 10 === 2 ? 5 : 0 },
  })),
);
const flow = await flows.add({
  name: "sum",
  queueName: "squares",
  children: [3, 4].map((n) => ({ name: "square", queueName: "squares", data: { n } })),
});
const total = JOBS + 3;

const announced = new Set();
events.on("completed", ({ jobId }) => announced.add(jobId));

// A job that a worker was taking when the server died is found again once its lock has lapsed.
const worker = new Worker(
  "squares",
  async (job) => {
    if (job.name === "sum") return Object.values(await job.getChildrenValues()).reduce((a, b) => a + b);
    if (job.data.n % 100 === 50 && job.attemptsMade === 0) throw new Error("try again");
    await sleep(5);
    return job.data.n ** 2;
  },
  { connection, concurrency: 8, lockDuration: 3000, stalledInterval: 1000, maxStalledCount: 5 },
);
// Each of these reports the lost connection.
for (const client of [queue, flows, events, worker]) client.on("error", () => {});

while (announced.size < JOBS / 10) await sleep(1);
console.log("kill the server");
await once(process.stdin, "data");
process.stdin.destroy();
while (announced.size < total) await sleep(20);

assert.equal(await queue.getCompletedCount(), total);
assert.equal(await queue.getJobCountByTypes("waiting", "active", "delayed", "prioritized", "failed"), 0);
for (const [n, job] of jobs.entries()) assert.equal((await queue.getJob(job.id)).returnvalue, n * n);
assert.equal((await queue.getJob(flow.job.id)).returnvalue, 25);

await Promise.all([worker, events, flows, queue].map((client) => client.close()));
console.log("passed");
