// Which server has a key: the only one, the primary that Sentinel names, or a cluster's node.

import slotOf from "cluster-key-slot";
import { asError, RedisDown } from "../errors.js";
import { isOutage } from "./commands.js";
import { askCluster, askSentinel, distinct, type Layout } from "./layout.js";
import { Link } from "./link.js";
import { Node, type NodeSettings } from "./node.js";
import { type Address, nameOf, type Target } from "./target.js";

const SLOTS = 16_384;
const REFRESH_MS = 1_000;
const IN_DOUBT_MS = 100;
// So that one silent informant doesn't hide a failover for a whole time-out.
const FIRST_TRY_MS = 1_000;
const CLOSED = "The connections were closed";

export class Topology {
  readonly isFixed: boolean;
  primaries: Node[] = [];
  /** Why the layout is unknown, if it is. */
  failure: Error | undefined;
  readonly #nodes = new Map<string, Node>();
  #bySlot: (Node | undefined)[] | undefined;
  #ownersAsText = "";
  #informants: Address[];
  #informant: Link | undefined;
  #refresh: Promise<void> | undefined;
  #refreshedAt = -Infinity;
  #ticker: NodeJS.Timeout | undefined;
  #isDoubted = false;
  #isClosed = false;

  constructor(
    readonly target: Target,
    private readonly settings: NodeSettings,
  ) {
    this.isFixed = !target.cluster && !target.sentinel;
    this.#informants = [...target.seeds];
    if (this.isFixed) this.primaries = [this.at(target.seeds[0])];
  }

  nodeOf(key: string | Buffer): Node | undefined {
    return this.#bySlot ? this.#bySlot[slotOf(key)] : this.primaries[0];
  }

  at(address: Address): Node {
    const node = this.#nodes.get(nameOf(address)) ?? new Node(address, this.settings);
    this.#nodes.set(nameOf(address), node);
    if (this.#isClosed) node.close(CLOSED);
    return node;
  }

  /** One runs at a time, and not too often. In doubt, it asks somebody else than last time. */
  async refresh(inDoubt = false): Promise<void> {
    if (this.isFixed || this.#isClosed) return;
    this.#isDoubted ||= inDoubt;
    // A primary that was replaced may go on answering, so no error would prompt a refresh.
    this.#ticker ??= setInterval(() => void this.refresh(), REFRESH_MS).unref();
    if (performance.now() >= this.#refreshedAt + IN_DOUBT_MS) this.#refresh ??= this.#runRefresh();
    await this.#refresh;
  }

  close(): void {
    this.#isClosed = true;
    this.failure = new RedisDown(CLOSED);
    clearInterval(this.#ticker);
    this.#nextInformant();
    for (const node of this.#nodes.values()) node.close(CLOSED);
  }

  async #runRefresh(): Promise<void> {
    if (this.#isDoubted) this.#nextInformant();
    this.#isDoubted = false;
    try {
      const layout = await this.#askAnyone();
      if (!this.#isClosed) this.#adopt(layout);
    } catch (error) {
      this.failure = asError(error);
    }
    this.#refreshedAt = performance.now();
    this.#refresh = undefined;
  }

  #nextInformant(): void {
    this.#informant?.end(new RedisDown(CLOSED));
    this.#informant = undefined;
    this.#informants.push(...this.#informants.splice(0, 1));
  }

  async #askAnyone(): Promise<Layout> {
    const { sentinel, login: own, sentinelLogin } = this.target;
    const login = sentinel ? sentinelLogin : own;
    const longest = this.settings.timeoutMs;
    let failure: Error = new RedisDown(CLOSED);
    for (const timeoutMs of new Set([Math.min(FIRST_TRY_MS, longest), longest])) {
      for (const address of [...this.#informants]) {
        if (this.#isClosed) break;
        try {
          const link = (this.#informant ??= new Link({ address, login, timeoutMs }));
          return await (sentinel ? askSentinel(link, sentinel) : askCluster(link, address.host));
        } catch (error) {
          // A mistake in the set-up says more than a member that is down.
          if (isOutage(failure)) failure = asError(error);
          this.#nextInformant();
        }
      }
    }
    throw failure;
  }

  #adopt({ primaries, ranges, members }: Layout): void {
    this.failure = undefined;
    const current = this.#informants.slice(0, 1);
    this.#informants = distinct([...current, ...members, ...this.target.seeds]);
    const names = primaries.map(nameOf).sort();
    const ownersAsText = JSON.stringify([names, ranges]);
    if (ownersAsText === this.#ownersAsText) return;
    this.#ownersAsText = ownersAsText;
    if (this.target.cluster) this.#bySlot = new Array<Node | undefined>(SLOTS).fill(undefined);
    for (const { first, last, owner } of ranges)
      this.#bySlot?.fill(this.at(owner), first, last + 1);
    this.primaries = primaries.map((address) => this.at(address));
    for (const [name, node] of this.#nodes) {
      if (names.includes(name)) continue;
      this.#nodes.delete(name);
      node.close("The server is no longer a primary");
    }
    // A slot's new node tracks none of its keys.
    this.settings.onChange(null);
  }
}
