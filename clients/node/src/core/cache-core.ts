// Turns answers into rows: decodes what is cached, and loads what this caller has won.

import { asError, CodecError, Unavailable } from "../errors.js";
import type { Client } from "./client.js";
import { type Answer, Load } from "./load.js";
import { LocalLevel } from "./local.js";
import { DEFAULT_WAIT_MS, type Options } from "./options.js";
import { Query, type Rows, running } from "./query.js";
import { answerOf, type Ask, mayWaitOn, Reader } from "./reader.js";
import { isRefusal, NO_LEASE, type Reply, valueOfHit } from "./reply.js";
import { Stats } from "./stats.js";

/** A value, a load that the caller must end, or both if the value is an old one. */
export interface Lookup<V> {
  value?: V | null;
  load?: Load;
}

export type QueryFunction<V> = (keys: string[]) => Rows<V> | Promise<Rows<V>>;

/** Here a row is null if there is no such row, and undefined if it isn't known. */
export class CacheCore<V> {
  readonly local: LocalLevel | undefined;
  readonly reader: Reader;
  readonly waitMs: number;

  constructor(
    readonly client: Client,
    readonly options: Options<V>,
    readonly stats = new Stats(),
  ) {
    const { localEntries, localMaxAgeMs } = options;
    if (localEntries) this.local = client.register(new LocalLevel(localEntries, localMaxAgeMs));
    this.reader = new Reader(client, options, this.local);
    this.waitMs = options.waitMs ?? DEFAULT_WAIT_MS;
  }

  /** The row's bytes, and what a hit will make of them. */
  roundTrip(key: string, row: V | null | undefined): [Buffer | null, V | null] {
    if (row === null || row === undefined) return [null, null];
    const { codec } = this.options;
    try {
      const encoded = codec.encode(row);
      if (typeof encoded === "string" && !encoded.isWellFormed()) {
        throw new TypeError("it has half of a surrogate pair, which UTF-8 can't hold");
      }
      const data = Buffer.from(encoded);
      return [data, codec.decode(data) ?? null];
    } catch (cause) {
      const why = asError(cause).message;
      throw new CodecError(`The value of ${key} can't be encoded: ${why}`, { cause });
    }
  }

  /** The read is counted, unless it can't be decoded. */
  decode(status: string, data: Buffer | null): V | null | undefined {
    try {
      const value = data && (this.options.codec.decode(data) ?? null);
      this.stats.count(status);
      return value;
    } catch {
      return undefined;
    }
  }

  findLocally(key: string, refreshMs = this.options.refreshMs): V | null | undefined {
    const kept = this.local?.get(key, refreshMs);
    if (!kept) return undefined;
    if (kept.primitive !== undefined) {
      this.stats.count("local");
      return kept.primitive as V;
    }
    const value = this.decode("local", kept.data);
    if (typeof value !== "object") kept.primitive = value;
    return value;
  }

  async get(key: string, loader: () => unknown, ask: Ask): Promise<V | null> {
    const kept = this.findLocally(key, ask.refreshMs);
    if (kept !== undefined) return kept;
    const { client, reader } = this;
    running.get()?.checkIsNotLoading(client, key);
    let answer: Answer;
    if (this.local || this.options.passive || client.outbox.size > 0) {
      answer = await reader.ask(key, ask);
    } else {
      // A hit is most of the work, so it takes the shortest way.
      const command = reader.command(key, ask);
      try {
        const elements = await client.router.send(command);
        const data = valueOfHit(elements);
        const hit = data && this.decode("hit", data);
        if (hit !== undefined) return hit;
        answer = answerOf(key, elements);
      } catch (error) {
        answer = asError(error);
      }
      answer = await reader.complete(key, answer);
    }
    const lookup = await this.#settle(key, answer, ask);
    const query = async () => new Map([[key, (await loader()) as V]]);
    return (await this.finish(new Map([[key, lookup]]), query, ask)).get(key) ?? null;
  }

  /** Gives the value's bytes if they can't be decoded, and are to be discarded. */
  lookupOf(
    key: string,
    answer: Reply | Load,
    mayDiscard: boolean,
  ): Lookup<V> | Unavailable | Buffer {
    const [reply, load] = answer instanceof Load ? [answer.grant, answer] : [answer, undefined];
    if (isRefusal(reply)) {
      this.stats.count(reply.status);
      return new Unavailable(key, reply);
    }
    const value = reply.status === "lease" ? undefined : this.decode(reply.status, reply.value);
    if (value !== undefined) return { value, load };
    if (!load && mayDiscard && reply.value) return reply.value;
    // If it is undecodable once more, another version of the application keeps writing it.
    this.stats.count("lease");
    return { load: load ?? new Load(key, NO_LEASE) };
  }

  /** Loads whichever of them are this caller's to load, and gives every key's row. */
  async finish(
    lookups: Map<string, Lookup<V>>,
    loader: QueryFunction<V>,
    { signal, refreshInBackground = this.options.refreshInBackground ?? true }: Ask,
  ): Promise<Map<string, V | null>> {
    const { client } = this;
    const rows = new Map([...lookups].map(([key, { value }]) => [key, value ?? null]));
    const loads = [...lookups.values()].flatMap(({ load }) => load ?? []);
    if (loads.length === 0) return rows;
    const hasEveryRow = [...lookups.values()].every(({ value }) => value !== undefined);
    if (hasEveryRow && refreshInBackground) {
      if (client.mayRefresh) {
        const refresh = new Query(this, loads, false);
        client.noteRefresh(refresh.run(loader), refresh.cancel);
      } else {
        client.giveBack(loads); // A later read tries again.
      }
      return rows;
    }
    const query = new Query(this, loads, true);
    try {
      return new Map([...rows, ...(await query.run(loader, signal))]);
    } catch (error) {
      if (!hasEveryRow || signal?.aborted) throw error;
      if (!(error instanceof Unavailable || query.isFailure(error))) throw error;
      client.report(error);
      return rows;
    }
  }

  async #settle(key: string, answer: Answer, ask: Ask): Promise<Lookup<V>> {
    const { reader, waitMs } = this;
    const deadline = performance.now() + waitMs;
    for (let mayDiscard = true; ; mayDiscard = false) {
      if (waitMs > 0 && mayWaitOn(answer)) answer = await reader.wait(key, ask, deadline);
      if (reader.loadsDespite(answer)) {
        const turn = this.client.outageLoads.take([key], performance.now() + waitMs, ask.signal);
        answer = (await turn)[0] ?? answer;
      }
      if (answer instanceof Error) throw answer;
      const lookup = this.lookupOf(key, answer, mayDiscard);
      if (lookup instanceof Unavailable) throw lookup;
      if (!Buffer.isBuffer(lookup)) return lookup;
      await reader.discard(key, lookup);
      answer = await reader.ask(key, ask);
    }
  }
}
