/** What one cache has done in this process. */
export class Stats {
  /** By the status that they ended in, or `local`. A read that waited counts once. */
  readonly reads: Record<string, number | undefined> = {};
  /** The calls of a loader that have ended, those that failed or were cancelled, and their time. */
  loads = 0;
  failedLoads = 0;
  loadSeconds = 0;

  /** @internal */
  count(status: string): void {
    this.reads[status] = (this.reads[status] ?? 0) + 1;
  }
}
