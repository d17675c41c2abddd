// What the caches, gates and locks of one Connections share.

import { randomUUID } from "node:crypto";
import { LRUCache } from "lru-cache";
import type { Words } from "../transport/commands.js";
import { Router } from "../transport/router.js";
import type { Target } from "../transport/target.js";
import { Topology } from "../transport/topology.js";
import { abortable, after, onAbort, until } from "../waiting.js";
import type { Load } from "./load.js";
import type { LocalLevel } from "./local.js";
import { KeyMemory, shapeOf } from "./memory.js";
import { OutageLoads } from "./outage.js";
import { type Delivery, type Letter, Outbox } from "./outbox.js";
import { Repeats } from "./repeats.js";
import { MergedWaits } from "./waits.js";

interface Limits {
  timeoutMs: number;
  maxWaiters: number;
  maxRefreshes: number;
  maxOutageLoads: number;
  maxQueued: number;
  onError: (error: unknown) => void;
}

export class Client {
  /** The same for two clients of one database. */
  readonly place: string;
  readonly router: Router;
  readonly outbox: Outbox;
  /** Apart, since a lock ends by itself, and so must never take an invalidation's place. */
  readonly releases: Outbox;
  readonly repeats: Repeats;
  readonly waits: MergedWaits;
  readonly outageLoads: OutageLoads;
  /** The shapes of the keys that are set after a miss. */
  readonly shapes = new KeyMemory(shapeOf);
  /** The keys whose own TTL is so short that an early refresh would make each read a query. */
  readonly brief = new KeyMemory();
  /** When this process last had a key's plain delete answered. */
  readonly deletes = new LRUCache<string, number>({ maxSize: 1_000, sizeCalculation: () => 1 });
  readonly #closing = new AbortController();
  readonly #levels = new Set<WeakRef<LocalLevel>>();
  /** Each background refresh, with a way to cancel it. */
  readonly #refreshes = new Map<Promise<unknown>, () => void>();
  readonly #chores = new Set<Promise<unknown>>();
  readonly #idPrefix = randomUUID();
  #ids = 0;

  constructor(
    target: Target,
    private readonly limits: Limits,
  ) {
    const { timeoutMs } = limits;
    const settings = {
      login: target.login,
      timeoutMs,
      isSecondary: target.isSecondary,
      onChange: this.forget,
      onError: this.report,
    };
    this.place = JSON.stringify([target.seeds, target.sentinel, target.login.database ?? 0]);
    this.router = new Router(new Topology(target, settings), timeoutMs, limits.maxWaiters);
    this.outbox = new Outbox(this.router, limits.maxQueued, this.report);
    this.releases = new Outbox(this.router, limits.maxQueued, this.report);
    this.repeats = new Repeats(
      this.router,
      limits.maxQueued,
      (letters) => void this.chore(this.post(letters)),
    );
    this.waits = new MergedWaits(this.router, this.giveBack);
    this.outageLoads = new OutageLoads(limits.maxOutageLoads);
  }

  get isClosed(): boolean {
    return this.#closing.signal.aborted;
  }

  /** For a duty that outlasts a lost connection. It ends on closing, or by the function it gives. */
  keepProcessAlive(): () => void {
    const letGo = after(Infinity, () => undefined, true);
    const stopListening = onAbort(this.#closing.signal, letGo);
    return () => {
      letGo();
      stopListening();
    };
  }

  /** For a failure that no caller is waiting for. */
  readonly report = (error: unknown): void => {
    try {
      this.limits.onError(error);
    } catch (own) {
      // Thrown from the background, it would end the process.
      console.error(own);
    }
  };

  /** Unique among all processes. */
  newId(): string {
    return `${this.#idPrefix}${this.#ids++}`;
  }

  register(level: LocalLevel): LocalLevel {
    this.#levels.add(new WeakRef(level));
    return level;
  }

  /** In every local level. Null is every key. */
  readonly forget = (key: string | null): void => {
    for (const reference of this.#levels) {
      const level = reference.deref();
      if (level) level.forget(key);
      else this.#levels.delete(reference);
    }
  };

  /** Invalidates. The local levels don't know their values' tags, so a tag empties them. */
  async post(letters: Letter[]): Promise<Delivery> {
    const posted = letters.map((letter) => this.outbox.post(letter));
    await Promise.allSettled(posted);
    // Afterwards, since a read that was under way could otherwise bring the old value back.
    for (const { key } of letters) this.forget(key);
    return (await Promise.all(posted)).includes("queued") ? "queued" : "sent";
  }

  /** For invalidations of cached rows, which unlike a lock's release are safe to repeat. */
  async declare(letters: Letter[]): Promise<Delivery> {
    const delivery = await this.post(letters);
    if (delivery === "sent") this.repeats.note(letters.filter(({ mayRepeat }) => mayRepeat));
    return delivery;
  }

  /** Work that `close` waits for. If it fails, that is reported and it gives undefined. */
  chore(work: Promise<unknown>): Promise<unknown> {
    const done: Promise<unknown> = work.catch(this.report).finally(() => this.#chores.delete(done));
    this.#chores.add(done);
    return done;
  }

  /** The change that a write follows is committed, so it outlasts its caller's wait. */
  awaitWrite<T>(write: Promise<T>, signal?: AbortSignal): Promise<T> {
    const unheard = write.catch((error: unknown) => {
      if (signal?.aborted) throw error;
    });
    void this.chore(unheard);
    return abortable(signal, () => write);
  }

  /** Only reports a failure: the caller still gets its rows, and a lease ends by itself. */
  tell(command: Words): Promise<unknown> {
    return this.chore(this.router.send(command));
  }

  /** Hands loads that won't run to the next waiters. */
  readonly giveBack = (loads: Load[]): void => {
    for (const load of loads) {
      if (load.grant.token) void this.tell(load.abort());
      load.handOver();
    }
  };

  get mayRefresh(): boolean {
    return !this.isClosed && this.#refreshes.size < this.limits.maxRefreshes;
  }

  noteRefresh(work: Promise<unknown>, cancel: () => void): void {
    const done: Promise<unknown> = work.catch(this.report).then(() => this.#refreshes.delete(done));
    this.#refreshes.set(done, cancel);
  }

  /** Waits for what runs in the background, but not for long. */
  async close(signal?: AbortSignal): Promise<void> {
    const finish = (work: Iterable<Promise<unknown>>) =>
      until(Promise.all(work), performance.now() + this.limits.timeoutMs, signal);
    this.#closing.abort();
    this.repeats.isClosed = true;
    if (this.#refreshes.size > 0) await finish(this.#refreshes.keys());
    for (const cancel of this.#refreshes.values()) cancel();
    this.outbox.isClosed = this.releases.isClosed = true;
    if (this.outbox.size + this.releases.size + this.#chores.size > 0) {
      await finish([this.outbox.flush(), this.releases.flush(), ...this.#chores]);
    }
    if (this.outbox.size > 0) {
      this.report(new Error(`Closing with ${this.outbox.size} invalidations unsent`));
    }
    this.router.topology.close();
    this.forget(null);
  }
}
