// One shape for node-redis's standalone and cluster clients, with a time limit on every reply.

import { createClient, createCluster, ErrorReply } from "redis";

export type Command = [name: string, key: string, ...rest: (string | number)[]];

export interface Target {
  url: string;
  cluster?: boolean;
  /** Hears of failures that no caller is waiting for. */
  onError: (error: unknown) => void;
}

export interface Link {
  connect(timeoutMs: number): Promise<unknown>;
  send(command: Command, timeoutMs: number): Promise<unknown>;
  destroy(): void;
}

export function createLink({ url, cluster, onError }: Target): Link {
  const { client, send } = cluster ? clusterClient(url) : standaloneClient(url);
  client.on("error", onError);
  return {
    connect: (timeoutMs) => within<unknown>(timeoutMs, client.connect()),
    // node-redis's own timeout drops an unsent command, but doesn't limit the wait for a reply.
    send: (command, timeoutMs) => within(timeoutMs, send(command.map(String), timeoutMs)),
    destroy() {
      if (client.isOpen) client.destroy();
    },
  };
}

function standaloneClient(url: string) {
  const client = createClient({ url });
  return {
    client,
    send: (words: string[], timeout: number) => client.sendCommand(words, { timeout }),
  };
}

function clusterClient(url: string) {
  const { username, password, protocol } = new URL(url);
  const client = createCluster({
    rootNodes: [{ url }],
    minimizeConnections: true,
    // The other nodes don't inherit these from the root node's URL.
    defaults: {
      username: decodeURIComponent(username) || undefined,
      password: decodeURIComponent(password) || undefined,
      socket: protocol === "rediss:" ? { tls: true } : {},
    },
  });
  return {
    client,
    send: (words: string[], timeout: number) =>
      client.sendCommand(words[1], false, words, { timeout }),
  };
}

export function hasCode(error: unknown, ...codes: string[]): boolean {
  return error instanceof ErrorReply && codes.some((code) => error.message.startsWith(`${code} `));
}

export async function within<T>(timeoutMs: number, work: Promise<T>): Promise<T> {
  let timer: NodeJS.Timeout | undefined;
  const timeout = new Promise<never>((_, reject) => {
    timer = setTimeout(() => {
      reject(new Error(`Redis did not answer within ${timeoutMs} ms`));
    }, timeoutMs);
  });
  try {
    return await Promise.race([work, timeout]);
  } finally {
    clearTimeout(timer);
  }
}
