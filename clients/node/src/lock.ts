// A lock that renews itself, and tells its holder when it is lost.

import { Ambient } from "./ambient.js";
import { checkKey, checkWholeNumbers } from "./checks.js";
import type { Connections } from "./connections.js";
import { Hold } from "./core/hold.js";
import { abortable } from "./waiting.js";

export interface Lock {
  /** Send it with each write, and have the store refuse one lower than the highest it has seen. */
  fence: number;
  lost: AbortSignal;
}

export interface LockOptions {
  ttlMs?: number;
  waitMs?: number;
  /** Ends the wait for the lock. Once the work has begun, it has no effect. */
  signal?: AbortSignal;
  /** A call from within the work of the lock's holder goes straight in. */
  reentrant?: boolean;
}

interface Held {
  redis: Connections;
  key: string;
  hold: Hold;
  lock: Lock;
}

const held = new Ambient<Held[]>();

/** Holds `key` while `work` runs. Throws LockBusy before it, LockLost after. */
export async function withLock<T>(
  redis: Connections,
  key: string,
  work: (lock: Lock) => Promise<T>,
  { ttlMs = 10_000, waitMs = 0, signal, reentrant = false }: LockOptions = {},
): Promise<T> {
  checkWholeNumbers(1, { ttlMs });
  checkWholeNumbers(0, { waitMs });
  const outer = (held.get() ?? []).filter(({ hold }) => !hold.isReleased);
  const own = reentrant && outer.find((each) => each.redis === redis && each.key === key);
  if (own) return work(own.lock);

  const hold = new Hold(redis.client, checkKey(key), ttlMs);
  signal?.throwIfAborted();
  const acquired = hold.acquire(waitMs, signal);
  const fence = await abortable(signal, () => acquired).catch((error: unknown) => {
    // The signal can abort between the lock's being won and our hearing of it.
    acquired.then(() => hold.release()).catch(() => undefined);
    throw error;
  });
  const lock = { fence, lost: hold.lost.signal };
  const letGo = redis.client.keepProcessAlive();
  let result: T;
  try {
    result = await held.run([...outer, { redis, key, hold, lock }], () => work(lock));
  } finally {
    letGo();
    await hold.release();
  }
  lock.lost.throwIfAborted();
  return result;
}
