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

  const becomes = (value: string) =>
    waitUntil(async () => (await local.getOrLoad("k", returning("loaded"))) === value);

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
