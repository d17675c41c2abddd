// A lock that renews itself, and tells its holder when it is lost.

import { randomUUID } from "node:crypto";
import { checkWholeNumbers, type Connections } from "./connections.js";

/** Someone else held the lock for the whole wait. */
export class LockBusy extends Error {}

/** The lock ended, or may have, before the work did. */
export class LockLost extends Error {}

export interface Lock {
  /** Send it with each write, and have the store refuse one lower than the highest it has seen. */
  fence: number;
  lost: AbortSignal;
}

/** Holds `key` while `work` runs. Throws LockBusy before it, LockLost after. */
export async function withLock<T>(
  redis: Connections,
  key: string,
  work: (lock: Lock) => Promise<T>,
  { ttlMs = 10_000, waitMs = 0 } = {},
): Promise<T> {
  checkWholeNumbers(1, { ttlMs });
  checkWholeNumbers(0, { waitMs });
  const owner = randomUUID();
  const terms = [key, owner, "PX", ttlMs] as const;
  const fence = await redis.sendBlocking(["LOCK.ACQUIRE", ...terms], performance.now() + waitMs);
  if (typeof fence !== "number") throw new LockBusy(`${key} is held by someone else`);

  const lost = new AbortController();
  let heldUntil = 0;
  let done = false;
  let watchdog: NodeJS.Timeout | undefined;
  let renewer: NodeJS.Timeout | undefined;

  function lose() {
    clearInterval(renewer);
    lost.abort(new LockLost(`${key} was lost before the work ended`));
  }

  async function extend() {
    const sent = performance.now();
    const held = await redis.send("LOCK.EXTEND", ...terms);
    if (done) return;
    if (!held) lose();
    heldUntil = sent + ttlMs;
    // A timer of its own, because a renewal can hang for longer than the lock lasts.
    clearTimeout(watchdog);
    watchdog = setTimeout(lose, Math.max(0, heldUntil - performance.now()));
  }

  let result: T;
  try {
    await extend(); // The TTL began at some point in the wait; this gives it a known start.
    lost.signal.throwIfAborted();
    renewer = setInterval(() => void extend().catch(redis.options.onError), ttlMs / 3);
    result = await work({ fence, lost: lost.signal });
  } finally {
    done = true;
    clearInterval(renewer);
    clearTimeout(watchdog);
    // Work that never yields keeps the watchdog from firing.
    if (performance.now() >= heldUntil) lose();
    if ((await redis.send("LOCK.RELEASE", key, owner).catch(redis.options.onError)) === 0) lose();
  }
  lost.signal.throwIfAborted();
  return result;
}
