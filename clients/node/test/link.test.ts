// What a new connection costs.

import assert from "node:assert/strict";
import { describe, it } from "node:test";
import { RedisClient } from "redis";
import { Deployment } from "./deployment.js";
import { KEYS } from "./loaders.js";

describe("A new connection", () => {
  const servers = new Deployment(true);

  it("makes node-redis build no new class, whichever node it is to", async (test) => {
    async function readEverywhere(): Promise<void> {
      const cache = servers.cache({ localEntries: 1 }, await servers.connect());
      for (const key of KEYS) await cache.getOrLoad(key, () => "row");
    }
    await readEverywhere();
    const factory = test.mock.method(RedisClient, "factory");
    await readEverywhere();
    assert.equal(factory.mock.callCount(), 0);
  });
});
