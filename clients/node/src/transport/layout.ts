// What a Sentinel or a cluster's node says about the primaries.

import { RedisDown } from "../errors.js";
import type { Link } from "./link.js";
import { type Address, nameOf } from "./target.js";

export interface Layout {
  primaries: Address[];
  /** Empty outside a cluster. */
  ranges: { first: number; last: number; owner: Address }[];
  /** Others that can be asked. */
  members: Address[];
}

type Server = [host: string | null, port: number, id: string];

export function distinct(addresses: Address[]): Address[] {
  return [...new Map(addresses.map((address) => [nameOf(address), address])).values()];
}

export async function askSentinel(link: Link, name: string): Promise<Layout> {
  const found = await link.send(["SENTINEL", "GET-MASTER-ADDR-BY-NAME", name], true);
  if (found === null) throw new Error(`Sentinel knows no primary named "${name}"`);
  const [host, port] = found as [string, string];
  const others = (await link.send(["SENTINEL", "SENTINELS", name], true)) as string[][];
  const members = others.map((fields) => {
    const field = (wanted: string) => fields[fields.indexOf(wanted) + 1] ?? "";
    return { host: field("ip"), port: Number(field("port")) };
  });
  return { primaries: [{ host, port: Number(port) }], ranges: [], members };
}

/** SLOTS gives the addresses that are meant for clients, but omits new replicas and empty nodes. */
export async function askCluster(link: Link, ownHost: string): Promise<Layout> {
  const [slots, nodes] = (await Promise.all([
    link.send(["CLUSTER", "SLOTS"], true),
    link.send(["CLUSTER", "NODES"], true),
  ])) as [[number, number, Server, ...Server[]][], string];
  if (slots.length === 0) throw new RedisDown("The cluster has no slots");
  const byId = new Map<string, Address>();
  const note = ([host, port, id]: Server): Address => {
    const address = { host: host === null || host === "" ? ownHost : host, port };
    byId.set(id, address);
    return address;
  };
  const ranges = slots.map(([first, last, primary, ...replicas]) => {
    replicas.forEach(note);
    return { first, last, owner: note(primary) };
  });
  const primaries = ranges.map(({ owner }) => owner);
  const healthy = /^(\w+) (\S*):(\d+)@\S+ (?:myself,)?(master|slave)(?:,nofailover)? /gm;
  for (const [, id = "", host = "", port, role] of nodes.matchAll(healthy)) {
    if (byId.has(id)) continue;
    const address = note([host, Number(port), id]);
    if (role === "master") primaries.push(address);
  }
  ranges.sort((one, other) => one.first - other.first);
  return { primaries: distinct(primaries), ranges, members: [...byId.values()] };
}
