// The writes that an outbox can keep: to a key, and to every primary for a tag or a prefix.

import { codeOf, type Words } from "../transport/commands.js";
import type { Node } from "../transport/node.js";
import type { Router } from "../transport/router.js";
import type { Letter } from "./outbox.js";

type SendTo = (router: Router, node: Node) => Promise<unknown>;

const LONGEST_PATTERN = 1_024;
const OWN_SLOTS = / myself\S*(?: \S+){5}(.*)/;
const IMPORTING = "-<-";

/** A lock is a plain string, so only its value tells it from a cached one. Each library uses this. */
export const OWNER_PREFIX = "cacheguard-lock:";

export function keyLetter(name: string, key: string, ...rest: string[]): Letter {
  return {
    key,
    identity: JSON.stringify([name, rest]),
    mayRepeat: name === "CACHE.INVALIDATE",
    send: (router) => router.send([name, key, ...rest]),
    again: () => keyLetter(name, key, ...rest),
    hasReached: () => false,
    bearsOn: (other) => other === key,
  };
}

export function tagLetter(tag: string, options: string[]): Letter {
  const command: Words = ["CACHE.INVALIDATETAG", tag, ...options];
  return toEveryPrimary(command, "", (router, node) => router.sendTo(node, command));
}

/**
 * It leaves locks alone, and what `takes` rejects. A key without a fresh value has no `start`, or an empty one.
 * With null for the options it needs no module.
 */
export function prefixLetter(
  prefix: string,
  options: string[] | null,
  takes?: (key: string, start: string | undefined) => boolean,
): Letter {
  const pattern = `${prefix.replace(/[\\*?[\]]/g, "\\$&")}*`;

  async function invalidate(router: Router, key: Buffer): Promise<void> {
    const look: Words = ["GETRANGE", key, "0", `${OWNER_PREFIX.length - 1}`];
    const start = ((await router.send(look).catch(ifOtherType)) as Buffer | undefined)?.toString();
    if (start === OWNER_PREFIX || takes?.(key.toString(), start) === false) return;
    const command: Words = options ? ["CACHE.INVALIDATE", key, ...options] : ["DEL", key];
    await router.send(command).catch(ifOtherType);
  }

  async function scan(router: Router, node: Node): Promise<void> {
    // For the keys that are missing now, and about to be filled with an older row.
    const voided = Buffer.byteLength(pattern) > LONGEST_PATTERN ? "*" : pattern;
    if (options) await router.sendTo(node, ["CACHE.VOID", voided]);
    let cursor = "0";
    do {
      const page = await router.sendTo(node, ["SCAN", cursor, "MATCH", pattern, "COUNT", "1000"]);
      const [next, keys] = page as [Buffer, Buffer[]];
      await Promise.all(keys.map((key) => invalidate(router, key)));
      cursor = next.toString();
    } while (cursor !== "0");
  }

  return scanOfEveryPrimary([prefix, options, !takes], prefix, scan);
}

/** A key can move to a node that is already scanned, so such a node is scanned once more. */
function scanOfEveryPrimary(identity: unknown, prefix: string, scan: SendTo): Letter {
  const reached = new Set<Node | undefined>();
  let slotsBefore: Map<Node, string> | undefined = new Map();
  const scanOf: SendTo = async (router, node) => {
    if (router.topology.target.cluster) slotsBefore?.set(node, await slotsOf(router, node));
    await scan(router, node);
  };
  const letter = toEveryPrimary(identity, prefix, scanOf, reached);
  return {
    ...letter,
    async send(router) {
      await letter.send(router);
      const before = slotsBefore ?? [];
      slotsBefore = undefined;
      for (const [node, slots] of before) {
        const hasGained = slots.includes(IMPORTING) || (await slotsOf(router, node)) !== slots;
        if (hasGained) reached.delete(node);
      }
      return letter.send(router);
    },
    again: () => scanOfEveryPrimary(identity, prefix, scan),
  };
}

/** With those that are moving. A node that doesn't say may be importing. */
async function slotsOf(router: Router, node: Node): Promise<string> {
  const nodes = await router.sendTo(node, ["CLUSTER", "NODES"]).catch(() => "");
  return OWN_SLOTS.exec(String(nodes))?.[1] ?? IMPORTING;
}

/** A key of another type, such as a filter, is no cached value. */
function ifOtherType(error: unknown): undefined {
  if (codeOf(error) !== "WRONGTYPE") throw error;
}

function toEveryPrimary(
  identity: unknown,
  prefix: string,
  sendTo: SendTo,
  reached = new Set<Node | undefined>(),
): Letter {
  return {
    key: null,
    identity: JSON.stringify(identity),
    mayRepeat: true,
    async send(router) {
      const toNode = (node: Node) =>
        reached.has(node) || sendTo(router, node).then(() => reached.add(node));
      for (const since = performance.now(); ;) {
        const sent = (await router.primaries()).map(async (node) => toNode(node));
        // A node without slots may be one that has failed, and has been replaced.
        await Promise.allSettled([
          ...sent,
          ...router.topology.spares.map(async (it) => toNode(it)),
        ]);
        try {
          return await Promise.all(sent);
        } catch (error) {
          if (!(await router.outwaits(error, since))) throw error;
        }
      }
    },
    again: () => toEveryPrimary(identity, prefix, sendTo),
    hasReached: (node) => reached.has(node),
    bearsOn: (key) => key.startsWith(prefix),
  };
}
