// The caches' figures as Prometheus metrics, for prom-client.

import { Counter, register, type Registry } from "prom-client";
import type { Stats } from "./core/stats.js";

type Sample = [value: number, status?: string];

/** `registerCacheMetrics({ goods: cache })`. Call it once for a registry, with all the caches. */
export function registerCacheMetrics(
  caches: Record<string, { stats: Stats }>,
  registry: Registry = register,
): void {
  function counter(name: string, help: string, samples: (stats: Stats) => Sample[]): void {
    new Counter({
      name: `cacheguard_client_${name}`,
      help,
      labelNames: ["cache", "status"],
      registers: [registry],
      collect() {
        this.reset();
        for (const [cache, { stats }] of Object.entries(caches)) {
          for (const [value, status] of samples(stats)) {
            this.inc(status === undefined ? { cache } : { cache, status }, value);
          }
        }
      },
    });
  }
  counter("reads_total", "Reads, by how they ended", ({ reads }) =>
    Object.entries(reads).map(([status, count = 0]) => [count, status]),
  );
  counter("load_seconds_count", "Calls of a loader", ({ loads }) => [[loads]]);
  counter("load_seconds_sum", "Time in loaders", ({ loadSeconds }) => [[loadSeconds]]);
  counter("failed_loads_total", "Loads that threw or were cancelled", (it) => [[it.failedLoads]]);
}
