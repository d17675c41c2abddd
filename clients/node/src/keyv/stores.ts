// Finds the @keyv/redis adapter within a store, and puts a guard under it.

import { isDeepStrictEqual } from "node:util";
import type { ConnectionOptions } from "../connections.js";
import { CLEARING, currentIntent, intend, isHandedAtOnce } from "./intents.js";
import { isOneServer, type NodeRedis, wayTo, wayToServer } from "./node-redis.js";
import { overlay, overlayForGet } from "./overlay.js";
import { Site, type SiteOptions } from "./site.js";

/** An adapter that is guarded. */
export interface Guarded {
  site: Site;
  /** Its keys can't depend on the caller, and its `get` reaches the guard before any await. */
  isPlain: boolean;
  /** The application's client, if it has one. */
  client?: NodeRedis;
  /** Says now if the server can't protect it. */
  start(): Promise<void>;
  /** Resolves once it is known whether the server can. */
  connect(): Promise<unknown>;
}

interface RedisAdapter {
  client: NodeRedis;
  getClient(): Promise<NodeRedis>;
  clear(): Promise<unknown>;
  disconnect(...words: unknown[]): Promise<unknown>;
}

interface GuardOptions {
  site: SiteOptions;
  limits: ConnectionOptions;
  warn: (text: string) => void;
}

// Keyv and its bridge have a store, and a Cacheable two.
const PARTS = ["store", "primary", "secondary"];
const DEEPEST = 4;

export const guarded = new WeakMap<object, Guarded>();
const optionsOf = new WeakMap<object, object>();

export function guardStore(store: unknown, options: GuardOptions, depth = 0): Guarded[] {
  if (typeof store !== "object" || store === null || depth > DEEPEST) return [];
  const known = guarded.get(store);
  // Such code may choose a server or a login for each tenant.
  const hasOwnWay = !known && overrides(store, ["getClient", "client"]);
  if (isRedisAdapter(store)) return hasOwnWay ? [] : [guardOnce(store, options)];
  if (known) return [known];
  return PARTS.flatMap((part) => guardStore(Reflect.get(store, part), options, depth + 1));
}

/** Whether a subclass, or the application, has replaced one of these. */
export function overrides(object: object, members: string[]): boolean {
  const chain: object[] = [];
  for (let link: object | null = object; link; link = Reflect.getPrototypeOf(link))
    chain.push(link);
  return members.some((name) => chain.filter((link) => Object.hasOwn(link, name)).length > 1);
}

function isRedisAdapter(store: object): store is RedisAdapter {
  const { getClient, client } = store as Partial<RedisAdapter>;
  return (
    typeof getClient === "function" &&
    typeof client?.sendCommand === "function" &&
    "createKeyPrefix" in store
  );
}

/** Several caches may share one. */
function guardOnce(adapter: RedisAdapter, options: GuardOptions): Guarded {
  const given: Record<string, unknown> = { ...options.site, ...options.limits, onError: null };
  const first = (optionsOf.get(adapter) ?? given) as typeof given;
  const other = Object.keys({ ...first, ...given }).find(
    (it) => !isDeepStrictEqual(first[it], given[it]),
  );
  if (other) throw new TypeError(`${other} differs from that of another cache with the same store`);
  optionsOf.set(adapter, first);
  const one = guarded.get(adapter) ?? guardAdapter(adapter, options);
  guarded.set(adapter, one);
  return one;
}

function guardAdapter(adapter: RedisAdapter, { limits, ...options }: GuardOptions): Guarded {
  const site = new Site(options.site, options.warn);
  const isPlain = !overrides(adapter, ["get", "createKeyPrefix", "namespace"]);
  const [getClient, clear, disconnect] = [
    adapter.getClient.bind(adapter),
    adapter.clear.bind(adapter),
    adapter.disconnect.bind(adapter),
  ];
  let known = adapter.client;

  adapter.getClient = () => {
    const intent = currentIntent();
    if (site.guard && known === adapter.client && known.isReady) {
      if (isHandedAtOnce(intent)) return Promise.resolve(overlayForGet(known, site.guard, intent));
      return Promise.resolve(overlay(known, site.guard, intent));
    }
    const connected = getClient();
    const cover = (client: NodeRedis) =>
      site.guard && client === known ? overlay(client, site.guard, intent) : client;
    // The new one may be of another server.
    if (known !== adapter.client) {
      known = adapter.client;
      void site.close();
    }
    const checked = site.check(() => connected.then((client) => wayTo(client, limits)));
    return (checked ? Promise.all([connected, checked]).then(([it]) => it) : connected).then(cover);
  };
  adapter.clear = async () => {
    if (!site.guard) await adapter.getClient().catch(() => undefined);
    const clearOnce = () => intend(CLEARING, clear);
    await (site.guard?.clear(clearOnce) ?? clear());
  };
  adapter.disconnect = async (...words) => {
    await site.close();
    return disconnect(...words);
  };

  return {
    site,
    isPlain,
    client: known,
    start: () =>
      isOneServer(known) ? site.greet(() => wayToServer(known, limits)) : Promise.resolve(),
    connect: () => adapter.getClient(),
  };
}
