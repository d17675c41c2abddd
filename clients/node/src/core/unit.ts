// The part of a unit of work that lasts as long as a database transaction.

import { Ambient } from "../ambient.js";
import { isOutage, type Words } from "../transport/commands.js";
import type { Client } from "./client.js";
import { keyLetter } from "./letters.js";
import type { Delivery, Letter } from "./outbox.js";
import { HOLDING_A_CONNECTION, NEVER_WAITING, type Patience } from "./patience.js";
import type { Reply } from "./reply.js";
import { currentScope } from "./scope.js";

// A key heals in this time if its writer dies.
const CHANGE_MS = "30000";
const REUSE_MS = 1_000;

/** Rows that were loaded, and that nobody else may see before the commit. */
interface Held {
  tokenNear(key: string): string | undefined;
  release(commits: boolean): Promise<unknown>;
}

interface Change {
  client: Client;
  key: string;
  token?: Promise<string>;
  /** The invalidations that end it, unless `write` is stored. */
  invalidations: Map<string, Letter>;
  write?: Words;
  /** How many writes the unit had made with that one. */
  writeNumber?: number;
  /** The unit's own delete has come since, so the server would refuse a write-through. */
  isSpoiled?: boolean;
}

export class UnitOfWork {
  readonly started = performance.now();
  /** Its own block, and those of its savepoints. */
  openBlocks = 0;
  hasEnded = false;
  /** A load that overlaps a rise of either may have read what is no longer so. */
  writes = 0;
  doubts = 0;
  readonly #changes = new Map<string, Change>();
  /** The invalidations of tags and prefixes. Nobody here knows which keys they bear on. */
  readonly #broad: [Client, Letter][] = [];
  readonly #leased = new Set<string>();
  readonly #held: [rows: Held, doubts: number][] = [];
  /** What only this unit sees: its puts, and until some time what it has loaded. */
  readonly #puts = new Map<string, Reply>();
  readonly #rows = new Map<string, [row: Reply, until: number]>();

  constructor(public mayWrite: boolean) {}

  noteWrite(): void {
    this.mayWrite = true;
    this.writes++;
    this.#rows.clear();
  }

  /** Nobody knows which row, so it may be one that is held. */
  wrote(): void {
    this.noteWrite();
    this.doubts++;
  }

  /** To a savepoint, or all the way. Its invalidations stand. */
  rolledBack(writesBefore: number): void {
    this.doubts++;
    this.#forgetRows(writesBefore);
  }

  /** Whether a hit is right for it, whatever the key. */
  get seesTheCache(): boolean {
    return this.writes === 0 && this.#rows.size === 0;
  }

  /** Others may then have cached the row as it was. */
  hasChanged(client: Client, key: string): boolean {
    return this.#broad.length > 0 || this.#changes.has(client.place + key);
  }

  ownRow(client: Client, key: string): Reply | undefined {
    const [row, until = 0] = this.#rows.get(client.place + key) ?? [];
    return performance.now() < until ? row : this.#puts.get(client.place + key);
  }

  /** Once it has written, it may hold a row lock that the loader needs. */
  patience(client: Client, key: string): Patience {
    const isOwn = this.#leased.has(client.place + key);
    return this.writes > 0 || isOwn ? NEVER_WAITING : HOLDING_A_CONNECTION;
  }

  noteLease(client: Client, key: string): void {
    this.#leased.add(client.place + key);
  }

  /** For PARENT, or its next load could wait for a permit that it holds itself. */
  tokenNear(key: string): string | undefined {
    return this.#held.at(-1)?.[0].tokenNear(key);
  }

  hold(rows: Held): void {
    this.#held.push([rows, this.doubts]);
  }

  reuse(client: Client, key: string, row: Reply, ttlMs = REUSE_MS): void {
    this.#rows.set(client.place + key, [row, performance.now() + Math.min(ttlMs, REUSE_MS)]);
  }

  noteOverwrite(client: Client, key: string): void {
    this.#rows.delete(client.place + key);
  }

