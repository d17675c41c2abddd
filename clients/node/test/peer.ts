// The Node side of clients/interop, which describes what it is told.

import { createInterface } from "node:readline";
import { Cache, Connections, currentLoad, withLock } from "../src/index.js";

async function main(): Promise<void> {
  const lines = createInterface(process.stdin)[Symbol.asyncIterator]();
  const told = async () => (await lines.next()).value as string | undefined;
  const say = (text: unknown) => process.stdout.write(`${String(text)}\n`);
  const redis = await Connections.open({ url: process.argv[2] });
  const cache = new Cache(redis, { ttlMs: 60_000, waitMs: 60_000 });

  async function load() {
    currentLoad().tag("rows");
    say("loading");
    const row = await told();
    return row === "null" ? null : row;
  }

  for (let line = await told(); line; line = await told()) {
    const [order, name = ""] = line.split(" ");
    if (order === "read") say(await cache.getOrLoad(name, load));
    else if (order === "invalidate") say(await cache.invalidateTag(name).then(() => "invalidated"));
    else await withLock(redis, name, ({ fence }) => (say(fence), told()), { waitMs: 60_000 });
  }
  await redis.close();
}

void main();
