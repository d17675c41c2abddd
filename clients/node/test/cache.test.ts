// What is reported, and replies and options that are out of the ordinary.

import assert from "node:assert/strict";
import { describe, it } from "node:test";
import { Deployment } from "./deployment.js";
import { brokenQuery, KEYS, noQuery, returning, table } from "./loaders.js";
import { waitUntil } from "./servers.js";

for (const cluster of [false, true]) {
  describe(cluster ? "Cache on a cluster" : "Cache on one server", () => {
    const servers = new Deployment(cluster);

    const cache = servers.cache.bind(servers);

    it("reports a failed refresh and keeps the value", async () => {
      await servers.storeStale("k");
      assert.equal(await cache().getOrLoad("k", brokenQuery), "old");
      await waitUntil(() => String(servers.reported).includes("the database is down"));
      assert(Number(await servers.inspect("k", "retry_ms")) > 0);
      assert.equal(await cache().getOrLoad("k", noQuery), "old");
    });

    it("treats an unknown status like shed", async () => {
      servers.redis.client.router.send = () => Promise.resolve(["novel", "spare", "token", 7]);
      await assert.rejects(cache().getOrLoad("k", noQuery), {
        status: "novel",
        fallback: "spare",
        retryMs: 7,
      });
    });

    it("returns the row when its fill is refused", async () => {
      const load = () => servers.refuseWrites().then(returning("row"));
      assert.equal(await cache().getOrLoad("k", load), "row");
      assert.match(String(servers.reported), /NOREPLICAS/);
    });

    it("gives every node the URL's password", async () => {
      await servers.sendToAll("CONFIG", "SET", "requirepass", "p@ss");
      const url = servers.redis.options.url.replace("//", "//:p%40ss@");
      const found = await cache({}, await servers.connect({ url })).getOrLoadMany(KEYS, table());
      assert.equal(found.size, KEYS.length);
    });

    it("refuses bad options", () => {
      assert.throws(() => cache({ ttlMs: 0 }), /ttlMs must be/);
      assert.throws(() => cache({ waitMs: 0.5 }), /waitMs must be/);
    });
  });
}
