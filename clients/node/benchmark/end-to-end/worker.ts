// A process that plays its share of the requests when it is told to, or makes one change and dies.

import { setTimeout as sleep } from "node:timers/promises";
import { createClient } from "redis";
import { keyOf, openShop, type Place, versionIn } from "./shop.js";
import type { Request } from "./workload.js";

interface Traffic {
  requests: Request[];
  start: number;
  /** Its writes invalidate nothing, as if another service made them. */
  isUnseen: boolean;
}

export type Order = Traffic | { diesAfterChanging: number };

export interface Report {
  latenciesMs: number[];
  queryTimes: number[];
  failed: number;
  /** The ids whose cached row was still older a second after a change. */
  late: number[];
}

async function main(): Promise<void> {
  const place = JSON.parse(process.argv[2] ?? "") as Place;
  const shop = await openShop(place, process.argv[3] === "victim" ? 1 : undefined);
  const onlooker = await createClient({ url: place.redis }).connect();

  async function play({ requests, start, isUnseen }: Traffic): Promise<Report> {
    const report: Report = { latenciesMs: [], queryTimes: shop.queryTimes, failed: 0, late: [] };
    const change = isUnseen ? shop.changeUnseen : shop.change;
    const serve = async ({ id, isWrite }: Request) => {
      const began = performance.now();
      const version = await (isWrite ? change(id) : shop.read(id));
      report.latenciesMs.push(performance.now() - began);
      if (!isWrite) return;
      await sleep(1_000);
      if (versionIn(await onlooker.get(keyOf(id))) < Number(version)) report.late.push(id);
    };
    shop.queryTimes.length = 0;
    const served = [];
    for (const request of requests) {
      // Requests keep to the schedule however slow the answers are.
      const earlyMs = start + request.dueMs - Date.now();
      if (earlyMs >= 1) await sleep(earlyMs);
      served.push(serve(request).catch(() => report.failed++));
    }
    await Promise.all(served);
    return report;
  }

  process.on("message", (order: Order) => {
    if ("requests" in order) void play(order).then((it) => process.send?.(it));
    else void shop.change(order.diesAfterChanging, () => process.kill(process.pid, "SIGKILL"));
  });
  process.once("disconnect", () => process.exit());
  process.send?.("ready");
}

void main();
