// cache-manager's methods, with a `wrap` that runs one query for each missing key.

import { defaultDeserialize, defaultSerialize } from "@keyv/serialize";
import { Cache } from "../cache.js";
import { checkKey, withDefaults } from "../checks.js";
import type { Codec } from "../codecs.js";
import type { Connections } from "../connections.js";
import { prefixLetter } from "../core/letters.js";
import { type CacheOptions, invalidationWords, writeCommand } from "../core/options.js";
import type { Delivery } from "../core/outbox.js";
import { readFresh } from "../core/page.js";
import { currentLoad, running } from "../core/query.js";
import { isFresh } from "../core/reply.js";
import type { Stats } from "../core/stats.js";
import { deleteNow, lettersTo, putNow } from "../core/writes.js";
import { SelfRead } from "../errors.js";
import { isDatabaseFault } from "./faults.js";

/** What Keyv stores, so that its values stay hits. */
interface Stored<T = unknown> {
  value: T;
  expires?: number;
}

type PerValue<T> = number | ((value: T) => number);

export interface WrapOptions<T> {
  ttl?: PerValue<T>;
  refreshThreshold?: PerValue<T>;
}

/** A route's TTL may be left to the module. */
interface LoadOptions<T> extends Omit<WrapOptions<T>, "ttl"> {
  ttl?: number | ((value: T) => number | undefined);
}

export interface CacheManagerOptions extends Omit<CacheOptions, "ttlMs" | "codec" | "refreshMs"> {
  /** In ms. By default, or with 0, values never expire. */
  ttl?: number;
  refreshThreshold?: number;
  /** What Keyv puts before each key, such as "shop::" for the namespace "shop". */
  keyPrefix?: string;
}

// cache-manager would run the query, whether or not Redis is up.
const DEFAULTS = { onOutage: "load" as const, isFailure: isDatabaseFault };

const KEYV: Codec<Stored> = {
  encode: (stored) => defaultSerialize(stored),
  decode(data) {
    const stored = defaultDeserialize<Partial<Stored> | null>(data.toString());
    if (stored?.value === undefined) throw new TypeError("it has no value");
    return stored as Stored;
  },
};

export class CacheManager {
  readonly #cache: Cache<Stored>;
  readonly #options: CacheManagerOptions;
  /** For each key, what its wraps that are under way will share if one of them makes the value. */
  readonly #wraps = new Map<string, { made?: Stored }>();

  constructor(redis: Connections, options: CacheManagerOptions = {}) {
    this.#options = options;
    // Each write has a TTL of its own, so this one is only checked.
    const ttlMs = (options.ttl ?? 0) < 0 ? Infinity : wholeMs(options.ttl);
    this.#cache = new Cache(redis, { ...withDefaults(DEFAULTS, options), ttlMs, codec: KEYV });
  }

  get stats(): Stats {
    return this.#cache.stats;
  }

  wrap<T>(
    key: string,
    fnc: () => T | Promise<T>,
    options: WrapOptions<T> & { raw: true },
  ): Promise<Stored<T>>;
  wrap<T>(key: string, fnc: () => T | Promise<T>, options: WrapOptions<T>): Promise<T>;
  wrap<T>(
    key: string,
    fnc: () => T | Promise<T>,
    ttl?: PerValue<T>,
    refreshThreshold?: PerValue<T>,
  ): Promise<T>;
  async wrap<T>(
    key: string,
    fnc: () => T | Promise<T>,
    first?: PerValue<T> | (WrapOptions<T> & { raw?: boolean }) | null,
    refreshThreshold?: PerValue<T>,
  ): Promise<T | Stored<T>> {
    const options = typeof first === "object" && first ? first : { ttl: first, refreshThreshold };
    const stored = await this.#together(key, fnc, options as WrapOptions<T>);
    return "raw" in options && options.raw ? stored : stored.value;
  }

