// What the tests do to the servers, whether there is one or a cluster.

import assert from "node:assert/strict";
import { mkdir } from "node:fs/promises";
import { join } from "node:path";
import { after, afterEach, before, beforeEach } from "node:test";
import { Cache, type CacheOptions, type ConnectionOptions, Connections } from "../src/index.js";
import { Proxy } from "./proxy.js";
import { formCluster, HOST, type Server, startServer, waitUntil } from "./servers.js";

/** Longer than any test takes, so that only the test's own steps end a lease, wait or value. */
export const LONG_MS = 30_000;

/** Reads one field of a map, which RESP2 sends as a flat array. */
export function field(map: unknown, name: string): unknown {
  assert(Array.isArray(map) && map.includes(name));
  return map[map.indexOf(name) + 1];
}

/** Made inside `describe`, it runs servers for that suite and empties them before each test. */
export class Deployment {
  redis!: Connections;
  reported: unknown[] = [];
  readonly #nodes: Server[] = [];
  readonly #opened: (Connections | Proxy)[] = [];

  constructor(private readonly cluster: boolean) {
    before(async () => {
      this.#nodes.push(await startServer({ cluster }));
      if (!cluster) return;
      this.#nodes.push(await startServer({ cluster }));
      await formCluster(this.#node(0), this.#node(1));
    });
    beforeEach(async () => {
      await this.sendToAll("FLUSHALL");
      await this.sendToAll("CACHE.RESETSTATS");
      await this.sendToAll("CONFIG", "RESETSTAT");
      await this.sendToAll(
        "CONFIG",
        "SET",
        "cacheguard.policies",
        "",
        "cacheguard.deny-callers",
        "",
      );
      this.reported = [];
      this.redis = await this.connect();
    });
    afterEach(async () => {
      for (const opened of this.#opened.splice(0).reverse())
        await opened.close(AbortSignal.abort());
      await this.sendToAll("CLIENT", "UNPAUSE");
      await this.sendToAll("CONFIG", "SET", "requirepass", "");
      await this.sendToAll("CONFIG", "SET", "min-replicas-to-write", 0, "maxmemory", 0, "save", "");
      if (!cluster) await this.sendToAll("REPLICAOF", "NO", "ONE");
    });
    after(() => Promise.all(this.#nodes.map((node) => node.stop())));
  }

  get url(): string {
    return this.#node(0).url;
  }

  async connect(options: Partial<ConnectionOptions> = {}): Promise<Connections> {
    const connections = await Connections.open({
      url: this.#node(0).url,
      cluster: this.cluster,
      timeoutMs: LONG_MS,
      onError: (error) => this.reported.push(error),
      ...options,
    });
    this.#opened.push(connections);
    return connections;
  }

  /** Connections through a proxy, to one server. */
  async proxied(options: Partial<ConnectionOptions> = {}): Promise<[Connections, Proxy]> {
    const proxy = await Proxy.start(this.#node(0).port);
    this.#opened.push(proxy);
    return [await this.connect({ url: proxy.url, ...options }), proxy];
  }

  cache<V = string>(options: Partial<CacheOptions<V>> = {}, redis = this.redis): Cache<V> {
    const times = { ttlMs: LONG_MS, waitMs: LONG_MS, leaseMs: LONG_MS, retryMs: LONG_MS };
    return new Cache(redis, { ...times, ...options });
  }

  async inspect(key: string, name: string): Promise<unknown> {
    return field(await this.redis.send("CACHE.INSPECT", key), name);
  }

  async takeLease(key: string): Promise<string> {
    const reply = await this.redis.send("CACHE.GETORMARK", key, "LEASE", LONG_MS);
    const [status, , token] = reply as string[];
    assert(status === "lease" && token);
    return token;
  }

  async storeStale(key: string): Promise<void> {
    await this.redis.send("SET", key, "old");
    await this.redis.send("CACHE.INVALIDATE", key, "SOFT", LONG_MS);
  }

  async keys(): Promise<string[]> {
    return ((await this.sendToAll("KEYS", "*")) as string[][]).flat().sort();
  }

  async leases(): Promise<number> {
    const left = await Promise.all((await this.keys()).map((key) => this.inspect(key, "lease_ms")));
    return left.filter((ms) => ms !== null).length;
  }

  async calls(command: string): Promise<number> {
    const lines = String(await this.sendToAll("INFO", "commandstats"));
    const counts = lines.matchAll(new RegExp(`cmdstat_${command}:calls=(\\d+)`, "gi"));
    return [...counts].reduce((sum, [, count]) => sum + Number(count), 0);
  }

  sendToAll(...command: (string | number)[]): Promise<unknown[]> {
    return Promise.all(this.#nodes.map((node) => node.send(...command)));
  }

  async stat(name: string): Promise<number> {
    const maps = await this.sendToAll("CACHE.STATS");
    return maps.reduce((sum: number, map) => sum + Number(field(map, name)), 0);
  }

  waitForStat(name: string, value: number): Promise<void> {
    return waitUntil(async () => (await this.stat(name)) === value);
  }

  async refuseWrites(error: string): Promise<void> {
    for (const node of this.#nodes) {
      // A replica of itself never syncs, so it keeps its data.
      if (error === "READONLY") await node.send("REPLICAOF", HOST, node.port);
      if (error === "NOREPLICAS") await node.send("CONFIG", "SET", "min-replicas-to-write", 1);
      if (error === "OOM") await node.send("CONFIG", "SET", "maxmemory", 1);
      if (error === "MISCONF") {
        // A snapshot can't be renamed over a directory.
        await mkdir(join(node.directory, "dump.rdb"), { recursive: true });
        await node.send("CONFIG", "SET", "save", "3600 1000000");
        await node.send("BGSAVE");
        await waitUntil(async () =>
          String(await node.send("INFO")).includes("rdb_last_bgsave_status:err"),
        );
      }
    }
  }

  /** Moves the key's slot to the other node. Its keys go after `meanwhile`. */
  async migrate(key: string, meanwhile: () => Promise<void>): Promise<void> {
    const slot = Number(await this.#node(0).send("CLUSTER", "KEYSLOT", key));
    const [one, other] = [this.#node(0), this.#node(1)];
    const ranges = (await one.send("CLUSTER", "SLOTS")) as [number, number, [string, number]][];
    const owner = ranges.find(([first, last]) => first <= slot && slot <= last)?.[2][1];
    const [source, target] = owner === one.port ? [one, other] : [other, one];
    const targetId = String(await target.send("CLUSTER", "MYID"));
    await target.send(
      "CLUSTER",
      "SETSLOT",
      slot,
      "IMPORTING",
      String(await source.send("CLUSTER", "MYID")),
    );
    await source.send("CLUSTER", "SETSLOT", slot, "MIGRATING", targetId);
    await meanwhile();
    for (const name of (await source.send("CLUSTER", "GETKEYSINSLOT", slot, 1000)) as string[]) {
      await source.send("MIGRATE", HOST, target.port, name, 0, LONG_MS);
    }
    for (const node of [target, source])
      await node.send("CLUSTER", "SETSLOT", slot, "NODE", targetId);
  }

  #node(index: number): Server {
    return this.#nodes[index] ?? assert.fail("The server is not running");
  }
}
