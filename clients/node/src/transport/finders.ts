// Finds the primaries through node-redis's Sentinel and cluster clients. `find` is called once a
// second, and gives undefined if nothing has changed.

import { ErrorReply, RedisSentinel } from "redis";
import { asError, RedisDown } from "../errors.js";
import { isOutage } from "./commands.js";
import { asOneClass, Link, optionsOf } from "./link.js";
import { type Address, nameOf, type Target } from "./target.js";

// So that one silent server doesn't hide a failover for a whole time-out.
const FIRST_TRY_MS = 1_000;
const MEMBER = /^\w+ (\S*):([1-9]\d*)@\d+,?([^,\s]*)\S* (\S+)(?: \S+){5}((?: [\d-]+)*)/gm;

export interface Layout {
  primaries: Address[];
  /** Only in a cluster. */
  bySlot?: (Address | undefined)[];
  /** The primaries without a slot, to which keys may be moving. */
  spares?: Address[];
}

function distinct(addresses: Address[]): Address[] {
  return [...new Map(addresses.map((address) => [nameOf(address), address])).values()];
}

/** Commands don't go through its client, which would send them up to 16 s after their time-out. */
export class SentinelFinder {
  static #create: ReturnType<typeof RedisSentinel.factory> | undefined;
  readonly #seeds: Address[];
  #stop: (() => void) | undefined;
  #named: Address | undefined;
  #found = "";

  constructor(
    private readonly target: Target,
    private readonly timeoutMs: number,
    private readonly isReplica: (address: Address) => Promise<boolean>,
    private readonly onNews: () => void,
  ) {
    this.#seeds = [...target.seeds];
  }

  async find(inDoubt: boolean): Promise<Layout | undefined> {
    await this.#watchAny();
    const named = this.#named as Address;
    const isNew = nameOf(named) !== this.#found;
    this.#found = nameOf(named);
    if (!((isNew || inDoubt) && (await this.isReplica(named)))) {
      return isNew ? { primaries: [named] } : undefined;
    }
    this.#found = "";
    if (this.#seeds.length > 1) this.close();
    this.#seeds.push(...this.#seeds.splice(0, 1));
    return { primaries: [] };
  }

  close(): void {
    this.#stop?.();
    this.#stop = undefined;
  }

  /** node-redis gives up at the first Sentinel that has lost the primary. */
  async #watchAny(): Promise<void> {
    for (let left = this.#seeds.length; !this.#stop;) {
      await this.#watch().catch((error: unknown) => {
        this.#seeds.push(...this.#seeds.splice(0, 1));
        if (--left === 0) throw error;
      });
    }
  }

  async #watch(): Promise<void> {
    const socketTimeout = this.timeoutMs / 2;
    const login = optionsOf(this.target.sentinelLogin, { socketTimeout });
    const watcher = (SentinelFinder.#create ??= RedisSentinel.factory())({
      name: this.target.sentinel ?? "",
      sentinelRootNodes: this.#seeds.slice(0, 1),
      sentinelClientOptions: {
        ...login,
        ...asOneClass("sentinel"),
        pingInterval: socketTimeout / 2,
      },
      masterPoolSize: 0,
      maxCommandRediscovers: 0,
    });
    const stop = () => void watcher.removeAllListeners("topology-change").destroy();
    let refusal: Error | undefined;
    // After a failure it wouldn't look again by itself.
    const fail = (error: unknown) => {
      if (error instanceof ErrorReply) refusal = error;
      if (this.#stop === stop) this.close();
    };
    watcher.on("error", fail).on("client-error", fail);
    watcher.on("topology-change", ({ type, node }: { type: string; node: Address }) => {
      if (type !== "MASTER_CHANGE") return;
      this.#named = { host: node.host, port: node.port };
      this.onNews();
    });
    await watcher.connect().catch((cause: unknown) => {
      const { message } = asError(cause);
      // It says so throughout a failover.
      if (message === "no valid master node")
        throw new ErrorReply("READONLY Sentinel is replacing the primary");
      throw refusal ?? new RedisDown(`Redis is down: ${message}`, { cause });
    });
    this.#stop = stop;
  }
}

/** node-redis reads the slots only after an error, and from any node, even one that is cut off. */
export class ClusterFinder {
  #informants: Address[];
  #informant: Link | undefined;
  #seen = "";

  constructor(
    private readonly target: Target,
    private readonly timeoutMs: number,
  ) {
    this.#informants = [...target.seeds];
  }

  async find(): Promise<Layout | undefined> {
    let failure: Error = new RedisDown("No node of the cluster answers");
    for (const timeoutMs of new Set([Math.min(FIRST_TRY_MS, this.timeoutMs), this.timeoutMs])) {
      for (const address of [...this.#informants]) {
        try {
          return await this.#ask(address, timeoutMs);
        } catch (error) {
          // A mistake in the set-up says more than a member that is down.
          if (isOutage(failure)) failure = asError(error);
          this.close();
          this.#informants.push(...this.#informants.splice(0, 1));
        }
      }
    }
    throw failure;
  }

  close(): void {
    this.#informant?.retire();
    this.#informant = undefined;
  }

  async #ask(address: Address, timeoutMs: number): Promise<Layout | undefined> {
    const options = { address, login: this.target.login, timeoutMs };
    const text = await (this.#informant ??= new Link(options)).send(["CLUSTER", "NODES"]);
    const lines = String(text).replace(/myself,|,nofailover/g, "");
    const members = [...lines.matchAll(MEMBER)].map(([, host, port, name = "", flags, slots]) => {
      return {
        host: host === "" ? address.host : String(host),
        port: Number(port),
        name,
        flags,
        slots,
      };
    });
    const owners = members.filter(({ slots }) => slots);
    const reached = owners.filter(({ flags }) => flags === "master");
    if (owners.length === 0 || (this.#seen && 2 * reached.length <= owners.length)) {
      throw new RedisDown("No node reaches most of the cluster's primaries");
    }
    const seen = String(members.map((member) => JSON.stringify(member)).sort());
    if (seen === this.#seen) return undefined;
    const bySlot = await Link.slots({ ...options, timeoutMs: this.timeoutMs });
    const primaries = distinct([...new Set(bySlot)].filter((owner) => owner !== undefined));
    const usesNames = members.some(({ name }) => primaries.some(({ host }) => host === name));
    const addressOf = ({ host, name, port }: (typeof members)[number]) => ({
      host: usesNames && name ? name : host,
      port,
    });
    this.#informants = distinct([address, ...members.map(addressOf), ...this.target.seeds]);
    this.#seen = seen;
    const spares = members.filter(({ flags, slots }) => flags === "master" && !slots);
    return { primaries, bySlot, spares: spares.map(addressOf) };
  }
}
