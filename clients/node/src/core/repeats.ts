// Sends the last minute's invalidations again when a primary turns out to be another run.
//
// A replica that was promoted, or a server that started from its snapshot, may never have had them.

import type { Node } from "../transport/node.js";
import type { Router } from "../transport/router.js";
import { after } from "../waiting.js";
import type { Letter } from "./outbox.js";

const KEPT_MS = 60_000;
const CHECK_MS = 1_000;

export class Repeats {
  isClosed = false;
  /** Oldest first. */
  readonly #recent = new Map<string, [sent: number, letter: Letter]>();
  #isWatching = false;

  constructor(
    private readonly router: Router,
    private readonly capacity: number,
    private readonly post: (letters: Letter[]) => void,
  ) {}

  note(letters: Letter[]): void {
    for (const letter of letters) {
      const name = letter.key === null ? letter.identity : nameOf(letter.key);
      this.#recent.delete(name);
      this.#recent.set(name, [performance.now(), letter]);
    }
    this.#trim();
    if (!this.#isWatching) void this.#check(undefined);
  }

  /** What was put since may be a code or a lock. */
  drop(key: string): void {
    this.#recent.delete(nameOf(key));
  }

  #trim(): void {
    for (const [name, [sent]] of this.#recent) {
      if (this.#recent.size <= this.capacity && sent > performance.now() - KEPT_MS) return;
      this.#recent.delete(name);
    }
  }

  /** `runs` are those that have had the invalidations. At the first check none is known. */
  async #check(runs: Set<string> | undefined): Promise<void> {
    const { topology } = this.router;
    this.#isWatching = this.#recent.size > 0 && !this.isClosed;
    if (!this.#isWatching) return;
    const known = runs ?? new Set();
    const asked = topology.primaries.map(async (node) => {
      const run = await this.#runOf(node);
      if (run === undefined || known.has(run)) return;
      known.add(run);
      if (!runs) return;
      const letters = [...this.#recent.values()].map(([, letter]) => letter);
      const own = letters.filter(({ key }) => key === null || topology.nodeOf(key) === node);
      this.post(own.map((letter) => letter.again()));
    });
    await Promise.all(asked);
    this.#trim();
    after(CHECK_MS, () => void this.#check(known));
  }

  async #runOf(node: Node): Promise<string | undefined> {
    const reply = await this.router.sendTo(node, ["CACHE.HELLO"]).catch(() => undefined);
    const fields = (reply as Buffer[] | undefined)?.map(String);
    return fields?.[fields.indexOf("run") + 1];
  }
}

/** Unlike the identity of a tag's letter, which is JSON. */
function nameOf(key: string): string {
  return `key ${key}`;
}
