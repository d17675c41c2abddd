// The four elements that a read is answered with.

export interface Reply {
  status: string;
  value: Buffer | null;
  token: string | null;
  ms: number;
}

/** A load that nothing guards, so that its row can't be known to be current. */
export const NO_LEASE: Reply = { status: "lease", value: null, token: null, ms: 0 };

/** The value, if it is a hit. It spares a hit the making of a string for its status. */
export function valueOfHit(elements: unknown): Buffer | undefined {
  const [status, value] = elements as [Buffer, Buffer];
  const isHit =
    status.length === 3 && status[0] === 0x68 && status[1] === 0x69 && status[2] === 0x74;
  return isHit ? value : undefined;
}

export function parseReply(elements: unknown): Reply {
  const [status, value, token, ms] = elements as [Buffer, Buffer | null, Buffer | null, number];
  return { status: status.toString(), value, token: token?.toString() ?? null, ms };
}

export function replyOfRow(value: Buffer | null): Reply {
  return { status: value === null ? "null" : "hit", value, token: null, ms: 0 };
}

export function isFresh({ status }: Reply): boolean {
  return status === "hit" || status === "null";
}

export function isGrant({ status }: Reply): boolean {
  return status === "lease" || status === "refresh";
}

/** `wait`, `shed`, `denied`, a `miss` from CACHE.GET, and any status that a later release adds. */
export function isRefusal(reply: Reply): boolean {
  return !isFresh(reply) && !isGrant(reply) && reply.status !== "stale";
}

/** `shed` too: with BLOCK, a load that CONCURRENT holds back queues for a permit. */
export function isWorthAWait({ status }: Reply): boolean {
  return status === "wait" || status === "shed";
}
