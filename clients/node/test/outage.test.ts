// Redis is down, or silent.

import assert from "node:assert/strict";
import { describe, it } from "node:test";
import { setTimeout as sleep } from "node:timers/promises";
import { type Cache, RedisDown, withLock } from "../src/index.js";
import { Deployment, LONG_MS } from "./deployment.js";
import { KEYS, noQuery, returning, table, times } from "./loaders.js";
import { waitUntil } from "./servers.js";

describe("An outage", () => {
  const servers = new Deployment(false);

  for (const [how, invalidate] of Object.entries<(cache: Cache) => Promise<unknown>>({
    key: (cache) => cache.invalidate("k"),
    tag: (cache) => cache.invalidateTag("t"),
    prefix: (cache) => cache.invalidatePrefix("k"),
    put: (cache) => cache.put("k", "new"),
  })) {
    for (const readsFirst of [true, false]) {
      it(`keeps an invalidation by ${how} ${readsFirst ? "for the next read" : "until it ends"}`, async () => {
        const [redis, proxy] = await servers.proxied();
        const cache = servers.cache({ localEntries: 10 }, redis);
        await cache.put("k", "old", { tags: ["t"] });
        assert.equal(await cache.getOrLoad("k", noQuery), "old");
        proxy.go("down");
        assert.equal(await invalidate(cache), "queued");
        await assert.rejects(cache.getOrLoad("k", noQuery), RedisDown);
        proxy.go("up");
        if (!readsFirst)
          await waitUntil(async () => (await servers.inspect("k", "state")) === "absent");
        assert.equal(await cache.getOrLoad("k", returning("new")), "new");
      });
    }
  }

  it("hides a value that can still be read but not invalidated", async () => {
    const cache = servers.cache();
    await cache.put("k", "old");
    await servers.refuseWrites("NOREPLICAS");
    assert.equal(await cache.invalidate("k"), "queued");
    await assert.rejects(cache.getOrLoadMany(["k"], noQuery), /still queued/);
  });

  it("bounds the queue", async () => {
    const [redis, proxy] = await servers.proxied({ maxQueued: 2 });
    proxy.go("down");
    assert.equal(await servers.cache({}, redis).invalidate(["a", "b", "a"]), "queued");
    await assert.rejects(servers.cache({}, redis).invalidate("c"), /this one is lost/);
  });

  it("leaves the queue's room to invalidations, however many locks were tried", async () => {
    const [redis, proxy] = await servers.proxied({ maxQueued: 2 });
    proxy.go("down");
    await times(5, () => assert.rejects(withLock(redis, "job", noQuery), RedisDown));
    await waitUntil(() => servers.reported.length === 3);
    assert.equal(await servers.cache({}, redis).invalidate(["a", "b"]), "queued");
    await assert.rejects(servers.cache({}, redis).invalidate("c"), /this one is lost/);
  });

  it("holds no invalidation behind one that a full server has no room for", async () => {
    const cache = servers.cache();
    await cache.put("k", "old");
    await servers.refuseWrites("OOM");
    assert.equal(await cache.invalidate("missing", { lagMs: LONG_MS }), "queued");
    assert.equal(await cache.put("k", "new"), "queued");
    await waitUntil(async () => (await servers.keys()).length === 0, LONG_MS / 3);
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

  it("returns a row though Redis goes during its load", async () => {
    const [redis, proxy] = await servers.proxied();
    const load = () => (proxy.go("down"), "row");
    assert.equal(await servers.cache({}, redis).getOrLoad("k", load), "row");
  });

  it("empties the local level when Redis goes silent", async () => {
    const [redis, proxy] = await servers.proxied({ timeoutMs: 1_000 });
    const cache = servers.cache({ localEntries: 10, onOutage: "load" }, redis);
    await waitUntil(() => cache.getOrLoad("k", () => "old").then(() => !!cache.stats.reads.local));
    proxy.go("silent");
    await waitUntil(async () => (await cache.getOrLoad("k", () => "new")) === "new", LONG_MS / 2);
  });

  it("doesn't repeat the user's own command", async () => {
    const [redis, proxy] = await servers.proxied();
    proxy.loseReplyTo("INCR");
    await assert.rejects(redis.send("INCR", "count"), RedisDown);
    assert.equal(await redis.send("GET", "count"), "1");
  });
});
