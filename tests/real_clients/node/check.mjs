// node-redis in RESP3, with its client-side cache. See ../other_languages.py.
import assert from "node:assert/strict";
import { once } from "node:events";
import { setTimeout as sleep } from "node:timers/promises";
import { createClient } from "redis";

async function connect(options = {}) {
  const socket = { host: "127.0.0.1", port: Number(process.argv[2]), reconnectStrategy: () => 20 };
  const client = createClient({ RESP: 3, socket, ...options });
  client.on("error", () => {}); // a lost connection; it reconnects by itself
  return client.connect();
}

async function until(condition) {
  while (!(await condition())) await sleep(10);
}

const client = await connect({ name: "shop" });
const cached = await connect({ clientSideCache: { maxEntries: 100 } });
const subscriber = await connect();
const heard = [];
await subscriber.subscribe("news", (message) => heard.push(message));

async function checkInvalidation(value) {
  await client.set("price", value);
  await until(async () => (await cached.get("price")) === value);
  const hits = cached.clientSideCache.stats().hitCount;
  assert.equal(await cached.get("price"), value);
  assert.equal(cached.clientSideCache.stats().hitCount, hits + 1);
}

async function checkMessage(text) {
  await until(async () => (await client.publish("news", text)) === 1);
  await until(() => heard.includes(text));
}

await client.set("page", "html", { expiration: { type: "EX", value: 1000 } });
await client.hSet("session", { user: "7" });
await client.zAdd("scores", { value: "a", score: 1.5 });
assert.deepEqual(await client.multi().incr("visits").expire("visits", 1000).exec(), [1, 1]);
await checkInvalidation("1");
await checkInvalidation("2");
await checkMessage("before");

console.log("kill the server");
await once(process.stdin, "data");
process.stdin.destroy();
const clients = [client, cached, subscriber];
await until(async () => (await Promise.allSettled(clients.map((c) => c.ping()))).every((r) => r.value));

assert.deepEqual(await client.mGet(["page", "absent"]), ["html", null]);
assert.ok((await client.ttl("page")) > 0);
assert.deepEqual({ ...(await client.hGetAll("session")) }, { user: "7" });
assert.equal(await client.zScore("scores", "a"), 1.5);
assert.equal(await client.eval("return redis.call('INCR', KEYS[1])", { keys: ["visits"] }), 2);
assert.equal(await client.clientGetName(), "shop");
await checkInvalidation("3");
await checkInvalidation("4");
await checkMessage("after");
await client.flushAll();
await until(async () => (await cached.get("price")) === null);

for (const each of clients) each.destroy();
console.log("passed");
