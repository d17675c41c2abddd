// Reads several keys, with one query for those that the caller is to load.

import { randomUUID } from "node:crypto";
import slotOf from "cluster-key-slot";
import { Unavailable } from "../errors.js";
import type { CacheCore, Lookup, QueryFunction } from "./cache-core.js";
import { type Answer, isReply } from "./load.js";
import { running } from "./query.js";
import { type Ask, mayWaitOn } from "./reader.js";

export type Page<V> = Map<string, V | null | Unavailable>;

export async function readPage<V>(
  cache: CacheCore<V>,
  keys: string[],
  loader: QueryFunction<V>,
  ask: Ask,
): Promise<Page<V>> {
  const { client, options } = cache;
  const parent = running.get();
  if (parent) for (const key of keys) parent.checkIsNotLoading(client, key);
  const isPlain = ask.caller === undefined && !options.refreshMs && client.outbox.size === 0;
  let found: (V | null | undefined)[] = [];
  if (cache.local) found = keys.map((key) => cache.findLocally(key));
  // After an error, a read of each key may still work.
  else if (isPlain) found = await readFresh(cache, keys).catch(() => []);

  const page: Page<V> = new Map();
  const missing = new Set<string>();
  keys.forEach((key, index) => {
    const row = found[index];
    page.set(key, row ?? null);
    if (row === undefined) missing.add(key);
  });
  if (missing.size > 0) await new Misses(cache, loader, ask, page).resolve([...missing]);
  return page;
}

/** The rows in the keys' order, with undefined for those that aren't fresh. */
export async function readFresh<V>(
  cache: CacheCore<V>,
  keys: string[],
): Promise<(V | null | undefined)[]> {
  const { router } = cache.client;
  const read = async (some: string[]) => {
    const values = (await router.send(["CACHE.MGET", ...some])) as (Buffer | 0 | null)[];
    return values.map((data) => {
      if (data === null) return undefined;
      return data === 0 ? cache.decode("null", null) : cache.decode("hit", data);
    });
  };
  if (keys.length > 0 && !router.topology.target.cluster) return read(keys);
  const bySlot = new Map<number, string[]>();
  for (const key of keys) {
    const slot = slotOf(key);
    if (!bySlot.get(slot)?.push(key)) bySlot.set(slot, [key]);
  }
  const groups = [...bySlot.values()];
  const rows = (await Promise.all(groups.map(read))).flat(1);
  const byKey = new Map(groups.flat().map((key, index) => [key, rows[index]]));
  return keys.map((key) => byKey.get(key));
}

/** It fills its own leases before it waits for others', so two pages can't block each other. */
class Misses<V> {
  readonly #discarded = new Set<string>();

  constructor(
    private readonly cache: CacheCore<V>,
    private readonly loader: QueryFunction<V>,
    private readonly ask: Ask,
    private readonly page: Page<V>,
  ) {}

  async resolve(keys: string[]): Promise<void> {
    const { reader, waitMs } = this.cache;
    let pending = await this.#settle(await this.#askAll(keys, this.#inNewGroup()), waitMs > 0);
    const deadline = performance.now() + waitMs;
    for (let first = pending.shift(); first !== undefined; first = pending.shift()) {
      this.ask.signal?.throwIfAborted();
      const ask = this.#inNewGroup();
      const waited = await reader.wait(first, ask, deadline);
      // If a query is now owed, it can fetch the others too.
      const answers = new Map([[first, waited], ...(await this.#askAll(pending, ask))]);
      const isAnyLoading = [...answers.values()].some((it) => isReply(it) && it.status === "wait");
      // What refused this key would refuse each of the others in turn.
      const isOver = mayWaitOn(waited) && (performance.now() >= deadline || !isAnyLoading);
      pending = await this.#settle(answers, !isOver, first);
    }
  }

  /** A group's leases count as one load, so one query must fill them all. */
  #inNewGroup(): Ask {
    return { ...this.ask, group: randomUUID() };
  }

  async #askAll(keys: string[], ask: Ask): Promise<Map<string, Answer>> {
    const asked = keys.map(async (key) => [key, await this.cache.reader.ask(key, ask)] as const);
    return new Map(await Promise.all(asked));
  }

  /** Gives the keys that have no outcome yet. */
  async #settle(answers: Map<string, Answer>, mayWait: boolean, waitedFor?: string) {
    const { cache, page } = this;
    const lookups = new Map<string, Lookup<V>>();
    const undecodable = new Map<string, Buffer>();
    const pending: string[] = [];
    let failure: Error | undefined;
    await this.#loadDespiteOutage(answers);
    for (const [key, answer] of answers) {
      if (answer instanceof Error) failure ??= answer;
      else if (mayWait && key !== waitedFor && mayWaitOn(answer)) pending.push(key);
      else {
        const lookup = cache.lookupOf(key, answer, !this.#discarded.has(key));
        if (lookup instanceof Unavailable) page.set(key, lookup);
        else if (Buffer.isBuffer(lookup)) undecodable.set(key, lookup);
        else lookups.set(key, lookup);
      }
    }
    for (const [key, row] of await cache.finish(lookups, this.loader, this.ask)) page.set(key, row);
    if (failure) throw failure;
    return undecodable.size > 0
      ? pending.concat(await this.#reload(undecodable, mayWait))
      : pending;
  }

  async #reload(undecodable: Map<string, Buffer>, mayWait: boolean): Promise<string[]> {
    for (const key of undecodable.keys()) this.#discarded.add(key);
    await Promise.all([...undecodable].map(([key, data]) => this.cache.reader.discard(key, data)));
    return this.#settle(await this.#askAll([...undecodable.keys()], this.#inNewGroup()), mayWait);
  }

  async #loadDespiteOutage(answers: Map<string, Answer>): Promise<void> {
    const { reader, client, waitMs } = this.cache;
    const down = [...answers.keys()].filter((key) => reader.loadsDespite(answers.get(key)));
    if (down.length === 0) return;
    const turns = await client.outageLoads.take(down, performance.now() + waitMs, this.ask.signal);
    down.forEach((key, index) => answers.set(key, turns[index] as Answer));
  }
}
