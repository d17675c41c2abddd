// Reads through the cache, so that of all the callers that miss a key, one queries.

import { checkWholeNumbers, type Connections } from "./connections.js";
import { type BatchLoader, loadLeased, type LoadOptions } from "./leases.js";
import { type Answer, type Gate, Reader, type Reply } from "./reads.js";

export type Loader = () => Promise<string | null>;

export interface CacheOptions extends Partial<LoadOptions> {
  ttlMs: number;
  refreshMs?: number;
  waitMs?: number;
  gate?: Gate;
}

const DEFAULTS = {
  staleMs: 0,
  refreshMs: 0,
  waitMs: 2_000,
  leaseMs: 3_000,
  maxLoadMs: 30_000,
  retryMs: 1_000,
};

/** There is no value, and this caller may not query: degrade, or refuse if `denied`. */
export class Unavailable extends Error {
  readonly status: string;
  readonly fallback: string | null;
  readonly retryMs: number;

  constructor(key: string, reply: Reply) {
    super(`${key} is unavailable: ${reply.status}`);
    this.status = reply.status;
    this.fallback = reply.value;
    this.retryMs = reply.ms;
  }
}

export class Cache {
  readonly #redis: Connections;
  readonly #options: CacheOptions & typeof DEFAULTS;

  constructor(redis: Connections, options: CacheOptions) {
    this.#redis = redis;
    this.#options = { ...DEFAULTS, ...options };
    const { ttlMs, leaseMs, maxLoadMs, retryMs, staleMs, refreshMs, waitMs } = this.#options;
    checkWholeNumbers(1, { ttlMs, leaseMs, maxLoadMs, retryMs });
    checkWholeNumbers(0, { staleMs, refreshMs, waitMs });
  }

  /** The value, or null if there is no such row. Throws Unavailable, or what `loader` does. */
  async getOrLoad(key: string, loader: Loader, caller?: string): Promise<string | null> {
    const outcomes = await this.getOrLoadMany(
      [key],
      async () => new Map([[key, await loader()]]),
      caller,
    );
    const outcome = outcomes.get(key) ?? null;
    if (outcome instanceof Unavailable) throw outcome;
    return outcome;
  }

  /** Loads all the misses with one call of `loader`, then waits for other callers' loads. */
  async getOrLoadMany(
    keys: Iterable<string>,
    loader: BatchLoader,
    caller?: string,
  ): Promise<Map<string, string | null | Unavailable>> {
    const { waitMs } = this.#options;
    const replies = await this.#useLeases(
      await this.#reader(caller).read([...new Set(keys)]),
      loader,
    );
    // Waiting only once our own leases are filled keeps two batches from blocking each other.
    const deadline = performance.now() + waitMs;
    // `shed` is worth a wait too: with BLOCK, a load held back by CONCURRENT queues for a permit.
    const isPending = (key: string) => ["wait", "shed"].includes(replies.get(key)?.status ?? "");
    let pending = waitMs > 0 ? [...replies.keys()].filter(isPending) : [];
    for (let key = pending.shift(); key !== undefined; key = pending.shift()) {
      const reader = this.#reader(caller);
      const [, reply] = await reader.wait(key, deadline);
      // If we now owe a query, it can fetch the others too.
      const others = !(reply instanceof Error) && reply.token ? await reader.read(pending) : [];
      for (const entry of await this.#useLeases([[key, reply], ...others], loader))
        replies.set(...entry);
      pending = pending.filter(isPending);
    }
    return new Map([...replies].map(([key, reply]) => [key, outcomeOf(key, reply)]));
  }

  #reader(caller?: string): Reader {
    const { leaseMs, refreshMs, gate } = this.#options;
    const options = ["LEASE", leaseMs];
    if (refreshMs) options.push("REFRESH", refreshMs);
    if (caller !== undefined) options.push("CALLER", caller);
    return new Reader(this.#redis, options, gate);
  }

  async #useLeases(answers: Answer[], loader: BatchLoader): Promise<Map<string, Reply>> {
    const replies = new Map<string, Reply>();
    const tokens = new Map<string, string>();
    for (const [key, reply] of answers) {
      if (reply instanceof Error) continue;
      replies.set(key, reply);
      if (reply.token && ["lease", "refresh"].includes(reply.status)) tokens.set(key, reply.token);
    }
    const load = () => loadLeased(this.#redis, tokens, loader, this.#options);
    if ([...replies.values()].some((reply) => reply.status === "lease")) {
      const rows = await load();
      for (const [key, reply] of replies) if (tokens.has(key)) reply.value = rows.get(key) ?? null;
    } else if (tokens.size > 0) {
      load().catch(this.#redis.options.onError);
    }
    for (const [, reply] of answers) if (reply instanceof Error) throw reply;
    return replies;
  }
}

function outcomeOf(key: string, reply: Reply): string | null | Unavailable {
  if (["hit", "stale", "refresh", "lease", "null"].includes(reply.status)) return reply.value;
  // `wait`, `shed`, `denied`, a `miss` from CACHE.GET, and any status that a later release adds.
  return new Unavailable(key, reply);
}
