// Lets the callers that wait for one key share one blocking call, and one load.
//
// They are served in rounds. A caller joins only a round that has yet to be sent, so whatever it is
// given was read or loaded after its call began. One that joined a round under way could get a row
// from before an invalidation that it knows of.

import { asError } from "../errors.js";
import type { Words } from "../transport/commands.js";
import type { Router } from "../transport/router.js";
import { Deferred, sleep } from "../waiting.js";
import { type Answer, Load, type Retry } from "./load.js";
import { isGrant, parseReply } from "./reply.js";

/** Between two questions, where the server could not be asked to wait. */
export const POLL_MS = 25;

/** An answer of the caller's own, another caller's load to follow, or a new start. */
export type Verdict = Answer | { follow: Load } | Retry;

interface Member {
  command: Words;
  deadline: number;
  /** A caller that gives up settles it itself. */
  verdict: Deferred<Verdict>;
}

export class MergedWaits {
  /** For each line that has a round under way, the members of its next. */
  readonly #lines = new Map<string, Set<Member>>();

  constructor(
    private readonly router: Router,
    private readonly giveBack: (loads: Load[]) => void,
  ) {}

  /** Undefined if every blocking connection is in use. */
  join(line: string, key: string, command: Words, deadline: number): Deferred<Verdict> | undefined {
    const next = this.#lines.get(line) ?? new Set();
    if (!this.#lines.has(line)) {
      if (this.router.freePlaces <= 0) return undefined;
      this.router.freePlaces--;
      this.#lines.set(line, next);
      // The replies that came in the same packet can then join the first round.
      setImmediate(() => void this.#serve(line, key, next));
    }
    const member = { command, deadline, verdict: new Deferred<Verdict>() };
    next.add(member);
    void member.verdict.promise.then(() => next.delete(member));
    return member.verdict;
  }

  async #serve(line: string, key: string, next: Set<Member>): Promise<void> {
    let members: Member[] = [];
    for (;;) {
      members = [...members, ...next].filter(({ verdict }) => !verdict.isSettled);
      next.clear();
      const [first, ...others] = members;
      if (!first) break;
      await this.#runRound(key, first, others).catch((error: unknown) => {
        tell([first, ...others], asError(error));
      });
    }
    this.#lines.delete(line);
    this.router.freePlaces++;
  }

  /** Those that it has no answer for stay for the next round. */
  async #runRound(key: string, first: Member, others: Member[]): Promise<void> {
    const deadline = others.reduce((last, each) => Math.max(last, each.deadline), first.deadline);
    const reply = parseReply(await this.router.send([...first.command, "RELAY"], { deadline }));
    if (reply.status === "wait") {
      if (performance.now() < deadline) await sleep(POLL_MS);
    } else if (reply.status === "denied") {
      first.verdict.settle(reply);
    } else if (!isGrant(reply)) {
      tell([first, ...others], reply);
    } else {
      const load = new Load(key, reply);
      // It was asked for in the first caller's name.
      if (!first.verdict.settle(load)) this.giveBack([load]);
      else if (reply.status === "refresh") tell(others, { ...reply, status: "stale", token: null });
      // If the last result couldn't be shared, waiting for this one would most likely be in vain.
      else tell(others, reply.isAwaited ? { follow: load } : "alone");
    }
  }
}

function tell(members: Member[], verdict: Verdict): void {
  for (const member of members) member.verdict.settle(verdict);
}
