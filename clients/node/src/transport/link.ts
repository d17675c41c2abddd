// One node-redis client, for a server or for a cluster. Its first failure ends it, since node-redis
// would otherwise send commands again at any later time. So does a server that is silent too long.

import { ErrorReply, RedisClient, RedisCluster, RESP_TYPES } from "redis";
import { asError, RedisDown } from "../errors.js";
import { Deferred, LONGEST_TIMER_MS } from "../waiting.js";
import { Silence, type Words } from "./commands.js";
import type { Address, Login } from "./target.js";

// Silence is counted in ticks, so that an event loop that was held up doesn't blame the server.
const TICKS = 8;
const AS_TEXT = { typeMapping: {} };
// Its time-out doesn't cover the wait for a reply. Bytes are the default because options that are
// given with a command nearly double its cost.
const commandOptions = { timeout: undefined, typeMapping: { [RESP_TYPES.BLOB_STRING]: Buffer } };

// node-redis builds a class whenever a client's options differ from the last as JSON, which takes 50 ms.
const toJSON = () => "cacheguard cluster";
const factories: Partial<Record<2 | 3, ReturnType<typeof RedisClient.factory>>> = {};
let clusterFactory: ReturnType<typeof RedisCluster.factory> | undefined;

function clientFor({ address, login, timeoutMs, onChange, routes }: LinkOptions) {
  const connectTimeout = Math.min(2 * timeoutMs, LONGEST_TIMER_MS);
  const place = address.port ? address : { path: address.host };
  const socket = {
    ...login.socket,
    ...place,
    connectTimeout,
    socketTimeout: undefined,
    reconnectStrategy: false,
  };
  const options = { ...login, socket, maintNotifications: "disabled" };
  if (!routes) {
    const RESP = onChange ? 3 : 2;
    const create = (factories[RESP] ??= RedisClient.factory({ RESP }) as never);
    return create({ ...options, RESP, emitInvalidate: RESP === 3, commandOptions } as never);
  }
  return (clusterFactory ??= RedisCluster.factory({ RESP: 2 }) as never)({
    rootNodes: [{ socket: { ...address, socketTimeout: connectTimeout } }],
    defaults: options,
    minimizeConnections: true,
    // A node that doesn't know its own address gives none.
    nodeAddressMap: (name: string) =>
      /^(null)?:\d+$/.test(name) ? { ...address, port: Number(name.split(":")[1]) } : undefined,
    RESP: 2,
    commandOptions,
    toJSON,
  } as never);
}

export interface LinkOptions {
  address: Address;
  login: Login;
  timeoutMs: number;
  /** Makes it a cluster client, which sends a command to the node of its key. */
  routes?: boolean;
  onEnd?: (reason: Error) => void;
  /** Turns CLIENT TRACKING on. Null is every key. */
  onChange?: (key: string | null) => void;
}

export class Link {
  /** Why it has ended, if it has. */
  failure: Error | undefined;
  /** A command with BLOCK may go unanswered until then. */
  blocksUntil = 0;
  readonly #options: LinkOptions;
  readonly #client;
  readonly #ticker: NodeJS.Timeout;
  /** node-redis would send commands along with the login, and they would run even if that failed. */
  #loggingIn: Deferred<undefined> | undefined;
  #pending = 0;
  #silentTicks = 0;
  #isRetired = false;

  constructor(options: LinkOptions) {
    const { timeoutMs, onChange } = (this.#options = options);
    this.#client = clientFor(options);
    const fail = (error: unknown) => {
      this.#fail(error);
    };
    this.#client.on("error", fail).on("node-error", fail);
    this.#client.on("invalidate", (key: Buffer | null) => onChange?.(key?.toString() ?? null));
    this.#loggingIn = new Deferred();
    this.#client.connect().then(this.#stopHolding, fail);
    const tickMs = Math.min(timeoutMs / TICKS, LONGEST_TIMER_MS);
    this.#ticker = setInterval(this.#tick, tickMs).unref();
  }

  /** Each slot's primary, as a cluster client finds it. */
  static async slots(options: LinkOptions): Promise<(Address | undefined)[]> {
    const link = new Link({ ...options, routes: true });
    await link.#loggingIn?.promise;
    if (link.failure) throw link.failure;
    const { slots } = link.#client as ReturnType<NonNullable<typeof clusterFactory>>;
    link.retire();
    return slots.map(({ master: { host, port } }) => ({
      host: host || options.address.host,
      port,
    }));
  }

  /** Bulk replies come as Buffers, or with `asText` as strings. */
  send(command: Words, asText = false): Promise<unknown> {
    this.#pending++;
    const how = asText ? AS_TEXT : undefined;
    const reply = this.#loggingIn
      ? this.#loggingIn.promise.then(() => this.#dispatch(command, how))
      : this.#dispatch(command, how);
    return reply.then(this.#answered, this.#refused);
  }

  /** Ends it once its commands are answered. */
  retire(): void {
    this.#isRetired = true;
    if (this.#pending === 0) this.end(new RedisDown("The connection was replaced"));
  }

  end(reason: Error): void {
    if (this.failure) return;
    this.failure = reason;
    clearInterval(this.#ticker);
    if (this.#client.isOpen) this.#client.destroy();
    this.#stopHolding();
    this.#options.onEnd?.(reason);
  }

  #dispatch(command: Words, how?: object): Promise<unknown> {
    const client = this.#client;
    if (!(client instanceof RedisCluster)) return client.sendCommand(command, how);
    return client.sendCommand(Buffer.from(command[1] ?? ""), false, command, how);
  }

  readonly #stopHolding = (): void => {
    void this.#loggingIn?.promise.then(() => (this.#loggingIn = undefined));
    this.#loggingIn?.settle(undefined);
  };

  readonly #answered = (reply: unknown): unknown => {
    this.#pending--;
    this.#silentTicks = 0;
    if (this.#isRetired) this.retire();
    return reply;
  };

  readonly #refused = (error: unknown): never => {
    // It knows no node that has yet to get its first slot.
    const unknown = /^Cannot find node (.*)/.exec(asError(error).message);
    if (error instanceof ErrorReply || unknown) {
      this.#answered(error);
      throw unknown ? new ErrorReply(`ASK - ${unknown[1]}`) : error;
    }
    this.#fail(error);
    throw this.failure ?? asError(error);
  };

  #fail(cause: unknown): void {
    // An error reply here is the login's, which no waiting will mend.
    const isRefusal = cause instanceof ErrorReply && !cause.message.includes("max number of");
    const { message, code = "" } = asError(cause) as NodeJS.ErrnoException;
    this.end(isRefusal ? cause : new RedisDown(`Redis is down: ${message || code}`, { cause }));
  }

  readonly #tick = (): void => {
    const { timeoutMs, onChange } = this.#options;
    const isOwed = this.#pending > 0 && performance.now() >= this.blocksUntil;
    this.#silentTicks = isOwed ? this.#silentTicks + 1 : 0;
    if (this.#silentTicks > TICKS) {
      this.end(new Silence(`Redis did not answer within ${timeoutMs} ms`));
    } else if (onChange && this.#pending === 0) {
      // Local hits send nothing, so only pings can show that the connection has gone silent.
      this.send(["PING"]).catch(() => undefined);
    }
  };
}
