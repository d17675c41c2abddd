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

/** One acquisition. The last call to leave it releases it. */
interface Shared {
  redis: Connections;
  key: string;
  hold: Hold;
  lock: Lock;
  calls: number;
}

interface Call {
  shared: Shared;
  hasEnded: boolean;
}

const enclosing = new Ambient<Call[]>();

/** Holds `key` while `work` runs. Throws LockBusy before it, LockLost after. */
export async function withLock<T>(
  redis: Connections,
  key: string,
  work: (lock: Lock) => Promise<T>,
  { ttlMs = 10_000, waitMs = 0, signal, reentrant = false }: LockOptions = {},
): Promise<T> {
  checkWholeNumbers(1, { ttlMs });
  checkWholeNumbers(0, { waitMs });
  const own = openCalls().find(({ shared }) => shared.redis === redis && shared.key === key);
  if (reentrant && own) {
    own.shared.hold.checkIsHeld();
    return runWithin(own.shared, work);
  }

  const hold = new Hold(redis.client, checkKey(key), ttlMs);
  signal?.throwIfAborted();
  const acquired = hold.acquire(waitMs, signal);
  const fence = await abortable(signal, () => acquired).catch((error: unknown) => {
    // The signal can abort between the lock's being won and our hearing of it.
    acquired.then(() => hold.release()).catch(() => undefined);
    throw error;
  });
  return runWithin({ redis, key, hold, lock: { fence, lost: hold.lost.signal }, calls: 0 }, work);
}

/** A timer or a promise that some work started can run after that work has ended. */
function openCalls(): Call[] {
  return (enclosing.get() ?? []).filter(({ hasEnded }) => !hasEnded);
}

async function runWithin<T>(shared: Shared, work: (lock: Lock) => Promise<T>): Promise<T> {
  const call = { shared, hasEnded: false };
  const letGo = shared.redis.client.keepProcessAlive();
  let result: T;
  shared.calls++;
  try {
    result = await enclosing.run([...openCalls(), call], () => work(shared.lock));
  } finally {
    call.hasEnded = true;
    letGo();
    if (--shared.calls === 0) await shared.hold.release();
  }
  shared.hold.checkIsHeld();
  return result;
}
