// An in-process level in front of a Cache, which the server invalidates through CLIENT TRACKING.

import { createClient } from "redis";
import type { Cache, Loader } from "./cache.js";
import { checkWholeNumbers, type Connections } from "./connections.js";
import { within } from "./link.js";
import { parseReply } from "./reads.js";

interface Entry {
  value: string | null;
  freshUntil: number;
}

export class LocalCache {
  readonly #entries = new Map<string, Entry>();
  readonly #tracked;

  private constructor(
    private readonly options: Connections["options"],
    private readonly cache: Cache,
    private readonly maxEntries: number,
    private readonly maxAgeMs: number,
  ) {
    this.#tracked = createClient({
      url: options.url,
      RESP: 3,
      emitInvalidate: true, // Sends CLIENT TRACKING ON, after a reconnection too.
      disableOfflineQueue: true,
      // Local hits send nothing, so only pings can show that the connection has gone silent.
      pingInterval: options.timeoutMs / 3,
      socket: { socketTimeout: options.timeoutMs, reconnectStrategy: 250 },
    });
    this.#tracked.on("invalidate", (key: Buffer | null) => {
      if (key === null) this.#entries.clear();
      else this.#entries.delete(key.toString());
    });
    this.#tracked.on("error", (error) => {
      // The server forgets what a lost connection was tracking.
      this.#entries.clear();
      options.onError(error);
    });
  }

  static async open(
    { options }: Connections,
    cache: Cache,
    { maxEntries = 10_000, maxAgeMs = 60_000 } = {},
  ): Promise<LocalCache> {
    checkWholeNumbers(1, { maxEntries, maxAgeMs });
    if (options.cluster)
      throw new Error("LocalCache tracks one server: use Cache alone with a cluster");
    const local = new LocalCache(options, cache, maxEntries, maxAgeMs);
    try {
      await within(options.timeoutMs, local.#tracked.connect());
    } catch (error) {
      local.close();
      throw error;
    }
    return local;
  }

  async getOrLoad(key: string, loader: Loader): Promise<string | null> {
    const kept = this.#entries.get(key);
    if (kept && performance.now() < kept.freshUntil) return kept.value;
    const fetched = this.#tracked.isReady && (await this.#fetch(key).catch(this.options.onError));
    return fetched ? fetched.value : this.cache.getOrLoad(key, loader);
  }

  close(): void {
    this.#entries.clear();
    if (this.#tracked.isOpen) this.#tracked.destroy();
  }

  async #fetch(key: string): Promise<Entry | undefined> {
    // Stored before the read and filled in place: an invalidation that overtakes this function
    // removes the entry, and the outdated reply can't put it back.
    const entry: Entry = { value: null, freshUntil: 0 };
    this.#entries.set(key, entry);
    const sent = performance.now();
    try {
      const reply = await within(
        this.options.timeoutMs,
        this.#tracked.sendCommand(["CACHE.GET", key]),
      );
      const { status, value, ms } = parseReply(reply);
      if (status !== "hit" && status !== "null") return undefined;
      entry.value = value;
      // No invalidation comes when a value turns stale, and one for an expiry can come late.
      entry.freshUntil = sent + (ms < 0 ? this.maxAgeMs : Math.min(ms, this.maxAgeMs));
      return entry;
    } finally {
      if (entry.freshUntil === 0) this.#entries.delete(key);
      for (const oldest of this.#entries.keys()) {
        if (this.#entries.size <= this.maxEntries) break;
        this.#entries.delete(oldest);
      }
    }
  }
}
