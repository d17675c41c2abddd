// A framework's own `get`, `set` and `delete`. They may be of a lock, a counter or a code.

import type { Words } from "../transport/commands.js";
import type { CacheCore } from "./cache-core.js";
import type { Client } from "./client.js";
import { isReply, Load } from "./load.js";
import { HOLDING_A_CONNECTION } from "./patience.js";
import { isFresh } from "./reply.js";
import { currentScope } from "./scope.js";
import { currentUnit } from "./unit.js";

type Read = Buffer | [status: Buffer, value: unknown, stamp: Buffer | null];

async function send(client: Client, key: string, command: Words): Promise<unknown> {
  if (client.outbox.size > 0) await client.outbox.sendFor(key);
  return client.router.send(command);
}

export async function get(
  { client, reader }: CacheCore<unknown>,
  key: string,
): Promise<Buffer | null> {
  const scope = currentScope();
  const sent = (await send(client, key, ["CACHE.READ", key])) as Read;
  if (Buffer.isBuffer(sent)) return sent;
  if (!scope?.noteMiss(client.place + key, sent[2]) || !client.shapes.has(key)) return null;
  // Whatever else than a value or a lease comes, it is the miss that it was.
  let answer = await reader.ask(key, { refreshMs: 0 });
  if (isReply(answer) && answer.status === "wait" && reader.patience(key).totalMs > 0) {
    const deadline = performance.now() + HOLDING_A_CONNECTION.totalMs;
    answer = await reader.wait(key, { refreshMs: 0 }, answer, HOLDING_A_CONNECTION, deadline);
  }
  if (answer instanceof Load) scope.leases.set(client.place + key, [client, answer]);
  if (scope.hasEnded) scope.end();
  return isReply(answer) && isFresh(answer) ? answer.value : null;
}

/** For the keys that a `get` of many has missed. One stamp serves all those of a node. */
export async function noteMisses(client: Client, keys: string[]): Promise<void> {
  const scope = currentScope();
  if (!scope) return;
  const stamps = new Map<unknown, Buffer | null>();
  for (const key of keys) {
    const node = client.router.topology.nodeOf(key);
    if (!stamps.get(node)) {
      const sent = (await client.router.send(["CACHE.READ", key])) as Read;
      stamps.set(node, Buffer.isBuffer(sent) ? null : sent[2]);
    }
    scope.noteMiss(client.place + key, stamps.get(node) ?? null);
  }
}

export async function set(client: Client, key: string, data: Buffer | string, ttlMs?: number) {
  const stamp = currentScope()?.stamps.get(client.place + key);
  const life = ttlMs === undefined ? [] : ["PX", `${ttlMs}`];
  const terms = ttlMs === undefined ? ["PERSIST"] : [...life, "JITTER", "0"];
  if (stamp) client.shapes.note(key, true);
  try {
    await send(
      client,
      key,
      stamp ? ["CACHE.SETJ", key, data, ...terms, "SINCE", stamp] : ["SET", key, data, ...life],
    );
  } finally {
    client.forget(key);
  }
  noteWrite(client, key, Boolean(stamp));
}

/** After a write that is sent as it is, such as an `add` or an increment. */
export function noteWrite(client: Client, key: string, isConditional = false): void {
  client.repeats.drop(key);
  currentUnit()?.noteOverwrite(client, key);
  currentScope()?.forgetMiss(client.place + key, !isConditional);
}

/** Whether the key had a value. It is never sent again, since it could remove another's lock. */
export async function remove(client: Client, key: string): Promise<boolean> {
  const [scope, unit, place] = [currentScope(), currentUnit(), client.place + key];
  if (unit?.hasChanged(client, key) || !scope?.written.has(place))
    await unit?.change(client, key, undefined, true);
  const count = await client.router.send(["DEL", key], { once: true }).finally(() => {
    client.forget(key);
  });
  scope?.noteDelete(place);
  return count === 1;
}
