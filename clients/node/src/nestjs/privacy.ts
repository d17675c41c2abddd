// Tells from a response's headers whether it belongs to one caller.

import type { EventEmitter } from "node:events";
import type { ExecutionContext } from "@nestjs/common";
import { until } from "../waiting.js";

// These change how a body is sent, but not the body.
const HARMLESS_VARY = /^(origin|accept-encoding|access-control-request-\w+|)$/i;
const LONGEST_WAIT_MS = 1_000;
// The symbol under which @fastify/cookie keeps a reply's cookies until it is sent.
const UNSENT_COOKIES = "fastify.reply.setCookies";

/** Express's response, or Fastify's reply. */
type Response = EventEmitter & {
  getHeader(name: string): string | number | string[] | undefined;
  headersSent?: boolean;
  writableEnded?: boolean;
  raw?: Response;
};

export class Privacy {
  readonly #response: Response;

  /** `isKeyedByCaller` says that nobody else's request has the response's key. */
  constructor(
    context: ExecutionContext,
    private readonly isKeyedByCaller: boolean,
    private readonly onPrivate: () => void,
  ) {
    this.#response = context.switchToHttp().getResponse<Response>();
  }

  isPrivate(): boolean {
    const isPrivate =
      !this.isKeyedByCaller &&
      (/\b(private|no-store)\b/i.test(this.#header("cache-control")) ||
        this.#header("vary")
          .split(",")
          .some((name) => !HARMLESS_VARY.test(name.trim())));
    if (isPrivate) this.onPrivate();
    return isPrivate;
  }

  /** Only those that a handler sets say something of its body. A middleware may set one always. */
  cookies(): string {
    const symbols = Object.getOwnPropertySymbols(this.#response);
    const place = symbols.find(({ description }) => description === UNSENT_COOKIES);
    const unsent: unknown = place && Reflect.get(this.#response, place);
    return this.#header("set-cookie") + (unsent instanceof Map ? JSON.stringify([...unsent]) : "");
  }

  /** An outer interceptor or a middleware may set headers until the response is sent. */
  async headersAreFinal(): Promise<boolean> {
    const raw = this.#response.raw ?? this.#response;
    // If the client has hung up, the response ends without sending them.
    const areFinal = () => Boolean(raw.headersSent) || Boolean(raw.writableEnded);
    if (areFinal()) return true;
    const sent = new Promise((resolve) => raw.once("prefinish", resolve));
    await until(sent, performance.now() + LONGEST_WAIT_MS);
    return areFinal();
  }

  #header(name: string): string {
    return [this.#response.getHeader(name) ?? []].flat().join();
  }
}
