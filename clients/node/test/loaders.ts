// Stand-ins for the database.

import assert from "node:assert/strict";
import { AsyncResource } from "node:async_hooks";

export const noQuery = () => assert.fail("The database was queried");

export const returning =
  <T>(row: T) =>
  () =>
    Promise.resolve(row);

export const KEYS = Array.from({ length: 8 }, (_, number) => `goods:${number}`);

export const brokenQuery = () => Promise.reject(new Error("the database is down"));

/** Has a row for every key but goods:0, and records its queries. */
export function table(queries: string[][] = []) {
  return (keys: string[]) => {
    queries.push(keys);
    return Promise.resolve(
      new Map(keys.filter((key) => key !== "goods:0").map((key) => [key, key])),
    );
  };
}

/** Runs `work` as another caller would, though it is called from within a loader. */
export const outside = AsyncResource.bind(<T>(work: () => T): T => work());

export function times<T>(count: number, call: (number: number) => Promise<T>): Promise<T[]> {
  return Promise.all(Array.from({ length: count }, (_, number) => call(number)));
}

export const forEver = () => new Promise<never>(() => undefined);
