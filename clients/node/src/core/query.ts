// The one query that ends several loads, and the loader's say in it.

import { Ambient } from "../ambient.js";
import { checkTag } from "../checks.js";
import { asError, CodecError, SelfRead, Unavailable } from "../errors.js";
import type { Words } from "../transport/commands.js";
import { after, Deferred, onAbort } from "../waiting.js";
import type { CacheCore } from "./cache-core.js";
import type { Client } from "./client.js";
import type { Load, Retry } from "./load.js";
import { checkTtl, writeCommand } from "./options.js";
import { type Reply, replyOfRow } from "./reply.js";

const MOST_TAGS = 1_000;
// Long enough for every waiter to be given a lease of its own.
const PASS = ["PASS", "1000"];

export type Rows<V> = ReadonlyMap<string, V | null | undefined>;
type End = [load: Load, command: Words | undefined, outcome: Reply | Retry];

/** How a loader's result is cached. */
export interface LoadControl {
  setTtl(ttlMs: number): void;
  tag(...tags: string[]): void;
  /** The caller gets the result, and each waiter runs its own loader. */
  doNotCache(): void;
}

class Control implements LoadControl {
  ttlMs: number | undefined;
  readonly tags = new Set<string>();
  isCacheable = true;

  setTtl(ttlMs: number): void {
    checkTtl(ttlMs);
    this.ttlMs = ttlMs;
  }

  tag(...tags: string[]): void {
    for (const tag of tags) this.tags.add(checkTag(tag));
  }

  doNotCache(): void {
    this.isCacheable = false;
  }
}

export const running = new Ambient<Query<unknown>>();

/**
 * The load whose loader is running. In a batch it stands for every key, unless one is named.
 * Outside a loader it has no effect, so the same function can be called without the cache.
 */
export function currentLoad(key?: string): LoadControl {
  return running.get()?.controlOf(key) ?? new Control();
}

/** Its leases are extended until it ends. Only the first attempt to end it counts. */
export class Query<V> {
  hasEnded = false;
  readonly #parent = running.get();
  readonly #controls = new Map<string | undefined, Control>();
  readonly #started = performance.now();
  #stopExtending: () => void;

  constructor(
    private readonly cache: CacheCore<V>,
    private readonly loads: Load[],
    /** Whether its parent waits for it. */
    readonly isAwaited: boolean,
  ) {
    this.#stopExtending = this.#extendLater();
  }

  controlOf(key: string | undefined): Control {
    const control = this.#controls.get(key) ?? new Control();
    this.#controls.set(key, control);
    return control;
  }

  /** For PARENT. A permit is shared only on its own node. */
  tokenNear(key: string): string | undefined {
    const { topology } = this.cache.client.router;
    const node = topology.nodeOf(key);
    const near = this.loads.find((load) => load.grant.token && topology.nodeOf(load.key) === node);
    return near?.grant.token ?? this.#parent?.tokenNear(key);
  }

  checkIsNotLoading(client: Client, key: string): void {
    if (this.hasEnded) return;
    if (client.place === this.cache.client.place && this.loads.some((load) => load.key === key)) {
      throw new SelfRead(`The loader of ${key} reads that same key, and would wait for itself`);
    }
    if (this.isAwaited) this.#parent?.checkIsNotLoading(client, key);
  }

  /** Gives the rows as later hits will. */
  async run(
    loader: (keys: string[]) => Rows<V> | Promise<Rows<V>>,
    signal?: AbortSignal,
  ): Promise<Map<string, V | null>> {
    const stopped = new Deferred<undefined>();
    const stop = onAbort(signal, () => {
      const leftMs = this.#started + this.cache.options.maxLoadMs - performance.now();
      void stopped.promise.then(after(leftMs, () => stopped.settle(undefined)));
      for (const load of this.loads) load.lingering = stopped.promise;
      this.cancel();
    });
    try {
      signal?.throwIfAborted();
      const rows = await running.run(this, () => loader(this.loads.map(({ key }) => key)));
      if (typeof (rows as Partial<Rows<V>> | undefined)?.get !== "function") {
        throw new CodecError("A batch's loader must give a Map from keys to rows");
      }
      return await this.#store(rows);
    } catch (error) {
      await this.#fail(error);
      throw error;
    } finally {
      stop();
      stopped.settle(undefined);
    }
  }

