// The CPU that a hit costs this process. Contenders take turns, and each gets its median round.

import assert from "node:assert/strict";
import { createKeyv } from "@keyv/redis";
import { createCache } from "cache-manager";
import { createClient } from "redis";
import { Cache, Connections } from "../src/index.js";
import { createCache as createProtectedCache } from "../src/cache-manager/index.js";
import { noQuery } from "../test/loaders.js";

const ROW = "x".repeat(100);
const KEYS = Array.from({ length: 1_000 }, (_, number) => `hit:${number}`);
const PAGES = Array.from({ length: 10 }, (_, page) => KEYS.slice(page * 100, page * 100 + 100));
const ROUNDS = 31;
const AT_ONCE = [1, 50];

type Work = [name: string, peer: string, calls: number, call: (number: number) => Promise<unknown>];

async function microsOfACall([, , calls, call]: Work, atOnce: number): Promise<number> {
  let next = 0;
  const before = process.cpuUsage();
  const callers = Array.from({ length: atOnce }, async () => {
    while (next < calls) assert(await call(next++));
  });
  await Promise.all(callers);
  const { user, system } = process.cpuUsage(before);
  return (user + system) / calls;
}

export async function printHits(url: string): Promise<void> {
  const [client, redis] = [await createClient({ url }).connect(), await Connections.open({ url })];
  const ttlMs = 3_600_000;
  const cache = new Cache(redis, { ttlMs });
  const local = new Cache(redis, { ttlMs, localEntries: 10_000, localMaxAgeMs: ttlMs });
  const [stock, manager] = [
    createCache({ stores: [createKeyv(url)] }),
    createProtectedCache({ stores: [createKeyv(url)] }),
  ];
  for (const key of KEYS) {
    await cache.getOrLoad(key, () => ROW);
    await stock.set(`wrap:${key}`, ROW);
  }
  const key = (number: number) => KEYS[number % KEYS.length] ?? "";
  const page = (number: number) => PAGES[number % PAGES.length] ?? [];
  const [get, mget, wrap] = ["`GET`", "`MGET` of 100", "cache-manager's `wrap`"];
  const works: Work[] = [
    [get, get, 2_000, (number) => client.get(key(number))],
    ["`getOrLoad`", get, 2_000, (number) => cache.getOrLoad(key(number), noQuery)],
    ["`getOrLoad`, local level", get, 50_000, (number) => local.getOrLoad(key(number), noQuery)],
    [mget, mget, 300, (number) => client.mGet(page(number))],
    ["`getOrLoadMany` of 100", mget, 300, (number) => cache.getOrLoadMany(page(number), noQuery)],
    [wrap, wrap, 2_000, (number) => stock.wrap(`wrap:${key(number)}`, noQuery)],
    ["`wrap`", wrap, 2_000, (number) => manager.wrap(`wrap:${key(number)}`, noQuery)],
  ];
  const costs = new Map<string, number[]>();
  for (const atOnce of AT_ONCE) {
    for (let round = 0; round < ROUNDS; round++) {
      for (const work of works) {
        const name = `${work[0]} ${atOnce}`;
        costs.set(name, [...(costs.get(name) ?? []), await microsOfACall(work, atOnce)]);
      }
    }
  }
  const median = (name: string) => costs.get(name)?.sort((a, b) => a - b)[ROUNDS >> 1] ?? NaN;
  console.log("| A hit through | One caller: µs | ratio | 50 callers: µs | ratio |");
  console.log("| --- | ---: | ---: | ---: | ---: |");
  for (const [name, peer] of works) {
    const cells = AT_ONCE.flatMap((atOnce) => {
      const cost = median(`${name} ${atOnce}`);
      const ratio = cost / median(`${peer} ${atOnce}`);
      const text = `${ratio.toFixed(ratio < 0.3 ? 3 : 2)}×`;
      return [cost.toFixed(cost < 1 ? 2 : 1), name === peer ? "" : text];
    });
    console.log(`| ${[name, ...cells].join(" | ")} |`);
  }
  await Promise.all([client.close(), redis.close(), stock.disconnect(), manager.disconnect()]);
}
