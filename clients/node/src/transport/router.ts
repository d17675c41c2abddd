// Sends each command to the node that has its key, and waits out a planned failover.
//
// node-redis opens the connections, but its own routing isn't used: clients/spec says why.

import { RedisDown } from "../errors.js";
import { sleep, until } from "../waiting.js";
import { codeOf, explained, isHandover, isOutage, Silence, withoutGate } from "./commands.js";
import type { Words } from "./commands.js";
import type { Node } from "./node.js";
import type { Topology } from "./topology.js";

// The longest that a call waits for a planned failover or a moving slot.
const HANDOVER_MS = 3_000;
const PAUSE_MS = 20;
// A failover can close the connections of the old primary and then of the new.
const REPEATS = 2;

interface Sending {
  /** Without it, a command whose connection is lost is sent again. */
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
    const key = command[1] ?? "";
    const node = this.topology.nodeOf(key);
    if (!node) {
      return this.#awaitLayout(() => this.topology.nodeOf(key)).then(() => this.send(command, how));
    }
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
  sendTo(node: Node, command: Words, repeats = REPEATS): Promise<unknown> {
    return node.send(command).catch((error: unknown) => {
      const isDemoted = this.topology.isFixed && isHandover(error);
      if (isDemoted) node.reconnect();
      if (isOutage(error)) void this.topology.refresh(true);
      if (repeats === 0 || !(isDemoted || error instanceof RedisDown)) throw explained(error);
      return this.sendTo(node, command, repeats - 1);
    });
  }

  primaries(): Promise<Node[]> {
    return this.#awaitLayout(() => this.topology.primaries[0] && this.topology.primaries);
  }

  /** If the error comes of a planned failover, it pauses and says to try again. */
  async outwaits(error: unknown, since: number): Promise<boolean> {
    if (this.topology.isFixed || !isHandover(error) || this.#isLate(since)) return false;
    void this.topology.refresh(true);
    await sleep(PAUSE_MS);
    return true;
  }

  #isLate(since: number): boolean {
    return performance.now() > since + Math.min(HANDOVER_MS, this.timeoutMs);
  }

  async #awaitLayout<T>(look: () => T | undefined): Promise<T> {
    const { topology, timeoutMs } = this;
    for (let found = look(); ; found = look()) {
      if (found) return found;
      const refresh = topology.refresh().then(() => true);
      // Once one caller has waited in vain, the others needn't.
      const isFutile = topology.failure instanceof Silence;
      if (!isFutile && !(await until(refresh, performance.now() + timeoutMs))) {
        topology.failure = new Silence(`Redis did not answer within ${timeoutMs} ms`);
      }
      if (!look() && !(await this.outwaits(topology.failure, topology.unknownSince))) {
        throw explained(topology.failure ?? new RedisDown("No node serves the key"));
      }
    }
  }

  async #recover(node: Node, command: Words, how: Sending, error: unknown): Promise<unknown> {
    const [{ topology }, since] = [this, performance.now()];
    const current = () => topology.nodeOf(command[1] ?? "") ?? node;
    let [repeats, mayReconnect] = [how.once ? 0 : REPEATS, topology.isFixed];
    for (let tries = 0; ; tries++) {
      const code = codeOf(error);
      if (["MOVED", "ASK", "TRYAGAIN"].includes(code) && topology.target.cluster) {
        if (this.#isLate(since)) break;
        // Two nodes may point at each other for a moment.
        if (tries > 1) await sleep(PAUSE_MS);
        const [, host = node.address.host, port] = / (\S+)?:(\d+)$/.exec(String(error)) ?? [];
        if (port) node = topology.at({ host, port: Number(port) });
        else [command, node] = [withoutGate(command), current()];
        void topology.refresh();
      } else if (isHandover(error) && mayReconnect) {
        mayReconnect = false;
        node.reconnect();
      } else if (await this.outwaits(error, since)) {
        node = current();
      } else if (error instanceof RedisDown) {
        void topology.refresh(true);
        if (repeats-- === 0 || (error instanceof Silence && current() === node)) break;
        node = current();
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
