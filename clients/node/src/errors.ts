// The library's own errors. A server's other errors, and a loader's error, reach the caller unchanged.

/** The base of them all. */
export class CacheguardError extends Error {}

/** There is no value, and this caller may not query: degrade, or refuse if `denied`. */
export class Unavailable extends CacheguardError {
  override readonly name = "Unavailable";
  readonly key: string;
  readonly status: string;
  /** The policy's FALLBACK, as it was set; the codec doesn't see it. */
  readonly fallback: string | null;
  /** When to ask again; -1 if never. */
  readonly retryMs: number;

  constructor(key: string, reply: { status: string; value: Buffer | string | null; ms: number }) {
    super(`${key} is unavailable: ${reply.status}`);
    this.key = key;
    this.status = reply.status;
    this.fallback = reply.value?.toString() ?? null;
    this.retryMs = reply.ms;
  }
}

/** Redis can't be reached, has gone silent or can't serve just now. */
export class RedisDown extends CacheguardError {
  override readonly name = "RedisDown";
}

/** The server doesn't know cacheguard's commands. */
export class ModuleMissing extends CacheguardError {
  override readonly name = "ModuleMissing";
}

/** A loader read the key that it is loading, and would have waited for itself. */
export class SelfRead extends CacheguardError {
  override readonly name = "SelfRead";
}

/** A row can't be stored in a form that a hit would give back. */
export class CodecError extends CacheguardError {
  override readonly name = "CodecError";
}

/** Someone else held the lock for the whole wait. */
export class LockBusy extends CacheguardError {
  override readonly name = "LockBusy";
}

/** The lock ended, or may have, before the work did. */
export class LockLost extends CacheguardError {
  override readonly name = "LockLost";
}

export function asError(thrown: unknown): Error {
  return thrown instanceof Error ? thrown : new Error(String(thrown), { cause: thrown });
}
