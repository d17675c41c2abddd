// One process of the application: a pool, a cache, and a way to read and to change a row.

import { createKeyv } from "@keyv/redis";
import { createCache } from "cache-manager";
import { Pool } from "pg";
import { createClient } from "redis";
import { Cache, Connections, transaction } from "../../src/index.js";

export const [POOL, QUERY_MS, TTL_MS] = [10, 10, 600_000];

export interface Place {
  contender: string;
  redis: string;
  database: string;
  table: string;
}

type Query = () => Promise<string | null>;
/** `inside` runs before the commit. It gives the row's new version. */
type Update = (inside?: () => Promise<unknown>) => Promise<number>;

interface Caching {
  read(key: string, query: Query): Promise<unknown>;
  change(key: string, update: Update): Promise<number>;
}

async function guarded(url: string): Promise<Caching> {
  const cache = new Cache(await Connections.open({ url }), { ttlMs: TTL_MS });
  return {
    read: (key, query) => cache.getOrLoad(key, query),
    change: (key, update) => transaction(() => update(() => cache.invalidate(key))),
  };
}

export const WITH_FOLLOWER = "cacheguard and `follow`";

/** The others delete after the commit, since before it a reader could cache the old row again. */
export const CONTENDERS: Record<string, (url: string) => Caching | Promise<Caching>> = {
  "`GET` and `SET`": async (url) => {
    const client = await createClient({ url }).connect();
    return {
      async read(key, query) {
        if ((await client.get(key)) === null)
          await client.pSetEx(key, TTL_MS, (await query()) ?? "");
      },
      change: (key, update) => update().then(async (version) => (await client.del(key), version)),
    };
  },
  "cache-manager": (url) => {
    const cache = createCache({ stores: [createKeyv(url)], ttl: TTL_MS });
    return {
      read: (key, query) => cache.wrap(key, query),
      change: (key, update) => update().then(async (version) => (await cache.del(key), version)),
    };
  },
  cacheguard: guarded,
  [WITH_FOLLOWER]: guarded,
};

export const keyOf = (id: number) => `goods:${id}`;

/** Infinity if no row is cached. */
export const versionIn = (text: string | null) =>
  Number(/version (\d+)/.exec(text ?? "")?.[1] ?? Infinity);

export async function openShop({ contender, redis, database, table }: Place, poolSize = POOL) {
  const pool = new Pool({ connectionString: database, max: poolSize, idleTimeoutMillis: 0 });
  for (const client of await Promise.all(Array.from({ length: poolSize }, () => pool.connect())))
    client.release();
  const caching = await (CONTENDERS[contender] as (typeof CONTENDERS)[string])(redis);
  await caching.read("connected", () => Promise.resolve("yes"));
  const queryTimes: number[] = [];

  async function query(id: number): Promise<string | null> {
    queryTimes.push(Date.now());
    const text = `SELECT (SELECT version FROM ${table} WHERE id = $1), pg_sleep(${QUERY_MS / 1000})`;
    const version = (await pool.query<{ version: number | null }>(text, [id])).rows[0]?.version;
    return version ? `version ${version} ${"x".repeat(200)}` : null;
  }

  const update =
    (id: number, onCommit?: () => void): Update =>
    async (inside) => {
      const client = await pool.connect();
      try {
        await client.query("BEGIN");
        const text = `UPDATE ${table} SET version = version + 1 WHERE id = $1 RETURNING version`;
        const { rows } = await client.query<{ version: number }>(text, [id]);
        await inside?.();
        await client.query("COMMIT");
        onCommit?.();
        return Number(rows[0]?.version);
      } finally {
        client.release();
      }
    };

  return {
    queryTimes,
    read: (id: number) => caching.read(keyOf(id), () => query(id)),
    changeUnseen: (id: number) => update(id)(),
    change: (id: number, onCommit?: () => void) => caching.change(keyOf(id), update(id, onCommit)),
  };
}
