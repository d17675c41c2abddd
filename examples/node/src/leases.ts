// Runs one query for a set of leases: extends them meanwhile, then fills or aborts them.

import type { Connections } from "./connections.js";
import type { Command } from "./link.js";

/** Leaves out, or maps to null, the keys that have no row. */
export type BatchLoader = (keys: string[]) => Promise<ReadonlyMap<string, string | null>>;

export interface LoadOptions {
  ttlMs: number;
  staleMs: number;
  leaseMs: number;
  maxLoadMs: number;
  retryMs: number;
}

export async function loadLeased(
  redis: Connections,
  tokens: ReadonlyMap<string, string>,
  loader: BatchLoader,
  { ttlMs, staleMs, leaseMs, maxLoadMs, retryMs }: LoadOptions,
): ReturnType<BatchLoader> {
  // Only reports a failure: the caller still gets its rows, and a lease ends by itself.
  const sendForEach = (command: (key: string, token: string) => Command) =>
    Promise.all(
      [...tokens].map(([key, token]) =>
        redis.send(...command(key, token)).catch(redis.options.onError),
      ),
    );

  // Without a limit, a loader that hangs would keep everyone else from loading these keys.
  const giveUp = performance.now() + maxLoadMs;
  const extender = setInterval(() => {
    if (performance.now() >= giveUp) clearInterval(extender);
    else void sendForEach((key, token) => ["CACHE.EXTEND", key, token, leaseMs]);
  }, leaseMs / 3);

  try {
    const rows = await loader([...tokens.keys()]);
    await sendForEach((key, token) => {
      const value = rows.get(key) ?? null;
      if (value === null) return ["CACHE.SETNULL", key, "TOKEN", token];
      return [
        "CACHE.SETJ",
        key,
        value,
        "PX",
        ttlMs,
        ...(staleMs ? ["STALE", staleMs] : []),
        "TOKEN",
        token,
      ];
    });
    return rows;
  } catch (error) {
    await sendForEach((key, token) => ["CACHE.ABORT", key, token, "RETRY", retryMs]);
    throw error;
  } finally {
    clearInterval(extender);
  }
}
