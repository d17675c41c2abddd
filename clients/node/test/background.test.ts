// What goes on between calls: refreshes, gates and the local level.

import assert from "node:assert/strict";
import { AsyncLocalStorage } from "node:async_hooks";
import { describe, it } from "node:test";
import { type Cache, Codec, currentLoad, type Gate, keepGate } from "../src/index.js";
import { Deployment, LONG_MS } from "./deployment.js";
import { forEver, noQuery, returning, times } from "./loaders.js";
import { waitUntil } from "./servers.js";

for (const cluster of [false, true]) {
  const where = cluster ? "on a cluster" : "on one server";

  describe(`Refreshes ${where}`, () => {
    const servers = new Deployment(cluster);

    it("are bounded, and the rest give their leases back", async () => {
      const cache = servers.cache({}, await servers.connect({ maxRefreshes: 3 }));
      await times(500, (number) => servers.storeStale(`k${number}`));
      let started = 0;
      for (let number = 0; number < 500; number++) {
        assert.equal(await cache.getOrLoad(`k${number}`, () => (started++, forEver())), "old");
      }
      await waitUntil(async () => (await servers.leases()) === 3, LONG_MS / 2);
      assert.equal(started, 3);
    });

    it("see their caller's context, and closing waits for them", async () => {
      await servers.storeStale("k");
      const [redis, tenant] = [await servers.connect(), new AsyncLocalStorage<string>()];
      const load = () => waitUntil(() => redis.client.isClosed).then(() => tenant.getStore());
      await tenant.run("acme", () => servers.cache({}, redis).getOrLoad("k", load));
      await redis.close();
      assert.equal(await servers.redis.send("GET", "k"), "acme");
    });

    it("don't hold up closing for long", async () => {
      await servers.storeStale("k");
      const redis = await servers.connect({ timeoutMs: 1_000 });
      await servers.cache({}, redis).getOrLoad("k", forEver);
      await redis.close();
      assert.equal(await servers.leases(), 0);
    });
  });

  describe(`A gate ${where}`, () => {
    const servers = new Deployment(cluster);
    const sized = { expectedIds: 100_000 };

    it("is built once, and again after a flush", async () => {
      let listings = 0;
      const listIds = () => (listings++, Array(2_500).keys());
      keepGate(await servers.connect(), "ids", listIds, sized);
      const gate = keepGate(servers.redis, "ids", listIds, sized);
      for (const builds of [1, 2]) {
        await waitUntil(() => gate.isReady());
        assert.equal(
          await servers.cache({ gate }).getOrLoad("goods:2499", returning("row")),
          "row",
        );
        assert.equal(await servers.cache({ gate }).getOrLoad("goods:made-up", noQuery), null);
        assert.equal(listings, builds);
        await servers.sendToAll("FLUSHALL");
      }
    });

    it("misses no id that is committed during a build", async () => {
      let [isListed, isCommitted] = [false, false];
      async function* listIds() {
        isListed = true;
        await waitUntil(() => isCommitted);
        yield 1;
      }
      const gate = keepGate(servers.redis, "ids", listIds, sized);
      await waitUntil(() => isListed);
      await gate.adding(2, () => servers.sendToAll("FLUSHALL"));
      isCommitted = true;
      await waitUntil(() => gate.isReady());
      for (const key of ["goods:1", "goods:2"]) {
        assert.equal(await servers.cache({ gate }).getOrLoad(key, returning("row")), "row");
      }
    });

    it("hides no row whose key has no id", async () => {
      const idOf = (key: string) => /^goods:(\d+)$/.exec(key)?.[1] as string;
      const kept = keepGate(servers.redis, "{a}ids", () => [1], { ...sized, idOf });
      await waitUntil(() => kept.isReady());
      const own: Gate = (key) => ["{a}ids", idOf(key)];
      for (const [number, gate] of [kept, own].entries()) {
        for (const key of [`{a}list${number}`, `{b}list${number}`]) {
          assert.equal(await servers.cache({ gate }).getOrLoad(key, returning("row")), "row");
        }
      }
    });

    it("hides nothing if it is given rows in place of ids", async () => {
      const gate = keepGate(servers.redis, "ids", () => [{ id: 1 } as never], sized);
      await waitUntil(() => String(servers.reported).includes("Could not build the gate ids"));
      assert.equal(await servers.cache({ gate }).getOrLoad("goods:1", returning("row")), "row");
    });
  });

  describe(`The local level ${where}`, () => {
    const servers = new Deployment(cluster);
    const localEntries = 100;

    async function keep<V>(cache: Cache<V>, row: V) {
      const before = cache.stats.reads.local;
      const load = () => (currentLoad().tag("t"), row);
      await waitUntil(() =>
        cache.getOrLoad("k", load).then(() => cache.stats.reads.local !== before),
      );
    }

    it("forgets a key that ends in half of a surrogate pair", async () => {
      const [cache, key] = [servers.cache({ localEntries }), "search:😀".slice(0, -1)];
      await times(3, () => cache.getOrLoad(key, () => "old"));
      await cache.getOrLoad(key, noQuery);
      await servers.cache({}, await servers.connect()).invalidate(key);
      await waitUntil(async () => (await cache.getOrLoad(key, () => "new")) === "new", LONG_MS / 3);
    });

    it("lets no caller alter another's value", async () => {
      const cache = servers.cache({ localEntries, codec: Codec.bytes() });
      await keep(cache, Buffer.from("row"));
      (await cache.getOrLoad("k", noQuery))?.fill(0);
      assert.equal(String(await cache.getOrLoad("k", noQuery)), "row");
    });
  });
}
