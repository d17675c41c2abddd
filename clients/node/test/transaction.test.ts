// Transactions and the work that they start. The rest of what a transaction does is in clients/spec.

import assert from "node:assert/strict";
import { describe, it } from "node:test";
import { transaction } from "../src/index.js";
import { Deferred } from "../src/waiting.js";
import { Deployment } from "./deployment.js";
import { returning } from "./loaders.js";

describe("A transaction", () => {
  const servers = new Deployment(false);

  it("can still roll back once the one that it began in has ended", async () => {
    const cache = servers.cache();
    const [begun, outerEnded] = [new Deferred<undefined>(), new Deferred<undefined>()];
    async function inner() {
      await cache.put("before", "uncommitted");
      begun.settle(undefined);
      await outerEnded.promise;
      await cache.put("after", "uncommitted");
      await cache.getOrLoad("loaded", returning("uncommitted"));
      throw new Error("rolled back");
    }
    const { rest } = await transaction(async () => {
      const started = transaction(inner);
      await begun.promise;
      return { rest: started };
    });
    outerEnded.settle(undefined);
    await assert.rejects(rest, /rolled back/);
    assert.deepEqual(await servers.redis.send("MGET", "before", "after", "loaded"), [
      null,
      null,
      null,
    ]);
  });
});
