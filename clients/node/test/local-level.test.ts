import assert from "node:assert/strict";
import { describe, it } from "node:test";
import { Cache } from "../src/index.js";
import { Deployment, LONG_MS } from "./deployment.js";
import { noQuery, returning } from "./loaders.js";
import { waitUntil } from "./servers.js";

describe("the local level", () => {
  const servers = new Deployment(false);
  let local: Cache;

  function open(localEntries = 100) {
    local = new Cache(servers.redis, {
      ttlMs: LONG_MS,
      localEntries,
      localMaxAgeMs: 100 * LONG_MS,
    });
  }

  async function isKeptLocally(key: string, value: string | null) {
    assert.equal(await local.getOrLoad(key, noQuery), value);
    await servers.sendToAll("CACHE.RESETSTATS");
    assert.equal(await local.getOrLoad(key, noQuery), value);
    return (await servers.stat("hit")) + (await servers.stat("null")) === 0;
  }

  const becomes = (value: string) =>
    waitUntil(async () => (await local.getOrLoad("k", returning("loaded"))) === value);

  async function trackingClientId() {
    const id = /^id=(\d+) .* flags=t /m.exec(
      String(await servers.sendToAll("CLIENT", "LIST")),
    )?.[1];
    return id ?? assert.fail("No client is tracking");
  }

  it("keeps loaded rows and absences in the process", async () => {
    open();
    for (const row of ["row", null]) {
      assert.equal(await local.getOrLoad(String(row), returning(row)), row);
      assert(await isKeptLocally(String(row), row));
    }
  });

  for (const [change, value] of [
    [["CACHE.SETJ", "k", "new", "PERSIST"], "new"],
    [["CACHE.INVALIDATE", "k"], "loaded"],
    [["CACHE.INVALIDATE", "k", "SOFT", "1h"], "loaded"],
    [["FLUSHALL"], "loaded"],
  ] as const) {
    it(`drops a value after another client's ${change.join(" ")}`, async () => {
      open();
      await servers.redis.send("SET", "k", "old");
      assert(await isKeptLocally("k", "old"));
      await servers.sendToAll(...change);
      await becomes(value);
    });
  }

  // With a stale window the key lives on, so the server sends nothing when its fresh time ends.
  for (const window of [[], ["STALE", "forever"]]) {
    it(`drops a value when it ${window.length ? "turns stale" : "expires"}`, async () => {
      open();
      await servers.redis.send("CACHE.SETJ", "k", "old", "PX", 2_000, ...window);
      assert(await isKeptLocally("k", "old"));
      await becomes("loaded");
    });
  }

  it("drops everything with a lost connection, and tracks again on the next", async () => {
    open();
    await servers.redis.send("SET", "k", "old");
    assert(await isKeptLocally("k", "old"));
    await servers.sendToAll("CLIENT", "KILL", "ID", await trackingClientId());
    await servers.redis.send("SET", "k", "unannounced");
    await becomes("unannounced");

    await waitUntil(() => isKeptLocally("k", "unannounced"));
    await servers.redis.send("SET", "k", "announced");
    await becomes("announced");
  });

  it("doesn't keep a reply that an invalidation follows at once", async () => {
    open();
    for (let round = 0; round < 200; round++) {
      await servers.redis.send("SET", "k", "old");
      await Promise.all([local.getOrLoad("k", noQuery), servers.redis.send("SET", "k", "new")]);
      await becomes("new");
    }
  });

  it("drops the oldest entry past localEntries", async () => {
    open(2);
    await servers.redis.send("MSET", "a", "row", "b", "row", "c", "row");
    for (const key of ["a", "b", "c"]) await local.getOrLoad(key, noQuery);
    await servers.sendToAll("CACHE.RESETSTATS");
    for (const key of ["c", "b", "a"]) await local.getOrLoad(key, noQuery);
    assert.equal(await servers.stat("hit"), 1);
  });
});
