// How long a caller waits for another's load, and what it does then.

import type { Options } from "./options.js";

export interface Patience {
  totalMs: number;
  /** After this long it loads beside a loader that may be stuck. */
  hedgeMs: number;
  /** The refusals that the user has chosen over a query. With none, it sends HEDGE. */
  accepts: string[];
}

export const PATIENT: Patience = { totalMs: 30_000, hedgeMs: 10_000, accepts: [] };
/** The loader may be waiting for the database connection that this caller holds. */
export const HOLDING_A_CONNECTION: Patience = { totalMs: 2_000, hedgeMs: 100, accepts: [] };
export const NEVER_WAITING: Patience = { totalMs: 0, hedgeMs: 100, accepts: [] };

export function under(patience: Patience, { waitMs, retryMs }: Options<unknown>): Patience {
  const accepts = retryMs ? ["shed"] : [];
  if (waitMs === undefined || patience.totalMs === 0) return { ...patience, accepts };
  return { ...patience, totalMs: waitMs, accepts: [...accepts, "wait"] };
}
