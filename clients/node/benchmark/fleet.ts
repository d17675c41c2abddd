// Four processes share a key: in a stampede, while it keeps changing, and during a slow load.

import { type ChildProcess, fork } from "node:child_process";
import { once } from "node:events";
import { join } from "node:path";
import { type Server, waitUntil } from "../test/servers.js";
import { CONTENDERS } from "./contenders.js";
import { now, type Order, type Outcome } from "./worker.js";

const READERS = 4;
const QUERY_MS = 50;
const CHANGE_MS = 30;
const CHANGING_MS = 10_000;
const READS_A_SECOND = 400;

async function replyOf(worker: ChildProcess): Promise<unknown> {
  return ((await once(worker, "message")) as unknown[])[0];
}

async function ask(worker: ChildProcess, order: Order): Promise<Outcome[]> {
  worker.send(order);
  return (await replyOf(worker)) as Outcome[];
}

function spread(count: number, ms: number): number[] {
  const start = now() + 100;
  return Array.from({ length: count }, (_, number) => start + (ms * number) / count);
}

async function rowOf(name: string, cache: Server, database: Server): Promise<string[]> {
  const start = () => fork(join(__dirname, "worker.js"), [name, cache.url, database.url]);
  const [writer, readers] = [start(), Array.from({ length: READERS }, start)];
  const [hasTags] = await Promise.all([writer, ...readers].map(replyOf));
  const queries = async () => Number(await database.send("GET", "queries"));

  /** The reads start on time, whether or not earlier ones have ended. */
  async function read(key: string, times: number[], queryMs = QUERY_MS, tag?: string) {
    await database.send("DEL", "queries");
    const shares = readers.map((reader, index) => {
      const reads = times.filter((_, number) => number % READERS === index);
      return ask(reader, { reads, key, queryMs, tag });
    });
    return (await Promise.all(shares)).flat();
  }

  async function summary(reads: Outcome[]): Promise<number[]> {
    const sorted = reads.map(({ due, ended }) => ended - due).sort((a, b) => a - b);
    const failed = reads.filter(({ version }) => version === null).length;
    return [await queries(), failed, Math.round(sorted[Math.floor(sorted.length * 0.99)] ?? NaN)];
  }

  /** Its row is older than an invalidation that had returned when it began. */
  const isOutdated = ({ began, version }: Outcome, changes: Outcome[]) =>
    changes.some((it) => it.ended < began && version !== null && version < Number(it.version));

  async function race(key: string, tag?: string): Promise<string> {
    const loading = read(key, [now()], 500, tag);
    await waitUntil(async () => (await queries()) > 0);
    const changes = await ask(writer, { changes: [now()], key, tag });
    await loading;
    const later = await read(key, spread(1, 0), QUERY_MS, tag);
    return later.some((each) => isOutdated(each, changes)) ? "stays" : "gone";
  }

  for (const key of ["warm-up", "again"]) await read(key, spread(200, 0));
  const stampede = await summary(await read("stampede", spread(200, 0)));
  const [reads, changes] = await Promise.all([
    read("changing", spread((READS_A_SECOND * CHANGING_MS) / 1000, CHANGING_MS)),
    ask(writer, { changes: spread(CHANGING_MS / CHANGE_MS, CHANGING_MS), key: "changing" }),
  ]);
  const outdated = reads.filter((each) => isOutdated(each, changes)).length;
  const figures = [...stampede, ...(await summary(reads)), outdated];
  const races = [await race("by-key"), hasTags ? await race("by-tag", "tag") : "no tags"];
  // Their servers may stop next.
  await Promise.all(
    [writer, ...readers].map((worker) => (worker.disconnect(), once(worker, "exit"))),
  );
  return [name, ...figures.map((figure) => figure.toLocaleString("en")), ...races];
}

export async function printFleet(cache: Server, database: Server): Promise<void> {
  const each = "queries | failed | p99, ms";
  console.log(
    `\n| | Stampede: ${each} | Changing key: ${each} | outdated | Old row: by key | by tag |`,
  );
  console.log(`| --- |${" ---: |".repeat(7)} --- | --- |`);
  for (const name of Object.keys(CONTENDERS)) {
    await cache.send("FLUSHALL");
    console.log(`| ${(await rowOf(name, cache, database)).join(" | ")} |`);
  }
}
