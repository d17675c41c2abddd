// What a process has learned of its keys.

import { LRUCache } from "lru-cache";

// A word with a digit, or a long one, is most likely an id or a hash.
const ID = /(?<![a-z\d])(?:[\da-f-]{36}|[a-z\d]{16,}|[a-z]*\d[a-z\d]*)/gi;

export const shapeOf = (key: string): string => key.replace(ID, "#");

/** A bounded set, in which keys with the same `nameOf` are one. */
export class KeyMemory {
  readonly #names = new LRUCache<string, true>({ maxSize: 10_000, sizeCalculation: () => 1 });

  constructor(private readonly nameOf = (key: string) => key) {}

  note(key: string, isIn: boolean): void {
    this.#names.set(this.nameOf(key), isIn || undefined);
  }

  has(key: string): boolean {
    return this.#names.has(this.nameOf(key));
  }
}
