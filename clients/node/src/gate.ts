// Keeps a Bloom filter of the ids that exist built, so that a made-up id costs no query.

import { checkWholeNumbers } from "./checks.js";
import type { Connections } from "./connections.js";
import { keyLetter } from "./core/letters.js";
import type { Gate } from "./core/options.js";
import type { Delivery } from "./core/outbox.js";
import { isOutage } from "./transport/commands.js";
import { abortable, after } from "./waiting.js";

type Id = string | number | bigint;
type Ids = Iterable<Id> | AsyncIterable<Id>;

export interface GateOptions {
  expectedIds: number;
  /** Finds the id in a cache key. By default it is what follows the last colon. A key with none passes. */
  idOf?: (key: string) => string | number | null | undefined;
}

/** Give it to a cache as `gate`. Until its filter is built, it passes every id. */
export interface KeptGate extends Gate {
  isReady(signal?: AbortSignal): Promise<boolean>;
  /** Rejects while Redis is down or takes no writes. Don't commit the rows then. */
  add(ids: Id | Id[], signal?: AbortSignal): Promise<void>;
  /** Adds the ids before `commit`, and again after it for a build that began in between. */
  adding<T>(ids: Id | Id[], commit: () => Promise<T>): Promise<T>;
  /** Stops keeping it built. Closing the connections does that too. */
  close(): void;
}

const CHECK_MS = 1_000;
// A build reads every id, so one that keeps failing is tried less and less often.
const LONGEST_PAUSE_MS = 300_000;
const CLAIM_MS = 10_000;
const IDS_A_COMMAND = 1_000;

/** One process at a time builds the filter `name`, now and whenever Redis has lost it. */
export function keepGate(
  redis: Connections,
  name: string,
  listIds: () => Ids | Promise<Ids>,
  { expectedIds, idOf = (key) => key.slice(key.lastIndexOf(":") + 1) }: GateOptions,
): KeptGate {
  checkWholeNumbers(1, { expectedIds: expectedIds || 0 });
  const { client } = redis;
  const size = ["CAPACITY", `${expectedIds}`, "ERROR", "0.01"];
  const terms = [...size, "ITEMS"];
  const insert = (items: string[]) => redis.send("CACHE.BF.INSERT", name, ...terms, ...items);
  const isReady = async () => (await client.router.send(["CACHE.BF.ISREADY", name])) === 1;
  const letGo = client.keepProcessAlive();
  let isClosed = false;

  async function buildIfFirst(): Promise<void> {
    const claim = (...words: string[]) => redis.send("CACHE.BF.BUILD", name, ...words);
    const token = (await claim(...size, "CLAIM", `${CLAIM_MS}`)) as string | null;
    if (token === null) return;
    // At worst, another process builds too.
    const keep = (ms: number) => void claim("CLAIM", `${ms}`, "TOKEN", token).catch(() => null);
    const renewer = setInterval(keep, CLAIM_MS / 3, CLAIM_MS).unref();
    try {
      const items: string[] = [];
      for await (const id of await listIds()) {
        if (items.push(itemOf(id)) === IDS_A_COMMAND) await insert(items.splice(0));
      }
      if (items.length > 0) await insert(items);
      // If it is refused, an add may have been lost, and the next check builds again.
      await redis.send("CACHE.BF.READY", name, "TOKEN", token);
    } finally {
      clearInterval(renewer);
      keep(0);
    }
  }

  async function check(pauseMs: number): Promise<void> {
    if (isClosed || client.isClosed) return;
    try {
      await buildIfFirst();
      pauseMs = CHECK_MS;
    } catch (cause) {
      if (!isOutage(cause)) {
        client.report(
          new Error(`Could not build the gate ${name}, so it passes every id`, { cause }),
        );
        pauseMs = Math.min(2 * pauseMs, LONGEST_PAUSE_MS);
      }
    }
    after(pauseMs, () => void check(pauseMs));
  }

  async function addOrQueue(ids: Id | Id[], signal?: AbortSignal): Promise<Delivery> {
    const items = [ids].flat().map(itemOf);
    if (items.length === 0) return "sent";
    const letter = keyLetter("CACHE.BF.INSERT", name, ...terms, ...items);
    return client.awaitWrite(client.outbox.post(letter), signal);
  }

  async function add(ids: Id | Id[], signal?: AbortSignal): Promise<void> {
    if ((await addOrQueue(ids, signal)) === "queued") {
      throw client.outbox.failure(`The add to the gate ${name}`);
    }
  }

  const gate: Gate = (key) => {
    const item = idOf(key) ?? null;
    // While an add is queued, the filter lacks an id.
    return item === null || client.outbox.hasLetterTo(name) ? null : [name, item];
  };
  void check(CHECK_MS);
  return Object.assign(gate, {
    isReady: (signal?: AbortSignal) => abortable(signal, isReady),
    add,
    async adding<T>(ids: Id | Id[], commit: () => Promise<T>): Promise<T> {
      await add(ids);
      try {
        return await commit();
      } finally {
        await addOrQueue(ids);
      }
    },
    close() {
      isClosed = true;
      letGo();
    },
  });
}

/** An id that is a row, such as { id: 42 }, would match no key, and so hide every real one. */
function itemOf(id: unknown): string {
  if (typeof id === "string" || typeof id === "number" || typeof id === "bigint") return String(id);
  throw new TypeError("an id must be a string or a number");
}
