// Uses ioredis, as it comes, against the given Redis port.

const assert = require("node:assert/strict");
const console = require("node:console");
const process = require("node:process");
const Redis = require("ioredis");

async function main() {
  const [redis, other] = [0, 1].map(() => new Redis(Number(process.argv[2]), "127.0.0.1"));
  const replies = await redis.multi().set("n", 1).incr("n").get("n").exec();
  assert.deepEqual(replies, [[null, "OK"], [null, 2], [null, "2"]]);

  await redis.watch("n");
  await other.incr("n");
  assert.equal(await redis.multi().set("n", 0).exec(), null);
  await assert.rejects(redis.multi().incr("n").hset("h", "f", 1).exec(), /EXECABORT/);
  assert.equal(await redis.get("n"), "3");

  await Promise.all([redis.quit(), other.quit()]);
  console.log("ok");
}

main();
