// `wrap` in a plain cache-manager, without Nest.

import assert from "node:assert/strict";
import { describe, it } from "node:test";
import { setImmediate as tick, setTimeout as sleep } from "node:timers/promises";
import { Keyv } from "@keyv/redis";
import { createCache, type Options } from "../../src/cache-manager/index.js";
import { currentLoad, request, transaction } from "../../src/index.js";
import { Deferred } from "../../src/waiting.js";
import { Deployment, LONG_MS } from "../deployment.js";
import { noQuery, outside, times } from "../loaders.js";
import { waitUntil } from "../servers.js";
import { bareStore, IS_KEYV_6 } from "./sides.js";

describe("wrap", () => {
  const servers = new Deployment(false);

  function cacheWith(options: Options<Keyv> = {}) {
    const cache = createCache({ stores: [bareStore(servers.url)], ttl: LONG_MS, ...options });
    servers.closeFirst(cache.disconnect);
    return cache;
  }

  /** A query that has begun, and ends when it is told to. */
  function paused<T>(row: T) {
    const [begun, ended] = [new Deferred<undefined>(), new Deferred<undefined>()];
    const query = () => (begun.settle(undefined), ended.promise.then(() => row));
    return { query, begun: begun.promise, end: () => ended.settle(undefined) };
  }

  const isGone = async (key: string) => (await servers.redis.send("GET", key)) === null;

  it("sends one command for a hit, however many callers share it", async () => {
    const cache = cacheWith();
    await cache.wrap("k", () => "row");
    await servers.sendToAll("CONFIG", "RESETSTAT");
    assert.deepEqual(new Set(await times(20, () => cache.wrap("k", noQuery))), new Set(["row"]));
    const [stats] = await servers.sendToAll("INFO", "commandstats");
    assert.deepEqual(String(stats).match(/cmdstat_(?!config)\S+calls=\d+,usec=/gi), [
      "cmdstat_cache.read:calls=1,usec=",
    ]);
    assert.deepEqual(cache.stats.reads, { lease: 1, hit: 1 });
  });

  it("can't undo a del, and gives the new row to a call that follows it", async () => {
    const [cache, old] = [cacheWith(), paused("old")];
    const first = cache.wrap("k", old.query);
    await old.begun;
    await cacheWith().del("k");
    const reads = await servers.calls("cache.read");
    const second = cache.wrap("k", () => "new");
    await waitUntil(async () => (await servers.calls("cache.read")) > reads);
    old.end();
    await first;
    assert.deepEqual([await second, await cache.get("k")], ["new", "new"]);
  });

  it("shares an answer that is an error, or undefined, as cache-manager does", async () => {
    const cache = cacheWith();
    const queries = { missing: 0, empty: 0 };
    const missing = () => (queries.missing++, Promise.reject(new Error("not found")));
    await times(20, () => assert.rejects(cache.wrap("missing", missing), /not found/));
    await times(20, () => cache.wrap("empty", () => void queries.empty++));
    assert.deepEqual(queries, { missing: 1, empty: 1 });
  });

  it("fails only the caller whose query met a passing fault", async () => {
    const cache = cacheWith();
    let queries = 0;
    const conflict = Object.assign(new Error("could not serialize"), { code: "40001" });
    const query = () => (++queries === 1 ? Promise.reject(conflict) : Promise.resolve("row"));
    const rows = await times(10, () => cache.wrap("k", query).catch(() => "failed"));
    assert.deepEqual([rows, queries], [["failed", ...Array<string>(9).fill("row")], 2]);
  });

  it("fails them all after two queries if the fault lasts", async () => {
    const cache = cacheWith();
    let queries = 0;
    const query = () => (
      queries++,
      Promise.reject(Object.assign(new Error("refused"), { code: "ECONNREFUSED" }))
    );
    await times(10, () => assert.rejects(cache.wrap("k", query), /refused/));
    assert.equal(queries, 2);
  });

  it("runs a slow query only a few times, and once when it knows it", async () => {
    const cache = cacheWith();
    for (const [key, most] of [
      ["report:1", 8],
      ["report:2", 1],
    ] as const) {
      let queries = 0;
      const ms = most === 1 ? 500 : 2_300;
      await times(200, () => cache.wrap(key, () => sleep(ms, ++queries)));
      assert(queries <= most, `${queries} queries`);
    }
  });

  it("lets a follower load beside a loader that is stuck", async () => {
    const [cache, stuck] = [cacheWith(), paused("late")];
    const first = cache.wrap("k", stuck.query);
    await stuck.begun;
    assert.deepEqual(
      new Set(await times(10, () => cache.wrap("k", () => "row"))),
      new Set(["row"]),
    );
    stuck.end();
    assert.equal(await first, "row");
  });

  it("gives a value the tags of its parts, whoever has loaded them", async () => {
    const cache = cacheWith();
    const part = () => cache.wrap("part", () => (currentLoad().tag("t"), tick("part")));
    await Promise.all([cache.wrap("page:1", part), cache.wrap("page:2", part)]);
    await cache.wrap("page:3", () => cache.wrap("part", noQuery));
    await cache.invalidateTag("t");
    assert.deepEqual(await servers.redis.send("MGET", "page:1", "page:2", "page:3"), [
      null,
      null,
      null,
    ]);
  });

  it("lets a loader read its own key", async () => {
    const cache = cacheWith({ waitMs: LONG_MS });
    const inner = async () => (await cache.get("k")) ?? cache.wrap("k", () => "row");
    assert.equal(await request(() => cache.wrap("k", () => cache.wrap("k", inner))), "row");
  });

  it("keeps no row that its request may have read before a delete", async () => {
    const cache = cacheWith();
    await cache.get("connected");
    await request(async () => {
      await outside(() => cache.del("k"));
      await cache.wrap("k", () => "old");
    });
    await waitUntil(() => isGone("k"), LONG_MS / 3);
  });

  for (const stores of ["one", "two"]) {
    it(`refreshes once for all processes, with ${stores} levels`, { skip: IS_KEYV_6 }, async () => {
      const events: unknown[] = [];
      const caches = [0, 1, 2].map(() => {
        const levels = [...(stores === "two" ? [new Keyv()] : []), bareStore(servers.url)];
        const cache = cacheWith({
          stores: levels,
          refreshThreshold: 2 * LONG_MS,
          refreshAllStores: true,
        });
        cache.on("refresh", (event) => events.push(event));
        return cache;
      });
      await Promise.all(caches.map((cache) => cache.set("k", "old")));
      const fresh = paused("new");
      const rows = await times(30, async (number) =>
        caches[number % 3]?.wrap("k", fresh.query, 10 * LONG_MS),
      );
      await waitUntil(async () => (await servers.calls("cache.getormark")) === 3);
      fresh.end();
      await waitUntil(() => events.length > 0);
      assert.deepEqual([new Set(rows), events], [new Set(["old"]), [{ key: "k", value: "new" }]]);
      assert.equal(await servers.stat("refresh"), 1);
      assert.match(String(await servers.redis.send("GET", "k")), /new/);
    });
  }

  it("lets no refresh undo a del", { skip: IS_KEYV_6 }, async () => {
    const [cache, old] = [cacheWith({ refreshThreshold: 2 * LONG_MS }), paused("old")];
    await cache.set("k", "older");
    await cache.wrap("k", old.query);
    await old.begun;
    await cache.del("k");
    old.end();
    await waitUntil(async () => (await servers.calls("cache.setj")) === 1);
    assert(await isGone("k"));
  });

  it("serves a stale value while it reloads", async () => {
    const [cache, fresh] = [cacheWith({ staleMs: LONG_MS }), paused("new")];
    await cache.wrap("k", () => "old", 20);
    await waitUntil(() => isGone("k"));
    for (let turn = 0; turn < 2; turn++) assert.equal(await cache.wrap("k", fresh.query), "old");
    fresh.end();
    await waitUntil(async () => (await cache.get("k")) === "new");
    assert(Number(await servers.redis.send("PTTL", "k")) <= LONG_MS);
  });

  it("heeds a gate, a policy, a TTL for nulls and a soft delete", async () => {
    await servers.redis.send("CACHE.BF.ADD", "ids", "1");
    await servers.redis.send("CACHE.BF.READY", "ids");
    const gate = (key: string): [string, string] | null =>
      key.startsWith("id") ? ["ids", key.slice(2)] : null;
    const cache = cacheWith({ gate, nullTtlMs: 5_000, softMs: LONG_MS });
    assert.deepEqual(
      [await cache.wrap("id1", () => "row"), await cache.wrap("id2", noQuery)],
      ["row", null],
    );
    await cache.wrap("null", () => null);
    assert(Number(await servers.redis.send("PTTL", "null")) <= 5_000);
    await cache.del("id1");
    assert.equal(await servers.inspect("id1", "state"), "stale");
    await servers.sendToAll("CACHE.POLICY", "SET", "shed", "RATE", 0);
    await assert.rejects(cache.wrap("shed", noQuery), { name: "Unavailable" });
  });

  it("stores as ever if it may not take leases, and loads while Redis takes no writes", async () => {
    await servers.sendToAll(
      "ACL",
      "SETUSER",
      "few",
      "on",
      ">secret",
      "~*",
      "+@all",
      "-cache.getormark",
    );
    const cache = cacheWith({ stores: [bareStore(servers.url.replace("//", "//few:secret@"))] });
    assert.deepEqual([await cache.wrap("k", () => "row"), await cache.get("k")], ["row", "row"]);
    await servers.refuseWrites();
    assert.equal(await cacheWith().wrap("other", () => "row"), "row");
  });

  it("shows nobody a row that a transaction has loaded, and drops it at a rollback", async () => {
    const [cache, own] = [cacheWith(), paused("uncommitted")];
    const rolledBack = transaction(async (unit) => {
      unit.wrote();
      assert.equal(await cache.wrap("k", own.query), "uncommitted");
      throw new Error("rolled back");
    });
    await own.begun;
    const other = cache.wrap("k", () => "committed");
    own.end();
    await assert.rejects(rolledBack, /rolled back/);
    assert.deepEqual([await other, await cache.get("k")], ["committed", "committed"]);
  });

  it("queries once for many reads that follow a transaction's own del", async () => {
    const cache = cacheWith();
    let queries = 0;
    await transaction(async () => {
      await cache.del("k");
      await outside(() => cache.wrap("k", () => "old"));
      for (let turn = 0; turn < 10; turn++) assert.equal(await cache.wrap("k", () => ++queries), 1);
    });
    assert(await isGone("k"));
  });

  it("keeps no row that was loaded before a transaction's clear was committed", async () => {
    const cache = cacheWith();
    await transaction(async () => {
      await cache.clear();
      await outside(() => cache.wrap("k", () => "old"));
    });
    assert(await isGone("k"));
  });

  it("keeps what a request loads after its own clear or tag", async () => {
    const cache = cacheWith();
    for (const invalidate of [
      cache.clear,
      () => cache.del("k").then(() => cache.invalidateTag("t")),
    ]) {
      // An AGE includes the delay of the lease's reply, so a slow reply rightly makes a fill suspect.
      // One that counted from the request's start would be suspect every time.
      await waitUntil(async () => {
        const before = await servers.stat("fills_suspect");
        await request(async () => {
          await sleep(20);
          await invalidate();
          await sleep(20);
          await cache.wrap("k", () => (currentLoad().tag("t"), "row"));
        });
        return (await servers.stat("fills_suspect")) === before;
      });
    }
  });
});
