// The driver for clients/spec, which describes its orders.

import { EventEmitter, on } from "node:events";
import { createInterface } from "node:readline";
import { Cache, CacheguardError, type CacheOptions, Connections } from "../src/index.js";
import { currentLoad, keepGate, type Transaction, transaction } from "../src/index.js";
import { Unavailable, withLock } from "../src/index.js";
import { isOutage } from "../src/transport/commands.js";

interface Order {
  caller: string;
  words: string[];
  process: string;
  options: Record<string, string>;
  url: string;
  cluster?: boolean;
  sentinel?: string;
}

const FAILURE = new Error("Failure");
const codec = {
  encode: (row: string) => row,
  decode(data: Buffer) {
    if (data.toString() === "undecodable") throw new Error("It can't be decoded");
    return data.toString();
  },
};
const connections = new Map<string, Connections>();
const caches = new Map<string, Cache>();
const callers = new Map<string, Caller>();

function kept<T>(all: Map<string, T>, name: string, make: () => T): T {
  const one = all.get(name) ?? make();
  all.set(name, one);
  return one;
}

function redisFor({ process, url, cluster, sentinel }: Order): Connections {
  const onError = () => undefined;
  return kept(connections, process, () => new Connections({ url, cluster, sentinel, onError }));
}

function cacheFor(order: Order): Cache {
  return kept(caches, JSON.stringify([order.process, order.options]), () => {
    const redis = redisFor(order);
    const options = Object.entries(order.options).map(([name, text]) => [
      name.replace(/_(.)/g, (_, letter: string) => letter.toUpperCase()),
      name === "gate"
        ? keepGate(redis, "ids", () => [text], { expectedIds: 1_000 })
        : Number(text) || text,
    ]);
    return new Cache(redis, { ...(Object.fromEntries(options) as CacheOptions), codec });
  });
}

function named(error: unknown): string[] {
  if (error instanceof Unavailable) return [error.name, error.status];
  if (isOutage(error)) return ["RedisDown"];
  if (error instanceof CacheguardError) return [error.name];
  return [
    error === FAILURE ? "Failure" : error instanceof RangeError ? "BadOption" : String(error),
  ];
}

class Caller {
  readonly inbox = new EventEmitter();
  readonly #orders = on(this.inbox, "order");
  #depth = -1;
  #unit: Transaction | undefined;

  constructor(private readonly name: string) {
    void this.#serve();
  }

  #say(...words: unknown[]): void {
    process.stdout.write(`${JSON.stringify([this.name, ...words.map(String)])}\n`);
  }

  /** Until it is told to return or throw. */
  async #serve(...greeting: unknown[]): Promise<string | null> {
    this.#depth++;
    if (greeting.length > 0) this.#say(...greeting);
    try {
      for (;;) {
        const [order] = (await this.#orders.next()).value as [Order];
        const [verb, row = "null"] = order.words;
        if (verb === "return") return row === "null" ? null : row;
        if (verb === "throw") throw FAILURE;
        try {
          this.#say("gives", ...[await this.#obey(order)].flat());
        } catch (error) {
          this.#say("throws", ...named(error));
        }
      }
    } finally {
      this.#depth--;
    }
  }

  async #obey(order: Order): Promise<unknown> {
    const [verb, name = "", ...rest] = order.words;
    const cache = () => cacheFor(order);
    const begin = (unit: Transaction) => ((this.#unit = unit), this.#serve("begins"));
    switch (verb) {
      case "depth":
        return this.#depth;
      case "get":
        return cache().getOrLoad(name, () => this.#serve("loads", name));
      case "many": {
        const rows = await cache().getOrLoadMany([name, ...rest], async (keys) => {
          const row = await this.#serve("loads", ...keys.toSorted());
          return new Map(keys.map((key) => [key, row]));
        });
        return [...rows.values()].map((row) => (row instanceof Error ? "unavailable" : row));
      }
      case "count-loads": {
        const before = cache().stats.loads;
        for (let read = 0; read < Number(rest[0]); read++)
          await cache().getOrLoad(name, () => "row");
        return cache().stats.loads - before;
      }
      case "put":
        return cache().put(name, rest[0] ?? null, { tags: rest.slice(1) });
      case "invalidate":
        return cache().invalidate(name);
      case "invalidate-tag":
        return cache().invalidateTag(name);
      case "invalidate-prefix":
        return cache().invalidatePrefix(name);
      case "close":
        await redisFor(order).close();
        break;
      case "tag":
        currentLoad().tag(name);
        break;
      case "do-not-cache":
        currentLoad().doNotCache();
        break;
      case "wrote":
        this.#unit?.wrote();
        break;
      case "lock":
        await withLock(redisFor(order), name, ({ fence }) => this.#serve("locks", fence), {
          waitMs: 60_000,
        });
        break;
      default:
        await transaction(begin, { readOnly: verb === "read-only" });
    }
    return "done";
  }
}

createInterface(process.stdin).on("line", (line) => {
  const order = JSON.parse(line) as Order;
  kept(callers, order.caller, () => new Caller(order.caller)).inbox.emit("order", order);
});
