// Reads through the cache, so that of all the callers that miss a key, one queries.

import { checkKey, checkSeveral, checkTag } from "./checks.js";
import type { Connections } from "./connections.js";
import { CacheCore } from "./core/cache-core.js";
import type { Client } from "./core/client.js";
import { prefixLetter, tagLetter } from "./core/letters.js";
import { type CacheOptions, checkTtl, invalidationWords, resolve } from "./core/options.js";
import { roundTrip, writeCommand } from "./core/options.js";
import type { Delivery } from "./core/outbox.js";
import { readPage } from "./core/page.js";
import { replyOfRow } from "./core/reply.js";
import type { Stats } from "./core/stats.js";
import { currentScope } from "./core/scope.js";
import { currentUnit } from "./core/unit.js";
import { invalidateBroadly, lettersTo, putNow } from "./core/writes.js";
import type { Unavailable } from "./errors.js";
import { abortable } from "./waiting.js";

/** Gives null if there is no such row. */
export type Loader<V = string> = () => Promise<V | null>;

/** A read also takes one that gives its row at once, or undefined for no row. */
export type AnyLoader<V = string> = () => Promise<V | null | undefined> | V | null | undefined;

/** Leaves out, or maps to null, the keys that have no row. */
export type BatchLoader<V = string> = (keys: string[]) => Promise<ReadonlyMap<string, V | null>>;

export interface CallOptions {
  /** Ends the wait. A load is handed to the next waiter, but a write still happens. */
  signal?: AbortSignal;
}

export interface ReadOptions extends CallOptions {
  /** Who asks, for CALLERRATE and the deny list. */
  caller?: string;
}

export interface PutOptions extends CallOptions {
  ttlMs?: number;
  tags?: Iterable<string>;
}

export interface InvalidateOptions extends CallOptions {
  softMs?: number;
  lagMs?: number;
}

const NO_OPTIONS: ReadOptions = {};

export class Cache<V = string> {
  /** @internal */
  readonly core: CacheCore<V>;

  constructor(redis: Connections, options: CacheOptions<V>) {
    if (!(redis as Partial<Connections>).client?.router) {
      throw new TypeError("a cache takes a Connections: use await Connections.open({ url })");
    }
    this.core = new CacheCore(redis.client, resolve(options));
  }

  get stats(): Stats {
    return this.core.stats;
  }

  /** The value, or null if there is no such row. Throws Unavailable, or what `loader` does. */
  getOrLoad(key: string, loader: AnyLoader<V>, options?: ReadOptions): Promise<V | null> {
    if (options === undefined && typeof key === "string") {
      return this.core.get(key, loader, NO_OPTIONS);
    }
    const ask = askOf(options);
    return abortable(ask.signal, async () => this.core.get(checkKey(key), loader, ask));
  }

  /** Loads all the misses with one call of `loader`, then waits for other callers' loads. */
  getOrLoadMany(
    keys: Iterable<string>,
    loader: BatchLoader<V>,
    options?: ReadOptions,
  ): Promise<Map<string, V | null | Unavailable>> {
    const ask = askOf(options);
    return abortable(ask.signal, async () =>
      readPage(this.core, checkSeveral("keys", keys).map(checkKey), loader, ask),
    );
  }

  /** Voids a load that is under way. If Redis is down, an invalidation is queued instead. */
  async put(
    key: string,
    row: V | null,
    { ttlMs, tags = [], signal }: PutOptions = {},
  ): Promise<Delivery> {
    const { client, options } = this.core;
    checkTtl(ttlMs);
    const name = checkKey(key);
    const checked = new Set(checkSeveral("tags", tags).map(checkTag));
    const [data] = roundTrip(options, name, row);
    const write = writeCommand(options, name, data, ttlMs, checked);
    const put = { write, row: replyOfRow(data, [...checked]) };
    const how = invalidationWords(options, { softMs: 0 });
    const sent = currentUnit()?.change(client, name, how, options.onOutage !== "load", put);
    return client.awaitWrite(sent ?? putNow(client, name, write), signal);
  }

  /** Call it after the commit, or inside `transaction`. No load under way can undo it. */
  async invalidate(
    keys: string | Iterable<string>,
    options: InvalidateOptions = {},
  ): Promise<Delivery> {
    const names = (typeof keys === "object" ? [...keys] : [keys]).map(checkKey);
    return this.#invalidate(options, async (client, how) => {
      const unit = currentUnit();
      if (!unit) {
        const delivery = await client.declare(lettersTo(names, how));
        for (const key of names) currentScope()?.noteInvalidation(client.place + key);
        return delivery;
      }
      const needsRedis = this.core.options.onOutage !== "load";
      const opened = await Promise.all(
        names.map((key) => unit.change(client, key, how, needsRedis)),
      );
      return opened.includes("queued") ? "queued" : "sent";
    });
  }

  async invalidateTag(tag: string, options: InvalidateOptions = {}): Promise<Delivery> {
    checkTag(tag);
    return this.#invalidate(options, (client, how) =>
      invalidateBroadly(client, tagLetter(tag, how)),
    );
  }

  /** Scans every key of the server, so prefer a tag. */
  async invalidatePrefix(prefix: string, options: InvalidateOptions = {}): Promise<Delivery> {
    if (!checkKey(prefix))
      throw new RangeError("the prefix is empty, which would remove every key");
    return this.#invalidate(options, (client, how) => {
      currentScope()?.forgetMisses(client.place + prefix);
      return invalidateBroadly(client, prefixLetter(prefix, how));
    });
  }

  async #invalidate(
    options: InvalidateOptions,
    send: (client: Client, how: string[]) => Promise<Delivery>,
  ) {
    if (typeof options !== "object") throw new TypeError("give several keys as one array");
    const { client } = this.core;
    const how = invalidationWords(this.core.options, options);
    return client.awaitWrite(send(client, how), options.signal);
  }
}

function askOf(options: ReadOptions | null | undefined): ReadOptions {
  // To ignore it would take a caller past its rate and the deny list.
  if (typeof options === "string") throw new TypeError("name the caller as { caller }");
  return { caller: options?.caller, signal: options?.signal };
}
