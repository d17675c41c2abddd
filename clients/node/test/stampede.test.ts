// Many callers and one key.

import assert from "node:assert/strict";
import { describe, it } from "node:test";
import { setImmediate as tick, setTimeout as sleep } from "node:timers/promises";
import { currentLoad, withLock } from "../src/index.js";
import { Deployment, LONG_MS } from "./deployment.js";
import { forEver, KEYS, returning, table, times } from "./loaders.js";
import { waitUntil } from "./servers.js";

for (const cluster of [false, true]) {
  describe(`A stampede ${cluster ? "on a cluster" : "on one server"}`, () => {
    const servers = new Deployment(cluster);

    it("serves everyone a key that is invalidated during every load", async () => {
      const caches = [servers.cache(), servers.cache({}, await servers.connect())];
      let queries = 0;
      const load = async () => {
        queries++;
        await sleep(20);
        await servers.redis.send("CACHE.INVALIDATE", "k");
        return "row";
      };
      const rows = await Promise.all(caches.map((it) => times(100, () => it.getOrLoad("k", load))));
      assert.deepEqual(new Set(rows.flat()), new Set(["row"]));
      assert(queries < 50);
    });

    for (const localEntries of [0, 10]) {
      for (const by of ["key", "tag"]) {
        it(`is never older than an invalidation by ${by}, with ${localEntries} local`, async () => {
          const cache = servers.cache({ localEntries });
          let [committed, invalidated, turn] = [0, 0, 0];
          const pause = () => sleep([0, 1, 10][turn++ % 3]);
          const load = () => {
            currentLoad().tag("rows");
            return pause().then(returning(`${committed}`));
          };
          const seen = new Set<number>();
          const readers = times(8, async () => {
            while (invalidated < 80) {
              const floor = invalidated;
              const version = Number(await cache.getOrLoad("k", load));
              assert(version >= floor, `read ${version} after ${floor}`);
              seen.add(version);
              await tick();
            }
          });
          while (committed < 80) {
            committed++;
            await (by === "key" ? cache.invalidate("k") : cache.invalidateTag("rows"));
            invalidated = committed;
            await pause();
          }
          await readers;
          assert(seen.size > 1);
        });
      }
    }

    for (const means of ["the call's signal", "the loader's own AbortError"]) {
      it(`hands the key to a waiter after ${means}`, async () => {
        const [cache, abort] = [servers.cache({ leaseMs: 2 * LONG_MS }), new AbortController()];
        const { signal } = abort;
        const loading = means.includes("call")
          ? cache.getOrLoad("k", forEver, { signal })
          : cache.getOrLoad("k", () => sleep(2 * LONG_MS, "", { signal }));
        const waiters = times(50, () => cache.getOrLoad("k", returning("row")));
        await servers.waitForStat("waiters", 1);
        abort.abort();
        await assert.rejects(loading, { name: "AbortError" });
        assert.deepEqual(new Set(await waiters), new Set(["row"]));
        assert.equal(cache.stats.loads, 2);
      });
    }

    for (const call of ["a read", "a page", "a lock"]) {
      it(`leaves nothing held when ${call} is aborted at any step`, async () => {
        const cache = servers.cache({ leaseMs: 2 * LONG_MS });
        const work = (key: string, signal?: AbortSignal): Promise<unknown> => {
          if (call === "a read") return cache.getOrLoad(key, () => tick("row"), { signal });
          const keys = KEYS.map((part) => key + part);
          if (call === "a page") return cache.getOrLoadMany(keys, table(), { signal });
          return withLock(servers.redis, key, () => tick(), {
            ttlMs: 2 * LONG_MS,
            waitMs: LONG_MS,
            signal,
          });
        };
        for (let steps = 0; steps < 30; steps++) {
          const abort = new AbortController();
          const rivals = Promise.allSettled([1, 2].map(() => work(`k${steps}`, abort.signal)));
          const patient = work(`k${steps}`);
          for (let step = 0; step < steps; step++) await tick();
          abort.abort();
          await Promise.all([rivals, patient]);
        }
        const held = async () =>
          call === "a lock" ? (await servers.keys()).length : servers.leases();
        await waitUntil(async () => (await held()) === 0, LONG_MS / 2);
      });
    }
  });
}
