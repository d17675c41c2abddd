// Reads several keys, with one query for those that the caller is to load.

import slotOf from "cluster-key-slot";
import { Unavailable } from "../errors.js";
import { type CacheCore, type Lookup, type QueryFunction, takesAnyHit } from "./cache-core.js";
import { type Answer, isReply, Load } from "./load.js";
import type { Patience } from "./patience.js";
import { running } from "./query.js";
import { type Ask, mayWaitOn } from "./reader.js";

type Page<V> = Map<string, V | null | Unavailable>;
type Answers = [key: string, answer: Answer][];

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
  else if (isPlain && takesAnyHit()) found = await readFresh(cache, keys).catch(() => []);

  const page: Page<V> = new Map();
  const missing = new Set<string>();
  keys.forEach((key, index) => {
    const row = found[index];
    page.set(key, row ?? null);
    if (row === undefined) missing.add(key);
  });
  if (missing.size > 0) {
    const patiences = [...missing].map((key) => cache.reader.patience(key));
    const patience = patiences.reduce((one, other) => (other.totalMs < one.totalMs ? other : one));
    await new Misses(cache, loader, ask, patience, page).resolve([...missing]);
  }
  return page;
}

/** The rows in the keys' order, with undefined for those that aren't fresh. */
async function readFresh<V>(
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
    private readonly patience: Patience,
    private readonly page: Page<V>,
  ) {}

  async resolve(keys: string[]): Promise<void> {
    const { cache, patience } = this;
    let ask = this.#inNewGroup();
    let pending = await this.#settle(await this.#askAll(keys, ask), ask, patience.totalMs > 0);
    const deadline = performance.now() + patience.totalMs;
    for (let next = pending.shift(); next; next = pending.shift()) {
      const [first, refusal] = next;
      this.ask.signal?.throwIfAborted();
      ask = this.#inNewGroup();
      const waited = await cache.reader.wait(first, ask, refusal, patience, deadline);
      // If a query is now owed, it can fetch the others too.
      const others = await this.#askAll(
        pending.map(([key]) => key),
        ask,
      );
      const isAnyLoading = others.some(([, it]) => isReply(it) && it.status === "wait");
      const isOver =
        // What refused this key would refuse each of the others in turn.
        (mayWaitOn(waited) && !isAnyLoading) ||
        performance.now() >= deadline ||
        (patience.accepts.length === 0 && waited instanceof Load);
      pending = await this.#settle(others, ask, !isOver, [[first, waited]]);
    }
  }

  /** A group's leases count as one load, so one query must fill them all. */
  #inNewGroup(): Ask {
    return { ...this.ask, group: this.cache.client.newId() };
  }

  #askAll(keys: string[], ask: Ask, discards?: Map<string, Buffer>): Promise<Answers> {
    const askOne = (key: string) =>
      this.cache.reader.ask(key, { ...ask, discard: discards?.get(key) });
    return Promise.all(keys.map(async (key) => [key, await askOne(key)]));
  }

  /** Gives the refusals that are worth a wait. */
  async #settle(
    asked: Answers,
    ask: Ask,
    mayWait: boolean,
    waited: Answers = [],
  ): Promise<Answers> {
    const { cache, page, patience } = this;
    const pending = asked.filter(([, answer]) => mayWait && mayWaitOn(answer));
    const insisted = asked
      .filter(([, answer]) => !(mayWait && mayWaitOn(answer)))
      .map(async ([key, it]) => [key, await cache.reader.insist(key, ask, it, patience)] as const);
    const answers = new Map([...waited, ...(await Promise.all(insisted))]);
    const lookups = new Map<string, Lookup<V>>();
    const undecodable = new Map<string, Buffer>();
    let failure: Error | undefined;
    await this.#loadDespiteOutage(answers);
    for (const [key, answer] of answers) {
      if (answer instanceof Error) failure ??= answer;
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

  async #reload(undecodable: Map<string, Buffer>, mayWait: boolean): Promise<Answers> {
    for (const key of undecodable.keys()) this.#discarded.add(key);
    const ask = this.#inNewGroup();
    return this.#settle(
      await this.#askAll([...undecodable.keys()], ask, undecodable),
      ask,
      mayWait,
    );
  }

  async #loadDespiteOutage(answers: Map<string, Answer>): Promise<void> {
    const { reader } = this.cache;
    const down = [...answers.keys()].filter((key) => reader.loadsDespite(answers.get(key)));
    if (down.length === 0) return;
    const turns = await reader.takeTurn(down, this.patience, this.ask.signal);
    down.forEach((key, index) => answers.set(key, turns[index] as Answer));
  }
}
