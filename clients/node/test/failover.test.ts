// A primary crashes, is demoted or goes silent.

import assert from "node:assert/strict";
import { it, type TestContext } from "node:test";
import { Cache, Connections } from "../src/index.js";
import { LONG_MS } from "./deployment.js";
import { noQuery } from "./loaders.js";
import { HOST, type Server, type ServerOptions, startServer, waitUntil } from "./servers.js";

const more = ["--repl-diskless-sync-delay", 0];

async function start(test: TestContext, options: ServerOptions): Promise<Server> {
  const server = await startServer(options);
  test.after(() => server.stop());
  return server;
}

// A Sentinel closes the connections of a server that it promotes.
const says = (server: Server, command: string, text: string) =>
  waitUntil(async () =>
    String(await server.send(...command.split(" ")).catch(String)).includes(text),
  );

async function underSentinel(test: TestContext) {
  const [primary, replica] = [await start(test, { more }), await start(test, { more })];
  await replica.send("REPLICAOF", HOST, primary.port);
  await says(replica, "INFO", "master_link_status:up");
  const sentinel = await start(test, {
    sentinel: `sentinel monitor main ${HOST} ${primary.port} 1`,
  });
  await says(sentinel, "SENTINEL REPLICAS main", "master-link-status,ok");
  const promote = () => sentinel.send("SENTINEL", "FAILOVER", "main");
  return { primary, replica, promote, address: { url: sentinel.url, sentinel: "main" } };
}

async function inACluster(test: TestContext) {
  const options = { cluster: true, more: [...more, "--cluster-node-timeout", LONG_MS] };
  const [primary, replica] = [await start(test, options), await start(test, options)];
  await primary.send("CLUSTER", "ADDSLOTSRANGE", 0, 16383);
  await replica.send("CLUSTER", "MEET", HOST, primary.port, primary.busPort);
  const name = String(await primary.send("CLUSTER", "MYID"));
  await says(replica, "CLUSTER NODES", name);
  await replica.send("CLUSTER", "REPLICATE", name);
  await says(replica, "INFO", "master_link_status:up");
  await says(primary, "CLUSTER NODES", "slave");
  await says(primary, "CLUSTER INFO", "cluster_state:ok");
  const promote = (fault: string) =>
    replica.send("CLUSTER", "FAILOVER", ...(fault === "is demoted" ? [] : ["TAKEOVER"]));
  return { primary, replica, promote, address: { url: primary.url, cluster: true } };
}

for (const topology of [underSentinel, inACluster]) {
  for (const fault of ["crashes", "is demoted", "goes silent"]) {
    it(`follows a promotion ${topology.name} when the primary ${fault}`, async (test) => {
      const { primary, replica, promote, address } = await topology(test);
      const redis = await Connections.open({
        ...address,
        timeoutMs: 1_000,
        onError: () => undefined,
      });
      test.after(() => redis.close());
      const ttlMs = 10 * LONG_MS;
      const local = new Cache(redis, { ttlMs, localEntries: 10, localMaxAgeMs: ttlMs });
      await local.put("k", "old");
      for (let turn = 0; turn < 2; turn++) await local.getOrLoad("k", noQuery);
      assert.equal(local.stats.reads.local, 1);
      if (fault !== "is demoted") primary.signal(fault === "crashes" ? "SIGKILL" : "SIGSTOP");
      await promote(fault);
      await says(replica, "INFO", "role:master");
      let turn = 0;
      async function works(): Promise<boolean> {
        const key = `new:${turn++}`;
        await replica.send("SET", "k", "new");
        await new Cache(redis, { ttlMs }).getOrLoad(key, () => "row");
        const isStored = (await replica.send("EXISTS", key)) === 1;
        return isStored && (await local.getOrLoad("k", noQuery)) === "new";
      }
      await waitUntil(() => works().catch(() => false));
    });
  }
}
