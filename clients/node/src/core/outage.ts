// Bounds the loads that run while Redis is down: a few at once, and one for each key.

import { Deferred, until } from "../waiting.js";
import { type Answer, Load } from "./load.js";
import { NO_LEASE } from "./reply.js";

interface Turn {
  loads: Load[];
  begun: Deferred<boolean>;
}

/** Callers share only a load that has yet to begin, so none gets a row older than its call. */
export class OutageLoads {
  readonly #queued = new Map<string, Turn>();
  readonly #running = new Set<string>();
  #placesTaken = 0;

  constructor(private readonly most: number) {}

  /** The keys are one query. It answers them in their order, unless its turn doesn't come in time. */
  async take(
    keys: string[],
    deadline: number,
    signal?: AbortSignal,
  ): Promise<Answer[] | undefined> {
    const loads = keys.map((key) => new Load(key, NO_LEASE));
    const name = JSON.stringify(keys);
    for (let first = this.#queued.get(name); first; first = this.#queued.get(name)) {
      const all = Promise.all(first.loads.map(({ outcome }) => outcome.promise));
      const outcomes = await until(all, deadline, signal);
      if (!outcomes) return undefined;
      if (outcomes.every((outcome) => typeof outcome === "object")) return outcomes;
    }
    const turn = { loads, begun: new Deferred<boolean>() };
    this.#queued.set(name, turn);
    this.#beginNext();
    await until(turn.begun.promise, deadline, signal);
    if (turn.begun.isSettled) return loads;
    this.#queued.delete(name);
    for (const load of loads) load.handOver();
    return undefined;
  }

  #beginNext(): void {
    for (const [name, { loads, begun }] of this.#queued) {
      if (this.#placesTaken >= this.most) return;
      if (this.#running.has(name)) continue;
      this.#queued.delete(name);
      this.#running.add(name);
      this.#placesTaken++;
      begun.settle(true);
      void this.#freeAfter(name, loads[0]);
    }
  }

  /** A cancelled load frees its keys at once, but the database may still be at its query. */
  async #freeAfter(name: string, load: Load | undefined): Promise<void> {
    await load?.outcome.promise;
    this.#running.delete(name);
    this.#beginNext();
    await load?.lingering;
    this.#placesTaken--;
    this.#beginNext();
  }
}
