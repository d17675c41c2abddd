// Tells the caches where a database transaction begins and ends.

import { currentUnit, UnitOfWork, units } from "./core/unit.js";

export interface Transaction {
  /** Says that it has written to the database. An invalidation or a put says so by itself. */
  wrote(): void;
}

/**
 * Put it around the database's own: `transaction(() => prisma.$transaction(...))`. It has committed
 * unless `work` throws. Inside another it stands for a savepoint.
 */
export async function transaction<T>(
  work: (transaction: Transaction) => T | Promise<T>,
  { readOnly = false } = {},
): Promise<T> {
  const outer = currentUnit();
  const unit = outer ?? new UnitOfWork(false);
  unit.mayWrite ||= !readOnly;
  unit.openBlocks++;
  const savepoint = unit.writes;
  async function leave(commits: boolean): Promise<void> {
    if (--unit.openBlocks === 0 || !outer) await unit.end(commits);
    else if (!commits) unit.rolledBack(savepoint);
  }
  let result: T;
  try {
    result = await units.run(unit, () => work({ wrote: unit.wrote.bind(unit) }));
  } catch (error) {
    // The work's own error says more.
    await leave(false).catch(() => undefined);
    throw error;
  }
  await leave(true);
  return result;
}
