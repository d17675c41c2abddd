// Puts and invalidations, in Redis and in this process's local levels.

import type { Words } from "../transport/commands.js";
import type { Client } from "./client.js";
import { keyLetter } from "./letters.js";
import type { Delivery, Letter } from "./outbox.js";

/** A value that can't be written leaves an old one, which must go when Redis is back. */
export async function put(client: Client, key: string, write: Words): Promise<Delivery> {
  try {
    if (client.outbox.size > 0) await client.outbox.sendFor(key);
    await client.router.send(write);
    return "sent";
  } catch (error) {
    return client.outbox.keepDespite(error, keyLetter("CACHE.INVALIDATE", key));
  } finally {
    client.forget(key);
  }
}

/** The local levels don't know their values' tags, so a letter for many keys empties them. */
export async function invalidate(client: Client, letters: Letter[]): Promise<Delivery> {
  const posted = letters.map((letter) => client.outbox.post(letter));
  await Promise.allSettled(posted);
  // Afterwards, since a read that was under way could otherwise bring the old value back.
  for (const { key } of letters) client.forget(key);
  return (await Promise.all(posted)).includes("queued") ? "queued" : "sent";
}
