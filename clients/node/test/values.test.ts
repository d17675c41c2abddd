// Codecs, a loader's say in what is stored, and writes.

import assert from "node:assert/strict";
import { describe, it } from "node:test";
import { Registry } from "prom-client";
import { Codec, currentLoad } from "../src/index.js";
import { registerCacheMetrics } from "../src/prometheus.js";
import { Deployment, LONG_MS } from "./deployment.js";
import { brokenQuery, KEYS, noQuery, returning, table } from "./loaders.js";

const BINARY = Buffer.from([0xff, 0, 0xfe]);

for (const cluster of [false, true]) {
  describe(`Values ${cluster ? "on a cluster" : "on one server"}`, () => {
    const servers = new Deployment(cluster);
    const withCodec = (codec: Codec<unknown>) => servers.cache({ codec });

    it("gives from a miss what a hit will", async () => {
      const cases: [Codec<unknown>, unknown, unknown][] = [
        [Codec.text(), 42, "42"],
        [Codec.text(), "\uFEFF\uFFFD😀", "\uFEFF\uFFFD😀"],
        [Codec.text(), undefined, null],
        [Codec.bytes(), BINARY, BINARY],
        [Codec.json(), { at: new Date(0), no: undefined }, { at: "1970-01-01T00:00:00.000Z" }],
        [Codec.json(), false, false],
        [Codec.json(), [[1]], [[1]]],
      ];
      for (const [index, [codec, row, result]] of cases.entries()) {
        const [cache, key] = [withCodec(codec), `${index}`];
        assert.deepEqual(await cache.getOrLoad(key, returning(row)), result);
        assert.deepEqual(await cache.getOrLoad(key, noQuery), result);
        assert.deepEqual([...(await cache.getOrLoadMany([key], noQuery))], [[key, result]]);
      }
    });

    it("refuses what the codec would mangle", async () => {
      const cases: [Codec<unknown>, unknown][] = [
        [Codec.text(), {}],
        [Codec.text(), BINARY],
        [Codec.text(), "\uD800"],
        [Codec.bytes(), "text"],
        [Codec.json(), 1n],
        [Codec.json(), noQuery],
      ];
      for (const [codec, row] of cases) {
        const read = withCodec(codec).getOrLoad("goods:1", returning(row));
        await assert.rejects(read, { name: "CodecError", message: /goods:1/ });
      }
      assert.equal(await servers.leases(), 0);
    });

    it("names a batch's one bad row, and stores the rest", async () => {
      const load = async (keys: string[]) => (await table()(keys)).set("goods:3", "\uD800");
      await assert.rejects(servers.cache().getOrLoadMany(KEYS, load), /goods:3/);
      const queries: string[][] = [];
      await servers.cache().getOrLoadMany(KEYS, table(queries));
      assert.deepEqual(queries, [["goods:3"]]);
    });

    it("takes a TTL and tags from the loader", async () => {
      const [cache, queries] = [servers.cache(), new Array<string[]>()];
      await cache.getOrLoadMany(KEYS, (keys) => {
        currentLoad().tag("all");
        currentLoad("goods:1").tag("first");
        currentLoad("goods:2").setTtl(100 * LONG_MS);
        return table()(keys);
      });
      assert(Number(await servers.inspect("goods:1", "fresh_ms")) < 2 * LONG_MS);
      assert(Number(await servers.inspect("goods:2", "fresh_ms")) > 89 * LONG_MS);
      for (const tag of ["first", "all"]) {
        assert.equal(await cache.invalidateTag(tag), "sent");
        await cache.getOrLoadMany(KEYS, table(queries));
      }
      assert.deepEqual(queries, [["goods:1"], KEYS.filter((key) => key !== "goods:1")]);
    });

    for (const ttlMs of [Infinity, 400 * 86_400_000]) {
      it(`overflows no timer with a TTL of ${ttlMs} and waits as long`, async () => {
        const longMs = 400 * 86_400_000;
        const redis = await servers.connect({ timeoutMs: longMs });
        const cache = servers.cache({ ttlMs, waitMs: longMs, maxLoadMs: longMs }, redis);
        const token = await servers.takeLease("k");
        const waiter = cache.getOrLoad("k", returning("row"));
        await servers.waitForStat("waiters", 1);
        await servers.redis.send("CACHE.ABORT", "k", token);
        assert.equal(await waiter, "row");
        const left = Number(await servers.redis.send("PTTL", "k"));
        assert(ttlMs === Infinity ? left === -1 : left > 0.9 * ttlMs - LONG_MS);
      });
    }

    it("invalidates softly, with a lag, and for a caller that has gone", async () => {
      const cache = servers.cache({ lagMs: LONG_MS / 2 });
      for (const key of ["soft", "lagged"]) await cache.put(key, "old");
      await cache.invalidate(["soft"], { softMs: LONG_MS });
      assert.equal(await servers.inspect("soft", "state"), "stale");
      await assert.rejects(cache.invalidate("lagged", { signal: AbortSignal.abort() }));
      assert.equal(await cache.getOrLoad("lagged", returning("replica's")), "replica's");
      assert(Number(await servers.inspect("lagged", "fresh_ms")) <= LONG_MS / 2);
    });

    it("exports reads and loads", async () => {
      const [cache, registry] = [servers.cache(), new Registry()];
      registerCacheMetrics({ goods: cache }, registry);
      for (let turn = 0; turn < 3; turn++) await cache.getOrLoad("k", returning("row"));
      await assert.rejects(cache.getOrLoad("broken", brokenQuery));
      await registry.metrics();
      const text = await registry.metrics();
      assert.match(text, /^cacheguard_client_reads_total{cache="goods",status="hit"} 2$/m);
      assert.match(text, /^cacheguard_client_load_seconds_count{cache="goods"} 2$/m);
      assert.match(text, /^cacheguard_client_failed_loads_total{cache="goods"} 1$/m);
    });

    it("changes nothing after a mistaken argument", async () => {
      const cache = servers.cache();
      await cache.put("k", "row");
      await assert.rejects(cache.invalidate("k", "other" as never), /one array/);
      await assert.rejects(cache.invalidate(["k", undefined as never]), /must be a string/);
      await assert.rejects(cache.invalidate("k", { lagMs: -1 }), /lagMs/);
      await assert.rejects(cache.invalidatePrefix(""), /every key/);
      await assert.rejects(cache.put("k", "x", { tags: "tag" }), /must be a list/);
      await assert.rejects(cache.getOrLoadMany("k", noQuery), /must be a list/);
      await assert.rejects(cache.getOrLoadMany(["a"], returning({} as never)), /a Map/);
      assert.throws(
        () => servers.cache({ refreshInBackground: "false" as never }),
        /true or false/,
      );
      assert.equal(await cache.getOrLoad("k", noQuery), "row");
    });
  });
}
