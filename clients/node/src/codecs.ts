// How rows become the bytes that Redis keeps.

import { isUtf8 } from "node:buffer";

/** It never sees null or undefined, which mean "no such row". */
export interface Codec<T> {
  encode(value: T): Buffer | string;
  /** If this throws for a stored value, the key is loaded again. Don't keep or alter `data`. */
  decode(data: Buffer): T;
}

function textOf(data: Buffer): string {
  const text = data.toString();
  // Only text that has the replacement character can have been mangled.
  if (text.includes("\uFFFD") && !isUtf8(data)) throw new TypeError("the value is not UTF-8");
  return text;
}

const TEXT: Codec<string> = {
  encode(value: unknown) {
    if (typeof value === "string") return value;
    if (typeof value === "number" || typeof value === "bigint") return String(value);
    throw new TypeError("it is not a string, so it needs a codec such as Codec.json()");
  },
  decode: textOf,
};

const BYTES: Codec<Buffer> = {
  encode(value: unknown) {
    if (value instanceof Uint8Array) return Buffer.from(value);
    throw new TypeError("it is not a Buffer");
  },
  decode: (data) => Buffer.from(data),
};

export const Codec = {
  text: (): Codec<string> => TEXT,
  bytes: (): Codec<Buffer> => BYTES,
  /** A miss gives what a hit will, so a Date comes back as a string from both. */
  json: <T = unknown>(): Codec<T> => ({
    encode: (value) => JSON.stringify(value),
    decode: (data) => JSON.parse(textOf(data)) as T,
  }),
};
