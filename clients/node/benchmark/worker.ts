// One process of an application. Its database is a second Redis, whose one row is a version number.

import assert from "node:assert/strict";
import { setTimeout as sleep } from "node:timers/promises";
import { createClient } from "redis";
import { CONTENDERS } from "./contenders.js";

/** Times are those of `now`. */
export type Order =
  | { reads: number[]; key: string; queryMs: number; tag?: string }
  | { changes: number[]; key: string; tag?: string };

/** A read's row, or the version that a change made. A read that failed has none. */
export interface Outcome {
  due: number;
  began: number;
  ended: number;
  version: number | null;
}

/** In ms, and the same in every process. */
export const now = () => Number(process.hrtime.bigint()) / 1e6;

async function work(name: string, url: string, databaseUrl: string): Promise<void> {
  const contender = await (CONTENDERS[name] ?? assert.fail(name))(url);
  const database = await createClient({ url: databaseUrl }).connect();

  async function act(order: Order): Promise<unknown> {
    const { key, tag } = order;
    if ("changes" in order) {
      const version = await database.incr("version");
      await (tag ? contender.invalidateTag?.(tag) : contender.invalidate(key));
      return version;
    }
    const query = async () => {
      const [row] = await Promise.all([database.get("version"), database.incr("queries")]);
      return sleep(order.queryMs, row ?? "0");
    };
    return contender.read(key, query, tag);
  }

  async function at(due: number, order: Order): Promise<Outcome> {
    await sleep(Math.max(0, due - now()));
    const began = now();
    const version = await act(order).then(Number, () => null);
    return { due, began, ended: now(), version };
  }

  process.on("message", (order: Order) => {
    const times = "reads" in order ? order.reads : order.changes;
    void Promise.all(times.map((due) => at(due, order))).then((all) => process.send?.(all));
  });
  process.once("disconnect", () => process.exit());
  process.send?.(contender.invalidateTag !== undefined);
}

if (require.main === module) void work(...(process.argv.slice(2) as [string, string, string]));