  /** Hands the keys to the next waiters. */
  readonly cancel = (): void => {
    if (this.#claimEnd(false)) this.cache.client.giveBack(this.loads);
  };

  isFailure(error: unknown): boolean {
    // A read that this loader made was refused, which says nothing about this key's query.
    if ([Unavailable, SelfRead, CodecError].some((kind) => error instanceof kind)) return false;
    return this.cache.options.isFailure?.(error) ?? true;
  }

  #extendLater(): () => void {
    const leased = this.loads.filter(({ grant }) => grant.token !== null);
    const leaseMs = leased.reduce((ms, { grant }) => Math.min(ms, grant.ms), 3_000);
    return after(leaseMs / 3, () => {
      // Without a limit, a loader that hangs would keep everyone else from loading these keys.
      if (performance.now() - this.#started >= this.cache.options.maxLoadMs) {
        for (const load of this.loads) load.handOver();
        return;
      }
      this.#stopExtending = this.#extendLater();
      for (const { key, grant } of leased) {
        void this.cache.client.tell(["CACHE.EXTEND", key, grant.token ?? "", `${grant.ms}`]);
      }
    });
  }

  /** A row that can't be encoded fails the call, but only once the others are stored. */
  async #store(rows: Rows<V>): Promise<Map<string, V | null>> {
    const results = new Map<string, V | null>();
    const all = this.controlOf(undefined);
    let unencodable: Error | undefined;
    const ends = this.loads.map((load): End => {
      const { key } = load;
      const own = this.#controls.get(key) ?? all;
      const tags = new Set([...all.tags, ...own.tags]);
      results.set(key, rows.get(key) ?? null);
      try {
        if (all.isCacheable && own.isCacheable && tags.size <= MOST_TAGS) {
          const [data, row] = this.cache.roundTrip(key, rows.get(key));
          results.set(key, row);
          return [load, this.#fill(load, data, own.ttlMs ?? all.ttlMs, tags), replyOfRow(data)];
        }
      } catch (error) {
        unencodable ??= asError(error);
      }
      return [load, load.abort(...PASS), "alone"];
    });
    await this.#end(ends, true);
    if (unencodable) throw unencodable;
    return results;
  }

  #fill({ key, grant }: Load, data: Buffer | null, ttlMs: number | undefined, tags: Set<string>) {
    const { options } = this.cache;
    const write = writeCommand(options, key, data, ttlMs, tags);
    if (grant.token !== null) return [...write, "TOKEN", grant.token] satisfies Words;
    // Without a lease nothing shows that the row is still current.
    return options.passive && data !== null ? write : undefined;
  }

  async #fail(error: unknown): Promise<void> {
    let [how, others]: [string[], Retry] = [PASS, "alone"];
    try {
      if ((error as Partial<Error> | null | undefined)?.name === "AbortError") {
        [how, others] = [[], "together"];
      } else if (!this.hasEnded && this.isFailure(error)) {
        const { retryMs } = this.cache.options;
        [how, others] = [retryMs ? ["RETRY", `${retryMs}`] : [], "together"];
      }
    } finally {
      const ends = this.loads.map((load): End => [load, load.abort(...how), others]);
      await this.#end(ends, false);
    }
  }

  #claimEnd(hasWorked: boolean): boolean {
    if (this.hasEnded) return false;
    this.hasEnded = true;
    this.#stopExtending();
    const { stats } = this.cache;
    stats.loads++;
    if (!hasWorked) stats.failedLoads++;
    stats.loadSeconds += (performance.now() - this.#started) / 1000;
    return true;
  }

  async #end(ends: End[], hasWorked: boolean): Promise<void> {
    if (!this.#claimEnd(hasWorked)) return;
    const commands = ends.flatMap(([, command]) => (command ? [command] : []));
    await Promise.all(commands.map((command) => this.cache.client.tell(command)));
    for (const [load, , outcome] of ends) load.outcome.settle(outcome);
  }
}
