// Calls that share a signal, or whose callers have stopped waiting.

import assert from "node:assert/strict";
import { getEventListeners } from "node:events";
import { describe, it } from "node:test";
import { type Connections, keepGate } from "../src/index.js";
import { Deferred } from "../src/waiting.js";
import { Deployment } from "./deployment.js";
import { forEver, noQuery, times } from "./loaders.js";
import { waitUntil } from "./servers.js";

describe("A signal", () => {
  const servers = new Deployment(false);

  it("has one listener for all its calls, and none after them", async () => {
    const [cache, controller] = [servers.cache(), new AbortController()];
    const { signal } = controller;
    const listeners = () => getEventListeners(signal, "abort").length;
    await times(20, (number) => cache.getOrLoad(`done:${number}`, () => "row", { signal }));
    assert.equal(listeners(), 0);
    const calls = times(20, (number) =>
      assert.rejects(cache.getOrLoad(`${number % 10}`, forEver, { signal }), {
        name: "AbortError",
      }),
    );
    await servers.waitForStat("waiters", 10);
    const during = listeners();
    controller.abort();
    await calls;
    await waitUntil(async () => (await servers.leases()) === 0);
    assert.deepEqual([during, listeners()], [1, 0]);
  });

  it("frees no place in an outage while its loader still runs", async () => {
    const [redis, proxy] = await servers.proxied({ maxOutageLoads: 1 });
    const cache = servers.cache({ onOutage: "load" }, redis);
    const [controller, query] = [new AbortController(), new Deferred<string>()];
    proxy.go("down");
    const loader = () => (controller.abort(), query.promise);
    await assert.rejects(cache.getOrLoad("a", loader, { signal: controller.signal }));
    const hasty = servers.cache({ onOutage: "load", waitMs: 0 }, redis);
    await assert.rejects(hasty.getOrLoad("b", noQuery), { status: "shed" });
    query.settle("row");
    assert.equal(await cache.getOrLoad("b", () => "row"), "row");
  });

  it("frees a hung loader's place in an outage after maxLoadMs", async () => {
    const [redis, proxy] = await servers.proxied({ maxOutageLoads: 1 });
    const cache = servers.cache({ onOutage: "load", maxLoadMs: 50 }, redis);
    const controller = new AbortController();
    proxy.go("down");
    const loader = () => (controller.abort(), forEver());
    await assert.rejects(cache.getOrLoad("k", loader, { signal: controller.signal }));
    assert.equal(await cache.getOrLoad("k", () => "row"), "row");
  });

  const gateOf = (redis: Connections) => keepGate(redis, "k", forEver, { expectedIds: 10 });
  const writes: Record<string, (redis: Connections, signal: AbortSignal) => Promise<unknown>> = {
    put: (redis, signal) => servers.cache({}, redis).put("k", "row", { signal }),
    invalidate: (redis, signal) => servers.cache({}, redis).invalidate("k", { signal, lagMs: 1e6 }),
    add: (redis, signal) => gateOf(redis).add(1, signal),
  };
  for (const [name, write] of Object.entries(writes)) {
    it(`doesn't stop ${name}, even if the connections are closed next`, async () => {
      const redis = await servers.connect();
      await assert.rejects(write(redis, AbortSignal.abort()), { name: "AbortError" });
      await redis.close();
      assert.notEqual(String(await servers.redis.send("TYPE", "k")), "none");
    });

    it(`leaves a failure of ${name} to onError`, async () => {
      const [redis, proxy] = await servers.proxied({ maxQueued: 0 });
      proxy.go("down");
      await assert.rejects(write(redis, AbortSignal.abort()), { name: "AbortError" });
      await redis.close();
      assert.match(String(servers.reported), /RedisDown/);
    });
  }

  it("may be left out with null, as a caller may", async () => {
    assert.equal(await servers.cache().getOrLoad("k", () => "row", null as never), "row");
  });
});
