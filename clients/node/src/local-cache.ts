// A cache with a local level, made from one without. The option `localEntries` does the same.

import type { AnyLoader, Cache, ReadOptions } from "./cache.js";
import { checkKey, checkWholeNumbers } from "./checks.js";
import type { Connections } from "./connections.js";
import { CacheCore } from "./core/cache-core.js";
import { abortable } from "./waiting.js";

export class LocalCache<V = string> {
  #core: CacheCore<V>;
  readonly #cache: Cache<V>;

  private constructor(cache: Cache<V>, localEntries: number, localMaxAgeMs: number) {
    const { client, options, stats } = cache.core;
    this.#cache = cache;
    this.#core = new CacheCore(client, { ...options, localEntries, localMaxAgeMs }, stats);
  }

  static async open<V = string>(
    redis: Connections,
    cache: Cache<V>,
    { maxEntries = 10_000, maxAgeMs = 60_000 } = {},
  ): Promise<LocalCache<V>> {
    checkWholeNumbers(1, { maxEntries, maxAgeMs });
    await redis.client.router.primaries();
    return new LocalCache(cache, maxEntries, maxAgeMs);
  }

  getOrLoad(key: string, loader: AnyLoader<V>, options: ReadOptions = {}): Promise<V | null> {
    return abortable(options.signal, async () => this.#core.get(checkKey(key), loader, options));
  }

  /** Later reads go straight to the cache. */
  close(): void {
    this.#core = this.#cache.core;
  }
}
