// Refuses bad arguments before anything is sent.

const LONGEST_TAG = 256;

export function checkWholeNumbers(
  least: number,
  options: Record<string, number | undefined>,
): void {
  for (const [name, value] of Object.entries(options)) {
    if (value !== undefined && (!Number.isSafeInteger(value) || value < least)) {
      throw new RangeError(`${name} must be a whole number, ${least} or more`);
    }
  }
}

export function checkTag(tag: unknown): string {
  if (typeof tag !== "string" || tag === "" || Buffer.byteLength(tag) > LONGEST_TAG) {
    throw new RangeError(`a tag must be text of 1 to ${LONGEST_TAG} bytes`);
  }
  return tag;
}

export function checkKey(key: unknown): string {
  if (typeof key === "string") return key;
  if (typeof key === "number") return String(key);
  throw new TypeError("a key must be a string");
}

/** A string would be taken letter by letter. */
export function checkSeveral(name: string, values: Iterable<string>): string[] {
  if (typeof values === "string") throw new TypeError(`${name} must be a list, not one string`);
  return [...values];
}

/** Unlike a spread, it doesn't let `undefined` replace a default. */
export function withDefaults<D extends object, O extends object>(defaults: D, options: O): D & O {
  const given = Object.entries(options).filter(([, value]) => value !== undefined);
  return { ...defaults, ...Object.fromEntries(given) } as D & O;
}
