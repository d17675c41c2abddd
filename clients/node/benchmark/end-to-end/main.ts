// One application on PostgreSQL behind each cache: from a cold start, in steady traffic, with writes that
// invalidate nothing, and with writers killed.

import { type ChildProcess, fork } from "node:child_process";
import { once } from "node:events";
import { join } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";
import { Pool } from "pg";
import { createClient } from "redis";
import { times } from "../../test/loaders.js";
import { startPostgresql } from "../../test/postgresql.js";
import { startServer } from "../../test/servers.js";
import { startFollower } from "./follower.js";
import { CONTENDERS, keyOf, type Place, versionIn, WITH_FOLLOWER } from "./shop.js";
import type { Order, Report } from "./worker.js";
import { Chance, requests, ROWS, WRITE_SHARES } from "./workload.js";

const [PROCESSES, PER_SECOND, SECONDS, KILLS] = [4, 2_000, 8, 6];
const PEAK_MS = 100;
// A key whose writer has died heals within 30 s.
const REST_AFTER_KILLS_MS = 31_000;
const OUTSIDE = "Outside writers";
const PHASES = ["Cold start", "Steady", OUTSIDE, "Killed writers"];

const connect = (url: string) => createClient({ url }).connect();
type Redis = Awaited<ReturnType<typeof connect>>;

async function spawn(place: Place, role: string): Promise<ChildProcess> {
  const child = fork(join(__dirname, "worker.js"), [JSON.stringify(place), role]);
  await once(child, "message");
  return child;
}

class Run {
  #versions = new Map<number, number>();

  constructor(
    private readonly place: Place,
    private readonly database: Pool,
    private readonly writeShare: number,
  ) {}

  /** Each phase's cells. The last phase's come after its rest. */
  async play(): Promise<Promise<string[]>[]> {
    const { place, database } = this;
    await database.query(`CREATE TABLE ${place.table} AS SELECT generate_series(1, ${ROWS}) AS id, 1 AS version;
      ALTER TABLE ${place.table} ADD PRIMARY KEY (id); ANALYZE ${place.table}`);
    const stopFollower = place.contender === WITH_FOLLOWER ? await startFollower(place) : undefined;
    const workers = await times(PROCESSES, () => spawn(place, "worker"));
    // So that the cold start is the cache's, and not the compiler's.
    await this.#phase(workers, 0, [], false);
    await this.#withRedis((redis) => redis.flushDb());
    const cells = [];
    for (const [number, phase] of PHASES.entries()) {
      const victims = await times(phase === PHASES.at(-1) ? KILLS : 0, () =>
        spawn(place, "victim"),
      );
      const finish = await this.#phase(workers, number + 1, victims, phase === OUTSIDE);
      cells.push(
        victims.length > 0
          ? sleep(REST_AFTER_KILLS_MS).then(finish)
          : Promise.resolve(await finish()),
      );
    }
    await Promise.all(workers.map((worker) => (worker.disconnect(), once(worker, "exit"))));
    await stopFollower?.();
    return cells;
  }

  async #phase(workers: ChildProcess[], seed: number, victims: ChildProcess[], isUnseen: boolean) {
    const [start, chance] = [Date.now() + 300, new Chance(seed + 1)];
    const all = requests(seed + 1, PER_SECOND, SECONDS, this.writeShare);
    const played = workers.map(async (worker, index) => {
      worker.send({
        requests: all.filter((_, it) => it % PROCESSES === index),
        start,
        isUnseen,
      } satisfies Order);
      return (await once(worker, "message"))[0] as Report;
    });
    const killed = victims.map(async (victim, index) => {
      const id = chance.popularId();
      await sleep(((index + 1) * 1000 * SECONDS) / (victims.length + 1));
      victim.send({ diesAfterChanging: id } satisfies Order);
      await once(victim, "exit");
      const text = `SELECT version FROM ${this.place.table} WHERE id = ${id}`;
      const version = Number(
        (await this.database.query<{ version: number }>(text)).rows[0]?.version,
      );
      await sleep(1_000);
      return this.#oldOf(new Map([[id, version]]));
    });
    const [reports, late] = await Promise.all([Promise.all(played), Promise.all(killed)]);
    const changed = await this.#changes();
    const share = (ids: number[]) => `${((100 * new Set(ids).size) / changed.size).toFixed(1)}%`;
    const latencies = reports.flatMap((it) => it.latenciesMs).sort((a, b) => a - b);
    const counts = new Map<number, number>();
    for (const time of reports.flatMap((it) => it.queryTimes)) {
      const step = Math.floor((time - start) / PEAK_MS);
      counts.set(step, (counts.get(step) ?? 0) + 1);
    }
    return async () => [
      ((Math.max(...counts.values()) * 1000) / PEAK_MS).toLocaleString("en"),
      Number(latencies[Math.floor(0.99 * latencies.length)]).toFixed(1),
      `${reports.reduce((sum, it) => sum + it.failed, 0)}`,
      share([...reports.flatMap((it) => it.late), ...late.flat()]),
      share(await this.#oldOf(changed)),
    ];
  }

  /** The rows that have changed since the last call, with their versions. */
  async #changes(): Promise<Map<number, number>> {
    const text = `SELECT id, version FROM ${this.place.table} WHERE version > 1`;
    const { rows } = await this.database.query<{ id: number; version: number }>(text);
    const before = this.#versions;
    this.#versions = new Map(rows.map(({ id, version }) => [id, version]));
    return new Map([...this.#versions].filter(([id, version]) => before.get(id) !== version));
  }

  async #oldOf(versions: Map<number, number>): Promise<number[]> {
    const ids = [...versions.keys()];
    const cached = await this.#withRedis((redis) => redis.mGet(ids.map(keyOf)));
    return ids.filter((id, index) => versionIn(cached[index] ?? null) < Number(versions.get(id)));
  }

  async #withRedis<T>(work: (redis: Redis) => Promise<T>): Promise<T> {
    const redis = await connect(this.place.redis);
    return work(redis).finally(() => redis.close());
  }
}

async function main(): Promise<void> {
  const postgresql = await startPostgresql("--wal_level=logical", "--max_slot_wal_keep_size=1GB");
  const database = new Pool({ connectionString: postgresql.url });
  const [servers, lines] = [[], []] as [
    Awaited<ReturnType<typeof startServer>>[],
    [number, Promise<string>][],
  ];
  for (const [mix, writeShare] of WRITE_SHARES.entries()) {
    for (const contender of Object.keys(CONTENDERS)) {
      // The others don't pay for the module.
      const server = await startServer({ module: contender.startsWith("cacheguard") });
      const place = {
        contender,
        redis: server.url,
        database: postgresql.url,
        table: `goods${servers.push(server)}`,
      };
      for (const [phase, cells] of (await new Run(place, database, writeShare).play()).entries()) {
        const names = [`${(100 * writeShare).toPrecision(mix + 2)}%`, PHASES[phase], contender];
        lines.push([
          mix * PHASES.length + phase,
          cells.then((it) => `| ${[...names, ...it].join(" | ")} |`),
        ]);
      }
    }
  }
  console.log(
    "| Writes | Case | Cache | Peak queries a second | p99 ms | Failed | Old after 1 s | Old at rest |",
  );
  console.log("| --- | --- | --- | ---: | ---: | ---: | ---: | ---: |");
  for (const [, line] of lines.sort(([a], [b]) => a - b)) console.log(await line);
  await database.end();
  await Promise.all([postgresql.stop(), ...servers.map((server) => server.stop())]);
}

void main();
