// Sends commands to one server or a cluster, with blocking calls kept apart from the rest.

import { setTimeout as sleep } from "node:timers/promises";
import { type Command, createLink, hasCode, type Link, type Target } from "./link.js";

export interface ConnectionOptions extends Omit<Target, "onError"> {
  timeoutMs?: number;
  maxWaiters?: number;
  onError?: Target["onError"];
}

const FREE_LINK_POLL_MS = 10;
// Node fires a longer timer at once.
const LONGEST_TIMER_MS = 2 ** 31 - 1;

export class Connections {
  readonly options: Required<ConnectionOptions>;
  readonly #shared: Link;
  // A blocked command holds up everything behind it on its connection, so each gets its own.
  readonly #blocking = new Set<Link>();
  readonly #idle: Link[] = [];
  #closed = false;

  private constructor(options: ConnectionOptions) {
    const defaults = { cluster: false, timeoutMs: 5_000, maxWaiters: 100, onError: console.error };
    this.options = { ...defaults, ...options };
    const { timeoutMs, maxWaiters } = this.options;
    checkWholeNumbers(1, { timeoutMs, maxWaiters });
    this.#shared = createLink(this.options);
  }

  static async open(options: ConnectionOptions): Promise<Connections> {
    const connections = new Connections(options);
    try {
      await connections.#shared.connect(connections.options.timeoutMs);
    } catch (error) {
      connections.close();
      throw error;
    }
    return connections;
  }

  send(...command: Command): Promise<unknown> {
    return this.#shared.send(command, this.options.timeoutMs);
  }

  /** Sends the command with a BLOCK that ends at `deadline`, a performance.now() value. */
  async sendBlocking(command: Command, deadline: number): Promise<unknown> {
    while (!this.#closed && performance.now() < deadline) {
      if (this.#idle.length === 0 && this.#blocking.size >= this.options.maxWaiters) {
        await sleep(FREE_LINK_POLL_MS);
        continue;
      }
      try {
        return await this.#block(command, deadline);
      } catch (error) {
        // The key's slot moved during the wait; asking again finds its new node.
        if (!hasCode(error, "TRYAGAIN")) throw error;
      }
    }
    return this.send(...command);
  }

  close(): void {
    this.#closed = true;
    for (const link of [this.#shared, ...this.#blocking]) link.destroy();
  }

  async #block(command: Command, deadline: number): Promise<unknown> {
    const { timeoutMs } = this.options;
    const link = this.#idle.pop() ?? createLink(this.options);
    try {
      if (!this.#blocking.has(link)) {
        this.#blocking.add(link);
        await link.connect(timeoutMs);
      }
      // BLOCK 0 would wait for ever.
      const blockMs = Math.max(1, Math.ceil(deadline - performance.now()));
      const limitMs = Math.min(blockMs + timeoutMs, LONGEST_TIMER_MS);
      const reply = await link.send([...command, "BLOCK", blockMs], limitMs);
      this.#idle.push(link);
      return reply;
    } catch (error) {
      // It may still be blocked, and would be granted a lease or lock that nobody uses.
      this.#blocking.delete(link);
      link.destroy();
      throw error;
    }
  }
}

export function checkWholeNumbers(least: number, options: Record<string, number>): void {
  for (const [name, value] of Object.entries(options)) {
    if (!Number.isSafeInteger(value) || value < least) {
      throw new RangeError(`${name} must be a whole number, ${least} or more`);
    }
  }
}
