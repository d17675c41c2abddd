// Values and nulls in this process's memory, which the server invalidates through CLIENT TRACKING.

import { LRUCache } from "lru-cache";
import type { Router } from "../transport/router.js";
import { isFresh, parseReply, type Reply } from "./reply.js";

interface Kept {
  /** An object is decoded for each caller, so that none can alter another's. */
  data: Buffer | null;
  /** The value, once it is known to be one that can't be altered. */
  primitive?: unknown;
  keptUntil: number;
  /** When the value turns stale on the server. A null is never refreshed early. */
  staleAt: number;
}

export class LocalLevel {
  readonly #entries: LRUCache<string, Kept>;
  /** An invalidation that overtakes a reply removes its mark, and the reply is then not kept. */
  readonly #marks = new Map<string, object>();

  constructor(
    maxEntries: number,
    private readonly maxAgeMs: number,
  ) {
    // With `max` it would allocate every place at once.
    this.#entries = new LRUCache({ maxSize: maxEntries, sizeCalculation: () => 1 });
  }

  get(key: string, refreshMs: number): Kept | undefined {
    const kept = this.#entries.get(key);
    const now = performance.now();
    return kept && now < kept.keptUntil && now + refreshMs < kept.staleAt ? kept : undefined;
  }

  /** Gives the key's reply if it is fresh, and not yet due for an early refresh. */
  async fetch(router: Router, key: string, refreshMs: number): Promise<Reply | undefined> {
    // The server would name such a key otherwise in its message, and so it would never go.
    if (!key.isWellFormed()) return undefined;
    const mark = this.#marks.get(key) ?? {};
    this.#marks.set(key, mark);
    const sent = performance.now();
    const asked = router.topology.nodeOf(key)?.sendTracked(["CACHE.GET", key]);
    // The read that follows meets the same fault, and knows what to do about it.
    const reply = await asked?.then(parseReply, () => undefined);
    const isCurrent = this.#marks.get(key) === mark && this.#marks.delete(key);
    if (!reply || !isFresh(reply)) return undefined;
    // No message comes when a value turns stale, and one for an expiry can come late.
    const leftMs = reply.ms < 0 ? Infinity : reply.ms;
    if (leftMs <= (reply.value ? refreshMs : 0)) return undefined;
    if (isCurrent) {
      // The reply is part of a larger buffer, which it would keep alive.
      const data = reply.value && Buffer.from(new Uint8Array(reply.value).buffer);
      const keptUntil = sent + Math.min(leftMs, this.maxAgeMs);
      this.#entries.set(key, { data, keptUntil, staleAt: data ? sent + leftMs : Infinity });
    }
    return reply;
  }

  /** Null is every key. */
  forget(key: string | null): void {
    for (const each of [this.#entries, this.#marks]) {
      if (key === null) each.clear();
      else each.delete(key.toWellFormed());
    }
  }
}