  /**
   * Opens a change, so that the key heals even if this process dies. `put` is for the commit.
   * A framework's plain delete has no options. It follows, and its key may be a lock or a list.
   */
  async change(
    client: Client,
    key: string,
    options: string[] | undefined,
    needsRedis: boolean,
    put?: { write: Words; row: Reply },
  ): Promise<Delivery> {
    const place = client.place + key;
    const change: Change = this.#changes.get(place) ?? { client, key, invalidations: new Map() };
    this.noteWrite();
    this.#changes.set(place, change);
    if (options)
      change.invalidations.set(options.join(), keyLetter("CACHE.INVALIDATE", key, ...options));
    change.write = put?.write;
    change.writeNumber = this.writes;
    if (put) this.#puts.set(place, put.row);
    else this.#puts.delete(place);
    const soft = options?.[0] === "SOFT" ? options.slice(0, 2) : [];
    const changing: Words = ["CACHE.CHANGING", key, CHANGE_MS, ...(options ? soft : ["KEEP"])];
    const open = () => client.router.send(changing).then(String);
    if (options) currentScope()?.expectPlainSet(place);
    if (options && change.isSpoiled)
      change.token = change.token
        ?.then((token) => client.declare([keyLetter("CACHE.CHANGED", key, token)]))
        .then(open);
    change.isSpoiled = !options;
    change.token ??= open();
    try {
      await change.token;
      return "sent";
    } catch (error) {
      change.token = undefined;
      if (!needsRedis && isOutage(error)) return "queued";
      change.write = undefined;
      this.#puts.delete(place);
      throw error;
    } finally {
      client.forget(key);
    }
  }

  repeatAtEnd(client: Client, letter: Letter): void {
    this.noteWrite();
    this.#forgetRows(0);
    for (const change of this.#changes.values()) change.isSpoiled = true;
    this.#broad.push([client, letter]);
  }

  /** It invalidates after a rollback too, since a commit that throws may have happened. */
  async end(commits: boolean): Promise<void> {
    // Work that it started may still be in a transaction of its own, and end it once more.
    this.hasEnded = this.openBlocks === 0;
    if (!(commits && this.hasEnded)) this.rolledBack(0);
    const held = this.#held.splice(0).reverse();
    const closed = [...this.#changes.values()].map(close);
    await Promise.allSettled(closed);
    for (const place of this.#changes.keys()) currentScope()?.noteInvalidation(place);
    const repeated = this.#broad.map(([client, letter]) => client.declare([letter.again()]));
    await Promise.allSettled(repeated);
    if (repeated.length > 0) currentScope()?.noteBroadInvalidation();
    // Last, so that the server refuses a row whose key or tag this unit has invalidated.
    // Of two fills of a key it takes the first, so the newest goes first.
    await Promise.all(held.map(([rows, before]) => rows.release(before === this.doubts)));
    await Promise.all([...closed, ...repeated]);
  }

  #forgetRows(writesBefore: number): void {
    this.#rows.clear();
    for (const [place, change] of this.#changes) {
      if ((change.writeNumber ?? 0) <= writesBefore) continue;
      change.write = undefined;
      this.#puts.delete(place);
    }
  }
}

async function close({ client, key, write, invalidations, ...change }: Change): Promise<unknown> {
  const token = await change.token?.catch(() => undefined);
  if (write && token) {
    const reply = await client.router.send([...write, "TOKEN", token]).catch(() => null);
    client.forget(key);
    client.repeats.drop(key);
    if (reply !== null) return;
  }
  // CHANGED alone would leave a value that somebody has put meanwhile.
  const changed = token ? [keyLetter("CACHE.CHANGED", key, token)] : [];
  return client.declare([...changed, ...invalidations.values()]);
}

export const units = new Ambient<UnitOfWork>();

/** A timer or a promise that a transaction started can outlive it. */
export function currentUnit(): UnitOfWork | undefined {
  const unit = units.get();
  return unit?.hasEnded ? undefined : unit;
}
