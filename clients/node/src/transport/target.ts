// Where Redis is and how to log in, from URLs and the application's own settings.

import { RedisClient, type RedisClientOptions } from "redis";

/** A host and a port, or the path of a Unix socket and 0. */
export interface Address {
  host: string;
  port: number;
}

/** Only these are taken over. Others, such as a type mapping, would alter our replies. */
export type Login = Pick<
  RedisClientOptions,
  "username" | "password" | "credentialsProvider" | "database" | "name" | "socket"
>;

export type Settings = Login & { url?: string };

export interface Target {
  /** The server, some of a cluster's nodes, or the Sentinels. */
  seeds: [Address, ...Address[]];
  login: Login;
  cluster: boolean;
  /** The name under which the Sentinels know the primary. */
  sentinel: string | undefined;
  sentinelLogin: Login;
}

export function nameOf({ host, port }: Address): string {
  return `${host}:${port}`;
}

export function targetOf(
  text: string,
  cluster: boolean,
  sentinel: string | undefined,
  settings: Settings | undefined,
): Target {
  if (cluster && sentinel) {
    throw new TypeError("a cluster has no Sentinels: give cluster or sentinel, not both");
  }
  if (settings && "keyPrefix" in settings && settings.keyPrefix) {
    throw new TypeError("keyPrefix is not applied to cacheguard's commands: put it in your keys");
  }
  const urls = text.split(/,?\s+/).filter(Boolean);
  if (urls.length === 0 ? !settings : urls.length > 1 && !cluster && !sentinel) {
    throw new TypeError("give one url, or with cluster or sentinel several, apart by spaces");
  }
  const [first = settings ?? {}, ...others] = urls.map((url): Login => {
    const parsed = RedisClient.parseURL(url);
    return { ...settings, ...parsed, socket: { ...settings?.socket, ...parsed.socket } } as Login;
  });
  const { username, password, credentialsProvider, database, name, socket } = first;
  const address = (login: Login) => addressIn(login.socket, sentinel ? 26379 : 6379);
  // The URL's user and database are the primary's. Sentinels have a login of their own.
  const query = new URLSearchParams(urls[0]?.split("?")[1]);
  return {
    seeds: [address(first), ...others.map(address)],
    login: { username, password, credentialsProvider, database, name, socket },
    cluster,
    sentinel,
    sentinelLogin: {
      username: query.get("sentinel_username") ?? undefined,
      password: query.get("sentinel_password") ?? undefined,
      socket,
    },
  };
}

function addressIn(socket: Login["socket"], defaultPort: number): Address {
  const { host, port, path } = (socket ?? {}) as Partial<Address> & { path?: string };
  return path ? { host: path, port: 0 } : { host: host ?? "localhost", port: port ?? defaultPort };
}