  /** As with cache-manager, calls that overlap a load get its very object, and so its class. */
  async #together<T>(key: string, fnc: () => T | Promise<T>, options: WrapOptions<T>) {
    const joined = this.#wraps.get(key);
    const group = joined ?? {};
    if (!joined) this.#wraps.set(key, group);
    try {
      const found = await this.through(key, fnc, options, false, (made) => (group.made = made));
      const { made } = group;
      const isCopy = made && made !== found && made.expires === found.expires;
      return isCopy && encodes(made, found) ? (made as Stored<T>) : found;
    } finally {
      if (!joined) this.#wraps.delete(key);
    }
  }

  /** @internal */
  async through<T>(
    key: string,
    fnc: () => T | Promise<T>,
    { ttl, refreshThreshold = this.#options.refreshThreshold }: LoadOptions<T>,
    isRoute: boolean,
    onMade?: (made: Stored<T>) => void,
  ): Promise<Stored<T>> {
    const { core } = this.#cache;
    const name = this.#name(key);
    const own: { hasRun?: true; stored?: Stored<T> } = {};
    const load = async () => {
      own.hasRun = true;
      const value = await fnc();
      const chosenMs = running.get()?.controls.all.ttlMs;
      const givenMs = typeof ttl === "function" ? ttl(value) : ttl;
      const ttlMs = wholeMs(chosenMs ?? givenMs ?? this.#options.ttl);
      if ((value as unknown) === undefined || !ttlMs) currentLoad().doNotCache();
      else currentLoad().setTtl(ttlMs);
      own.stored = stored(value, ttlMs);
      onMade?.(own.stored);
      return own.stored;
    };
    // A route's handler can't run once its response has been sent.
    const refreshInBackground = isRoute ? false : undefined;
    const read = (refreshMs = 0) =>
      core.get(name, load, { refreshMs: Math.max(0, Math.ceil(refreshMs)), refreshInBackground });
    let found: Stored | null;
    try {
      found = await read(typeof refreshThreshold === "function" ? 0 : refreshThreshold);
    } catch (error) {
      // Two layers cache under one key. The outer one stores.
      if (error instanceof SelfRead && !own.hasRun) return { value: await fnc() };
      throw error;
    }
    // Without a value, a gate has ruled the key out.
    const result = (found ?? { value: null }) as Stored<T>;
    if (typeof refreshThreshold === "function" && !own.hasRun && result.expires) {
      const ms = refreshThreshold(result.value);
      if (result.expires - Date.now() < ms) read(ms).catch(core.client.report);
    }
    // As with cache-manager, the caller that ran the function gets the very object that it made.
    return own.stored ?? result;
  }

  async get<T>(key: string): Promise<T | undefined> {
    return (await this.#peek(key))?.value as T | undefined;
  }

  async mget<T>(keys: string[]): Promise<(T | undefined)[]> {
    const { core } = this.#cache;
    const names = keys.map((key) => this.#name(key));
    const found =
      core.client.outbox.size > 0 ? null : await readFresh(core, names).catch(() => null);
    // A read of one key knows what to do in an outage.
    if (!found) return Promise.all(keys.map((key) => this.get<T>(key)));
    return found.map((each) => each?.value as T | undefined);
  }

  /** When the value expires, as a Date.now() value. */
  async ttl(key: string): Promise<number | undefined> {
    return (await this.#peek(key))?.expires;
  }

  /** It adds no jitter and no stale window, so a code or a session ends when it should. */
  async set<T>(key: string, value: T, ttl = this.#options.ttl): Promise<T> {
    const { core } = this.#cache;
    const [name, ttlMs] = [this.#name(key), wholeMs(ttl)];
    if (!ttlMs) return this.del(key).then(() => value);
    const data = Buffer.from(KEYV.encode(stored(value, ttlMs)));
    const exact = { ...core.options, jitterPercent: 0, staleMs: 0 };
    const write = writeCommand(exact, name, data, ttlMs, new Set());
    await core.client.awaitWrite(putNow(core.client, name, write));
    return value;
  }

  // eslint-disable-next-line @typescript-eslint/no-unnecessary-type-parameters -- As in cache-manager.
  async mset<T>(list: { key: string; value: T; ttl?: number }[]): Promise<typeof list> {
    await Promise.all(list.map(({ key, value, ttl }) => this.set(key, value, ttl)));
    return list;
  }

  del(key: string): Promise<boolean> {
    return this.mdel([key]);
  }

  async mdel(keys: string[]): Promise<boolean> {
    const { client, options } = this.#cache.core;
    const names = keys.map((key) => this.#name(key));
    await client.awaitWrite(deleteNow(client, lettersTo(names, invalidationWords(options, {}))));
    return true;
  }

  invalidateTag(tag: string): Promise<Delivery> {
    return this.#cache.invalidateTag(tag);
  }

  /** It takes only Keyv's values, and without a prefix leaves those of its namespaces. */
  async clear(): Promise<boolean> {
    const { client, options } = this.#cache.core;
    const { keyPrefix = "" } = this.#options;
    const how = invalidationWords(options, { softMs: 0 });
    const letter = prefixLetter(
      keyPrefix,
      how,
      (key, start) =>
        (keyPrefix !== "" || !key.includes("::")) && (!start || start.startsWith('{"value":')),
    );
    await client.awaitWrite(deleteNow(client, [letter]));
    return true;
  }

  #name(key: string): string {
    return (this.#options.keyPrefix ?? "") + checkKey(key);
  }

  async #peek(key: string): Promise<Stored | null | undefined> {
    const { core } = this.#cache;
    const name = this.#name(key);
    const kept = core.findLocally(name);
    if (kept !== undefined) return kept;
    try {
      const reply = await core.reader.peek(name);
      if (isFresh(reply)) return core.decode(reply.status, reply.value);
    } catch (error) {
      if (!core.reader.loadsDespite(error)) throw error;
    }
    core.stats.count("miss");
    return undefined;
  }
}

/** 0 for a TTL that Redis would refuse, such as -1. cache-manager then stores nothing. */
function wholeMs(ttl: number | undefined): number {
  if (!ttl) return Infinity;
  return ttl >= 1 ? Math.floor(ttl) : 0;
}

function encodes(made: Stored, found: Stored): boolean {
  try {
    return KEYV.encode(made) === KEYV.encode(found);
  } catch {
    return false;
  }
}

function stored<T>(value: T, ttlMs: number): Stored<T> {
  return { value, expires: ttlMs === Infinity ? undefined : Date.now() + ttlMs };
}
