// Sends each command to the node that has its key, and follows redirections and failovers.

import { RedisDown } from "../errors.js";
import { sleep, until } from "../waiting.js";
import { codeOf, explained, isOutage, Silence, withoutGate, type Words } from "./commands.js";
import type { Node } from "./node.js";
import type { Topology } from "./topology.js";

const MOST_TRIES = 16;
const TRY_AGAIN_MS = 10;
const NEW_PRIMARY_MS = 500;

export interface Sending {
  /** Without it, a command whose connection is lost is sent once more. */
  once?: boolean;
  asText?: boolean;
  /** Adds a BLOCK that ends then. It needs one of the router's `freePlaces`. */
  deadline?: number;
  /** Cuts a BLOCK short. */
  signal?: AbortSignal;
}

const USUAL: Sending = {};

export class Router {
  constructor(
    readonly topology: Topology,
    readonly timeoutMs: number,
    /** How many more commands may block at once. */
    public freePlaces: number,
  ) {}

  send(command: Words, how = USUAL): Promise<unknown> {
    const node = this.topology.nodeOf(command[1] ?? "");
    if (!node) return this.#sendOnceLocated(command, how);
    return attempt(node, command, how, false).catch((error: unknown) =>
      this.#recover(node, command, how, error),
    );
  }

  /** Holds one of the free places meanwhile. */
  async block(command: Words, how: Sending): Promise<unknown> {
    this.freePlaces--;
    try {
      return await this.send(command, how);
    } finally {
      this.freePlaces++;
    }
  }

  /** For a command without a key. */
  async sendTo(node: Node, command: Words): Promise<unknown> {
    try {
      return await node.send(command).catch((error: unknown) => {
        if (codeOf(error) === "READONLY") node.reconnect();
        else if (!(error instanceof RedisDown)) throw error;
        return node.send(command);
      });
    } catch (error) {
      if (isOutage(error)) void this.topology.refresh(true);
      throw explained(error);
    }
  }

  async primaries(): Promise<Node[]> {
    if (this.topology.primaries.length === 0) await this.#awaitLayout();
    if (this.topology.primaries.length === 0) throw this.#whyUnknown();
    return this.topology.primaries;
  }

  async #sendOnceLocated(command: Words, how: Sending): Promise<unknown> {
    await this.#awaitLayout();
    if (!this.topology.nodeOf(command[1] ?? "")) throw this.#whyUnknown();
    return this.send(command, how);
  }

  #whyUnknown(): Error {
    return this.topology.failure ?? new RedisDown("No node serves the key");
  }

  async #awaitLayout(): Promise<void> {
    const refresh = this.topology.refresh().then(() => true);
    // Once one caller has waited in vain, the others needn't.
    if (this.topology.failure instanceof Silence) return;
    if (!(await until(refresh, performance.now() + this.timeoutMs))) {
      this.topology.failure = new Silence(`Redis did not answer within ${this.timeoutMs} ms`);
    }
  }

  async #recover(node: Node, command: Words, how: Sending, error: unknown): Promise<unknown> {
    const { topology } = this;
    const current = () => topology.nodeOf(command[1] ?? "") ?? node;
    let mayRepeat = !how.once;
    let mayReconnect = true;
    for (let tries = 0; tries < MOST_TRIES; tries++) {
      const code = codeOf(error);
      if ((code === "MOVED" || code === "ASK") && topology.target.cluster) {
        const [, host, port] = / (\S+)?:(\d+)$/.exec((error as Error).message) ?? [];
        node = topology.at({ host: host ?? node.address.host, port: Number(port) });
        if (code === "MOVED") void topology.refresh();
      } else if (code === "TRYAGAIN") {
        await sleep(TRY_AGAIN_MS);
        [command, node] = [withoutGate(command), current()];
      } else if ((code === "READONLY" || code === "UNBLOCKED") && mayReconnect) {
        mayReconnect = false;
        if (topology.isFixed) node.reconnect();
        await until(topology.refresh(true), performance.now() + NEW_PRIMARY_MS);
        node = current();
      } else if (error instanceof RedisDown) {
        void topology.refresh(true);
        if (!mayRepeat || (error instanceof Silence && current() === node)) break;
        [mayRepeat, node] = [false, current()];
      } else {
        break;
      }
      try {
        return await attempt(node, command, how, code === "ASK");
      } catch (next) {
        error = next;
      }
    }
    throw explained(error);
  }
}

function attempt(node: Node, command: Words, how: Sending, isAsking: boolean): Promise<unknown> {
  const { deadline } = how;
  if (deadline !== undefined) return node.sendBlocking(command, { ...how, deadline }, isAsking);
  if (isAsking) node.send(["ASKING"]).catch(() => undefined);
  return node.send(command, how.asText);
}
