// Asks for a key until there is something to serve, something to load, or a final refusal.

import slotOf from "cluster-key-slot";
import { checkKey } from "../checks.js";
import { asError } from "../errors.js";
import { isOutage, refusesWrites, type Words } from "../transport/commands.js";
import { type Deferred, sleep, until } from "../waiting.js";
import type { Client } from "./client.js";
import { type Answer, isReply, Load, type Retry } from "./load.js";
import type { LocalLevel } from "./local.js";
import { DEFAULT_WAIT_MS, type Gate, type Options, SERVER_LEASE_MS } from "./options.js";
import { running } from "./query.js";
import { isFresh, isGrant, isWorthAWait, NO_LEASE, parseReply } from "./reply.js";
import { type Reply, replyOfRow } from "./reply.js";
import { POLL_MS, type Verdict } from "./waits.js";

// Longer than any fresh time, so that it wins a refresh lease if anyone can.
const ANY_FRESH_TIME_MS = `${Number.MAX_SAFE_INTEGER}`;
const MOST_POLLS = 8;
const LONGEST_POLL_MS = 200;

/** What one call adds to its cache's options. */
export interface Ask {
  caller?: string;
  signal?: AbortSignal;
  group?: string;
  refreshMs?: number;
  refreshInBackground?: boolean;
}

export function mayWaitOn(answer: Answer): boolean {
  return isReply(answer) && isWorthAWait(answer);
}

export function answerOf(key: string, elements: unknown): Answer {
  if (elements instanceof Error) return elements;
  const reply = parseReply(elements);
  return isGrant(reply) ? new Load(key, reply) : reply;
}

/** It handles only bytes, and gives errors as answers. */
export class Reader {
  constructor(
    private readonly client: Client,
    private readonly options: Options<unknown>,
    private readonly local: LocalLevel | undefined,
  ) {}

  command(key: string, { caller, group, refreshMs = this.options.refreshMs }: Ask): Words {
    const { leaseMs } = this.options;
    const gate = this.#gateOf(key);
    const command: Words =
      gate && this.#sharesSlot(key, gate[0])
        ? ["CACHE.GETORMARKIF", key, gate[0], `${gate[1]}`]
        : ["CACHE.GETORMARK", key];
    if (leaseMs !== SERVER_LEASE_MS) command.push("LEASE", `${leaseMs}`);
    if (refreshMs) command.push("REFRESH", `${refreshMs}`);
    if (caller !== undefined) command.push("CALLER", checkKey(caller));
    if (group !== undefined) command.push("GROUP", group);
    const parent = running.get()?.tokenNear(key);
    if (parent) command.push("PARENT", parent);
    return command;
  }

  /** Takes no lease, and throws its errors. */
  async peek(key: string): Promise<Reply> {
    const reply = await this.#askLocally(key, {});
    return reply ?? parseReply(await this.client.router.send(["CACHE.GET", key]));
  }

  /** Doesn't wait. */
  async ask(key: string, ask: Ask): Promise<Answer> {
    try {
      if (this.options.passive) {
        const reply = await this.peek(key);
        // Nobody may be there to reload a stale value.
        return isFresh(reply) ? reply : new Load(key, NO_LEASE);
      }
      const reply = await this.#askLocally(key, ask);
      if (reply) return reply;
      const sent = await this.client.router.send(this.command(key, ask)).catch(asError);
      return await this.complete(key, answerOf(key, sent));
    } catch (error) {
      return asError(error);
    }
  }

