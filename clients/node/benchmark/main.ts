// Measures the library beside node-redis's own calls, cache-manager and BentoCache.

import { startServer } from "../test/servers.js";
import { printFleet } from "./fleet.js";
import { printHits } from "./hits.js";

async function main(): Promise<void> {
  const [cache, database] = [await startServer(), await startServer({ module: false })];
  await printHits(cache.url);
  await printFleet(cache, database);
  await Promise.all([cache.stop(), database.stop()]);
}

void main();
