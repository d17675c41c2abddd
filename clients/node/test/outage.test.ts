// Redis is down, or silent.

import assert from "node:assert/strict";
import { describe, it } from "node:test";
import { setTimeout as sleep } from "node:timers/promises";
import { RedisDown } from "../src/index.js";
import { Deployment, LONG_MS } from "./deployment.js";
import { KEYS, table, times } from "./loaders.js";
import { waitUntil } from "./servers.js";

describe("An outage", () => {
  const servers = new Deployment(false);

  it("bounds the queue", async () => {
    const [redis, proxy] = await servers.proxied({ maxQueued: 2 });
    proxy.go("down");
    assert.equal(await servers.cache({}, redis).invalidate(["a", "b", "a"]), "queued");
    await assert.rejects(servers.cache({}, redis).invalidate("c"), /this one is lost/);
  });

  for (const state of ["down", "silent"] as const) {
    it(
      `lets loads go on within their bound while Redis is ${state}`,
      { timeout: LONG_MS },
      async () => {
        const [redis, proxy] = await servers.proxied({ timeoutMs: 1_000, maxOutageLoads: 2 });
        const cache = servers.cache({ onOutage: "load" }, redis);
        proxy.go(state);
        const running = new Set<string>();
        const read = (key: string) =>
          cache.getOrLoad(key, async () => {
            assert(!running.has(key) && running.add(key).size <= 2);
            await sleep(2);
            running.delete(key);
            return key;
          });
        assert.deepEqual(await times(10, () => Promise.all(KEYS.map(read))), Array(10).fill(KEYS));
        // These would take 100 time-outs, which is more than the test is given.
        for (let turn = 0; turn < 100; turn++) assert.equal(await read("k"), "k");
        assert.equal((await cache.getOrLoadMany(KEYS, table())).get("goods:1"), "goods:1");
        proxy.go("up");
        await waitUntil(() =>
          read("after").then(
            async () => (await servers.redis.send("GET", "after").catch(() => null)) === "after",
          ),
        );
      },
    );
  }

  it("doesn't repeat the user's own command", async () => {
    const [redis, proxy] = await servers.proxied();
    proxy.loseReplyTo("INCR");
    await assert.rejects(redis.send("INCR", "count"), RedisDown);
    assert.equal(await redis.send("GET", "count"), "1");
  });
});