  /** Does what the server couldn't: serves while it takes no writes, and asks a far gate. */
  async complete(key: string, answer: Answer): Promise<Answer> {
    if (refusesWrites(answer)) {
      const read = await this.client.router.send(["CACHE.GET", key]).then(parseReply, asError);
      const mayLoad = isReply(read) && read.status === "miss" && this.options.onOutage === "load";
      return mayLoad ? answer : read;
    }
    if (!(this.options.gate && answer instanceof Load && answer.grant.status === "lease")) {
      return answer;
    }
    if (!(await this.#isRuledOutAfar(key).catch(() => false))) return answer;
    this.client.giveBack([answer]);
    return replyOfRow(null);
  }

  /** Follows a `wait` or a `shed`. */
  async wait(key: string, ask: Ask, deadline: number): Promise<Answer> {
    let answer = await this.#waitUntil(key, ask, deadline);
    if (this.options.waitMs !== undefined) return answer;
    // A lease is extended every third of it. One that is overdue has most likely lost its loader,
    // and whoever inherits it then needs time to load.
    const pauseMs = 4 * POLL_MS;
    const overdueMs = (this.options.leaseMs * 2) / 3;
    while (isReply(answer) && answer.status === "wait" && answer.ms < overdueMs) {
      const lastMs = answer.ms;
      answer = await this.#waitUntil(key, ask, performance.now() + pauseMs);
      if (isReply(answer) && answer.status === "wait" && answer.ms > lastMs) {
        if (lastMs > 2 * pauseMs) break;
        return this.#waitUntil(key, ask, performance.now() + DEFAULT_WAIT_MS);
      }
    }
    return answer;
  }

  loadsDespite(answer: unknown): boolean {
    return this.options.onOutage === "load" && isOutage(answer) && !this.client.isClosed;
  }

  /**
   * Removes a value that can't be decoded. Many callers find it at once, and if each invalidated
   * the key they would void each other's loads. So the one that wins a refresh lease on those very
   * bytes drops them.
   */
  async discard(key: string, data: Buffer): Promise<void> {
    const { router } = this.client;
    const read = async (...command: Words) => parseReply(await router.send(command));
    try {
      for (let polls = 0; polls < MOST_POLLS && !this.options.passive; polls++) {
        if (!(await read("CACHE.GET", key)).value?.equals(data)) return;
        const { token, value, ms } = await read(
          "CACHE.GETORMARK",
          key,
          "REFRESH",
          ANY_FRESH_TIME_MS,
        );
        const isStillThere = value?.equals(data);
        if (token) {
          await router.send(["CACHE.ABORT", key, token, ...(isStillThere ? ["PASS", "0"] : [])]);
          return;
        }
        // A value without end is never due for a refresh.
        if (isStillThere && ms < 0) await router.send(["CACHE.EXPIREJ", key, "EX", "60"]);
        else await sleep(POLL_MS);
      }
      await router.send(["CACHE.INVALIDATE", key]);
    } catch {
      // The read that follows meets the same fault.
    } finally {
      this.client.forget(key);
    }
  }

  async #askLocally(key: string, { refreshMs = this.options.refreshMs }: Ask) {
    if (this.client.outbox.size > 0) await this.client.outbox.sendFor(key);
    return this.local?.fetch(this.client.router, key, refreshMs);
  }

  /** No filter has the id "undefined", so a key in which none was found would be ruled out. */
  #gateOf(key: string): ReturnType<Gate> {
    const gate = this.options.gate?.(key);
    return (gate?.[1] ?? null) === null ? null : (gate ?? null);
  }

  #sharesSlot(key: string, gateKey: string): boolean {
    return !this.client.router.topology.target.cluster || slotOf(key) === slotOf(gateKey);
  }

  /** In a cluster a filter is mostly in another slot than the key. */
  async #isRuledOutAfar(key: string): Promise<boolean> {
    const gate = this.#gateOf(key);
    if (!gate || this.#sharesSlot(key, gate[0])) return false;
    // It must be ready on both sides of the question, or the answer could be a half-built one's.
    const isReady: Words = ["CACHE.BF.ISREADY", gate[0]];
    const questions: Words[] = [isReady, ["CACHE.BF.EXISTS", gate[0], `${gate[1]}`], isReady];
    const answers = await Promise.all(questions.map((each) => this.client.router.send(each)));
    return answers.join() === "1,0,1";
  }

  async #waitUntil(key: string, ask: Ask, deadline: number): Promise<Answer> {
    // A nested read can pass a queue for permits, so it mustn't stand behind one that can't.
    const line = JSON.stringify(this.command(key, { refreshMs: ask.refreshMs }));
    for (let pauseMs = POLL_MS; !ask.signal?.aborted;) {
      let verdict: Answer | Retry = "alone";
      const leftMs = deadline - performance.now();
      if (leftMs > 0) {
        const turn = this.client.waits.join(line, key, this.command(key, ask), deadline);
        if (turn) verdict = await awaitVerdict(turn, deadline, ask.signal);
        else await sleep(Math.min(pauseMs, leftMs));
        pauseMs = Math.min(2 * pauseMs, LONGEST_POLL_MS);
      }
      if (typeof verdict === "object") return this.complete(key, verdict);
      if (verdict === "alone" && !ask.signal?.aborted) {
        const answer = await this.ask(key, ask);
        if (!mayWaitOn(answer) || performance.now() >= deadline) return answer;
      }
    }
    return asError(ask.signal.reason);
  }
}

async function awaitVerdict(turn: Deferred<Verdict>, deadline: number, signal?: AbortSignal) {
  await until(turn.promise, deadline, signal);
  turn.settle("alone");
  const verdict = await turn.promise;
  if (typeof verdict === "string" || !("follow" in verdict)) return verdict;
  return (await until(verdict.follow.outcome.promise, deadline, signal)) ?? "alone";
}
