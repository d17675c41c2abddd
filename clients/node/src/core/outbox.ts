// The writes that Redis was down for. They are sent when it is back, before what they bear on.

import { asError, RedisDown } from "../errors.js";
import { codeOf, isOutage } from "../transport/commands.js";
import type { Node } from "../transport/node.js";
import type { Router } from "../transport/router.js";
import { after, until } from "../waiting.js";

const RETRY_MS = 100;

/** "queued": Redis is down. It is sent when Redis is back, unless this process ends first. */
export type Delivery = "sent" | "queued";

/** A write that is safe to repeat. */
export interface Letter {
  /** The one key that it bears on; null if it may bear on many. */
  key: string | null;
  /** Tells it from others with that key. */
  identity: string;
  /** After a failover. */
  mayRepeat: boolean;
  send(router: Router): Promise<unknown>;
  /** The same, yet to be sent. */
  again(): Letter;
  hasReached(node: Node | undefined): boolean;
  bearsOn(key: string): boolean;
}

export class Outbox {
  size = 0;
  isClosed = false;
  readonly #letters = new Map<string | null, Map<string, Letter>>();
  /** For each node, the letters for many keys that may not have reached it. */
  readonly #owed = new Map<Node | undefined, Map<string, Letter>>();
  #flush: Promise<void> | undefined;
  #isRetryDue = false;
  #why = "";

  constructor(
    private readonly router: Router,
    private readonly capacity: number,
    private readonly onError: (error: unknown) => void,
  ) {}

  async post(letter: Letter): Promise<Delivery> {
    try {
      await letter.send(this.router);
      return "sent";
    } catch (error) {
      return this.keepDespite(error, letter);
    }
  }

  /** Throws the error, unless it is an outage and there is room for the letter. */
  keepDespite(cause: unknown, letter: Letter): Delivery {
    if (!isOutage(cause) || this.isClosed) throw cause;
    this.#why = asError(cause).message;
    const sameKey = this.#letters.get(letter.key) ?? new Map<string, Letter>();
    if (!sameKey.has(letter.identity)) {
      if (this.size >= this.capacity) {
        const loss = `${this.capacity} writes wait already, so this one is lost`;
        throw new RedisDown(`${loss}: ${this.#why}`, { cause });
      }
      this.size++;
    }
    this.#letters.set(letter.key, sameKey.set(letter.identity, letter));
    if (letter.key === null)
      for (const owed of this.#owed.values()) owed.set(letter.identity, letter);
    this.#retryLater();
    return "queued";
  }

  hasLetterTo(key: string): boolean {
    return this.#letters.has(key);
  }

  /** Throws if something that bears on the key still can't be sent. */
  async sendFor(key: string): Promise<void> {
    // A round that is under way may have begun before the letter came, or Redis came back.
    for (let round = 0; this.#hasAnyFor(key); round++) {
      if (round === 2) throw this.failure("An invalidation");
      await until(this.flush(), performance.now() + this.router.timeoutMs);
    }
  }

  failure(write: string): RedisDown {
    return new RedisDown(`${write} is still queued: ${this.#why}`);
  }

  flush(): Promise<void> {
    return (this.#flush ??= this.#sendAll().finally(() => {
      this.#flush = undefined;
      this.#retryLater();
    }));
  }

  #hasAnyFor(key: string): boolean {
    const node = this.router.topology.nodeOf(key);
    const broad = this.#letters.get(null);
    if (this.#letters.has(key) || !broad) return this.#letters.has(key);
    // So that a read of a healthy shard doesn't go through all that waits for another.
    const owed = this.#owed.get(node) ?? new Map(broad);
    this.#owed.set(node, owed);
    for (const [identity, letter] of owed) {
      if (letter.hasReached(node) || broad.get(identity) !== letter) owed.delete(identity);
      else if (letter.bearsOn(key)) return true;
    }
    return false;
  }

  #retryLater(): void {
    if (this.size === 0 || this.#isRetryDue || this.isClosed) return;
    this.#isRetryDue = true;
    const retry = () => {
      this.#isRetryDue = false;
      if (!this.isClosed) void this.flush();
    };
    // With no connection left, the process could otherwise end and lose the letters unannounced.
    after(RETRY_MS, retry, true);
  }

  async #sendAll(): Promise<void> {
    const byNode = new Map<Node | null | undefined, Letter[]>();
    for (const [key, letters] of this.#letters) {
      const node = key === null ? null : this.router.topology.nodeOf(key);
      const group = byNode.get(node) ?? [];
      for (const letter of letters.values()) group.push(letter);
      byNode.set(node, group);
    }
    const rounds = [...byNode].map(async ([node, [first, ...others]]) => {
      // Thousands of letters needn't each find out that their server is still down. Those that go
      // to every primary are tried all the same, since some of a cluster's may be up.
      const isUp = first && (await this.#send(first));
      if (isUp || (node === null && this.router.topology.target.cluster)) {
        await Promise.all(others.map((letter) => this.#send(letter)));
      }
    });
    await Promise.all(rounds);
  }

  /** False if its server would take no other letter either. A full one still takes most. */
  async #send(letter: Letter): Promise<boolean> {
    try {
      await letter.send(this.router);
    } catch (error) {
      this.#why = asError(error).message;
      if (isOutage(error)) return codeOf(error) === "OOM";
      this.onError(error);
    }
    // An equal one that came meanwhile must still be sent.
    const sameKey = this.#letters.get(letter.key);
    if (sameKey?.get(letter.identity) === letter) {
      sameKey.delete(letter.identity);
      this.size--;
      if (sameKey.size === 0) this.#letters.delete(letter.key);
      if (!this.#letters.has(null)) this.#owed.clear();
    }
    return true;
  }
}
