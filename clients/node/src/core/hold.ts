// One acquisition of a lock, which renews itself and says when it is lost.

import { randomUUID } from "node:crypto";
import { LockBusy, LockLost } from "../errors.js";
import { isOutage, type Words } from "../transport/commands.js";
import { after, sleep } from "../waiting.js";
import type { Client } from "./client.js";
import { keyLetter, OWNER_PREFIX } from "./letters.js";
import { POLL_MS } from "./waits.js";

export class Hold {
  readonly lost = new AbortController();
  readonly #owner = OWNER_PREFIX + randomUUID();
  #isReleased = false;
  #heldUntil = 0;
  #stopRenewing: (() => void) | undefined;
  #stopWatching: (() => void) | undefined;

  constructor(
    private readonly client: Client,
    private readonly key: string,
    private readonly ttlMs: number,
  ) {}

  /** Gives the fencing number. An owner may acquire twice, so a lost reply costs only a repeat. */
  async acquire(waitMs: number, signal?: AbortSignal): Promise<number> {
    const { router } = this.client;
    const command = this.#command("LOCK.ACQUIRE");
    const deadline = performance.now() + waitMs;
    try {
      for (let wasLate = false; ;) {
        // After a wait this gives the TTL, which began at some point of it, a known start.
        const sent = performance.now();
        const fence = await router.send(command);
        signal?.throwIfAborted();
        if (typeof fence === "number") {
          // A grant that was slow to arrive may have run out, or would before its first renewal.
          if (!wasLate && performance.now() - sent > this.ttlMs / 3) {
            wasLate = true;
            continue;
          }
          this.#confirm(sent);
          this.#renewLater();
          return fence;
        }
        if (sent >= deadline) throw new LockBusy(`${this.key} is held by someone else`);
        const isGranted =
          router.freePlaces > 0 && (await router.block(command, { deadline, signal }));
        if (!isGranted) await sleep(Math.min(POLL_MS, deadline - performance.now()));
      }
    } catch (error) {
      if (isOutage(error) || signal?.aborted) void this.#releaseSurely();
      // The server may grant it before it sees the waiting connection close.
      if (signal?.aborted)
        after(4 * POLL_MS, () => this.client.isClosed || void this.#releaseSurely());
      throw error;
    }
  }

  /** Throws if it was lost at any time until now, or until its release. */
  checkIsHeld(): void {
    this.#checkTime();
    this.lost.signal.throwIfAborted();
  }

  async release(): Promise<void> {
    this.#checkTime();
    this.#isReleased = true;
    this.#stopRenewing?.();
    this.#stopWatching?.();
    try {
      const command: Words = ["LOCK.RELEASE", this.key, this.#owner];
      if (!(await this.client.router.send(command, { once: true }))) this.#lose();
    } catch {
      // It may have taken effect, so the reply to a second one says nothing about a loss.
      await this.#releaseSurely();
    }
  }

  /** Work that never yields keeps the watchdog from firing. */
  #checkTime(): void {
    if (!this.#isReleased && performance.now() >= this.#heldUntil) this.#lose();
  }

  #command(name: string): Words {
    return [name, this.key, this.#owner, "PX", `${this.ttlMs}`];
  }

  #releaseSurely(): Promise<unknown> {
    const { client } = this;
    return client.chore(client.releases.post(keyLetter("LOCK.RELEASE", this.key, this.#owner)));
  }

  /** A timer of its own, because a renewal can hang for longer than the lock lasts. */
  #confirm(sent: number): void {
    this.#heldUntil = Math.max(this.#heldUntil, sent + this.ttlMs);
    this.#stopWatching?.();
    this.#stopWatching = after(this.#heldUntil - performance.now(), this.#lose);
  }

  #renewLater(): void {
    this.#stopRenewing = after(this.ttlMs / 3, () => {
      const sent = performance.now();
      this.#renewLater();
      this.client.router.send(this.#command("LOCK.EXTEND")).then((isHeld) => {
        if (this.#isReleased) return;
        if (isHeld) this.#confirm(sent);
        else this.#lose();
      }, this.client.report);
    });
  }

  readonly #lose = (): void => {
    this.#stopRenewing?.();
    this.lost.abort(new LockLost(`${this.key} was lost before the work ended`));
  };
}
