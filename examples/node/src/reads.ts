// Asks for values or leases, and works round a server that can't grant a lease just now.

import { randomUUID } from "node:crypto";
import type { Connections } from "./connections.js";
import { type Command, hasCode } from "./link.js";

/** Gives, for a cache key, the gate's key and the item to look for in it. */
export type Gate = (key: string) => [gateKey: string, item: string | number];

export interface Reply {
  status: string;
  value: string | null;
  token: string | null;
  ms: number;
}

/** An error is returned, not thrown, so that the other keys' leases aren't abandoned. */
export type Answer = [key: string, reply: Reply | Error];

export function parseReply(reply: unknown): Reply {
  const [status, value, token, ms] = reply as [string, string | null, string | null, number];
  return { status, value, token, ms };
}

/** Reads under one GROUP: its leases count as one load, so one query must fill them all. */
export class Reader {
  readonly #redis: Connections;
  readonly #options: (string | number)[];
  readonly #gate: Gate | undefined;

  constructor(redis: Connections, options: (string | number)[], gate?: Gate) {
    this.#redis = redis;
    this.#options = [...options, "GROUP", randomUUID()];
    this.#gate = gate;
  }

  /** node-redis pipelines the commands that are sent in one tick. */
  read(keys: string[]): Promise<Answer[]> {
    return Promise.all(keys.map((key) => this.#recover(key, this.#sendGated(key))));
  }

  /** Follows a `wait` or `shed` from read(), so the gate has had its say. */
  wait(key: string, deadline: number): Promise<Answer> {
    return this.#recover(key, this.#redis.sendBlocking(this.#ungated(key), deadline));
  }

  #ungated(key: string): Command {
    return ["CACHE.GETORMARK", key, ...this.#options];
  }

  async #sendGated(key: string): Promise<unknown> {
    if (this.#gate) {
      try {
        return await this.#redis.send(
          "CACHE.GETORMARKIF",
          key,
          ...this.#gate(key),
          ...this.#options,
        );
      } catch (error) {
        // While a slot moves, a command with two keys gets TRYAGAIN.
        if (!hasCode(error, "TRYAGAIN")) throw error;
      }
    }
    return this.#redis.send(...this.#ungated(key));
  }

  async #recover(key: string, sent: Promise<unknown>): Promise<Answer> {
    try {
      const reply = await sent.catch((error: unknown) => {
        if (!hasCode(error, "READONLY", "MISCONF", "NOREPLICAS", "OOM")) throw error;
        return this.#redis.send("CACHE.GET", key);
      });
      return [key, parseReply(reply)];
    } catch (error) {
      return [key, error instanceof Error ? error : new Error(String(error))];
    }
  }
}
