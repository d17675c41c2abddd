// Stores whose own client is a cluster's or Sentinel's, or has a login.

import assert from "node:assert/strict";
import { describe, it } from "node:test";
import * as adapters from "@keyv/redis";
import { createCache } from "../../src/cache-manager/index.js";
import { currentLoad, request, transaction } from "../../src/index.js";
import { Deployment, LONG_MS } from "../deployment.js";
import { KEYS, noQuery, outside, times } from "../loaders.js";
import { HOST, type Server, startServer, waitUntil } from "../servers.js";

type Connect = ConstructorParameters<typeof adapters.default>[0];

function cacheOn(servers: Deployment, connect: Connect) {
  const store = new adapters.Keyv({ store: new adapters.default(connect) });
  store.on("error", () => undefined);
  const cache = createCache({ stores: [store], ttl: LONG_MS, onError: () => undefined });
  servers.closeFirst(cache.disconnect);
  return cache;
}

async function assertProtects(cache: ReturnType<typeof cacheOn>): Promise<void> {
  for (const key of KEYS) {
    await cache.wrap(key, () => outside(() => cache.del(key)).then(() => "old"));
    assert.equal(await cache.wrap(key, () => (currentLoad().tag("t"), "new")), "new");
  }
  await times(KEYS.length, (number) => cache.wrap(`goods:${number}`, noQuery));
  await cache.invalidateTag("t");
  await request(async () => {
    assert(!(await cache.mget(KEYS)).some(Boolean));
    await outside(() => Promise.all(KEYS.map((key) => cache.del(key))));
    await Promise.all(KEYS.map((key) => cache.set(key, "old")));
  });
  await waitUntil(async () => !(await cache.mget(KEYS)).some(Boolean), LONG_MS / 3);
  await transaction(async () => {
    await cache.del("k");
    await outside(() => cache.wrap("k", () => "old"));
  });
  assert.equal(await cache.wrap("k", () => (currentLoad().tag("t"), "new")), "new");
  await cache.clear();
  assert.equal((await cache.get("k")) ?? null, null);
}

describe("A store on a cluster", () => {
  const servers = new Deployment(true);

  it("is protected, with its login", async () => {
    await servers.sendToAll("ACL", "SETUSER", "shop", "on", ">secret", "~*", "+@all");
    const defaults = { username: "shop", password: "secret" };
    await assertProtects(cacheOn(servers, { rootNodes: [{ url: servers.url }], defaults }));
    const lines = String(await servers.sendToAll("CLIENT", "LIST"));
    assert.doesNotMatch(lines, /cmd=cache\.(setj|getormark|changed) user=default/);
  });
});

describe("A store on one server", () => {
  const servers = new Deployment(false);

  it("is protected, with its login and database", async () => {
    await servers.sendToAll("CONFIG", "SET", "requirepass", "p@ss");
    await assertProtects(cacheOn(servers, `${servers.url.replace("//", "//:p%40ss@")}/3`));
    assert.deepEqual(await servers.keys(), []);
  });

  it("is protected again after it has been disconnected", async () => {
    const cache = cacheOn(servers, servers.url);
    await cache.set("k", "row");
    await cache.disconnect();
    await assertProtects(cache);
  });

  it(
    "is protected under Sentinel, also after a failover",
    { skip: !("createSentinel" in adapters) },
    async () => {
      const started = async (...wanted: Parameters<typeof startServer>) => {
        const server = await startServer(...wanted);
        servers.closeFirst(() => server.stop());
        return server;
      };
      // Sentinel closes the connections of a server whose role it changes.
      const says = (server: Server, text: RegExp, ...command: string[]) =>
        waitUntil(async () => text.test(String(await server.send(...command).catch(String))));
      const primary = await started({ more: ["--repl-diskless-sync-delay", 0] });
      const replica = await started({ more: ["--replicaof", HOST, primary.port] });
      await says(replica, /link_status:up/, "INFO", "replication");
      const sentinel = await started({
        sentinel: `sentinel monitor shop ${HOST} ${primary.port} 1`,
      });
      const cache = cacheOn(servers, {
        name: "shop",
        sentinelRootNodes: [{ host: HOST, port: sentinel.port }],
      });
      // No invalidation yet: it would be sent again within a second of the failover, amid the checks.
      assert.equal(await cache.wrap("before", () => "row"), "row");
      assert.match(String(await primary.send("INFO", "commandstats")), /cache\.getormark/);
      await waitUntil(() =>
        sentinel.send("SENTINEL", "FAILOVER", "shop").then(Boolean, () => false),
      );
      await says(replica, /role:master/, "INFO", "replication");
      await says(primary, /^OK/, "REPLICAOF", HOST, `${replica.port}`);
      let turn = 0;
      await waitUntil(async () => {
        assert.equal(await cache.wrap(`turn:${turn++}`, () => "row"), "row");
        return String(await replica.send("INFO", "commandstats").catch(String)).includes(
          "cache.getormark",
        );
      });
      await assertProtects(cache);
    },
  );
});
