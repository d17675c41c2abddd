// What a read is answered with.

export interface Reply {
  status: string;
  value: Buffer | null;
  token: string | null;
  ms: number;
  /** Only with DETAILS: whether others would wait for this lease, and what the value is. */
  isAwaited?: boolean;
  isSuspect?: boolean;
  tags?: string[];
}

/** A load that nothing guards, so that its row can't be known to be current. */
export const NO_LEASE: Reply = { status: "lease", value: null, token: null, ms: 0 };

type Elements = [Buffer, Buffer | null, Buffer | null, number, number?, number?, Buffer[]?];

export function parseReply(elements: unknown): Reply {
  const [status, value, token, ms, awaited, suspect, tags] = elements as Elements;
  const details = { isAwaited: awaited !== 0, isSuspect: suspect === 1, tags: tags?.map(String) };
  return { status: status.toString(), value, token: token?.toString() ?? null, ms, ...details };
}

export function replyOfRow(value: Buffer | null, tags?: string[]): Reply {
  return { status: value === null ? "null" : "hit", value, token: null, ms: 0, tags };
}

export function isFresh({ status }: Reply): boolean {
  return status === "hit" || status === "null";
}

export function isGrant({ status }: Reply): boolean {
  return status === "lease" || status === "refresh";
}

/** `wait`, `shed`, `denied`, and any status that a later release adds. */
export function isRefusal(reply: Reply): boolean {
  return !isFresh(reply) && !isGrant(reply) && reply.status !== "stale";
}

/** `shed` too: with BLOCK, a load that CONCURRENT holds back queues for a permit. */
export function isWorthAWait({ status }: Reply): boolean {
  return status === "wait" || status === "shed";
}
