// In place of CacheInterceptor: runs a route's handler once for each missing response.

import { Stream } from "node:stream";
import { Inject, Injectable, StreamableFile } from "@nestjs/common";
import type { CallHandler, ExecutionContext, NestInterceptor } from "@nestjs/common";
import { SSE_METADATA } from "@nestjs/common/constants.js";
import { HttpAdapterHost, Reflector } from "@nestjs/core";
import { lastValueFrom, type Observable, of } from "rxjs";
import { currentLoad } from "../core/query.js";
import { Unavailable } from "../errors.js";
import { CacheManager } from "./manager.js";
import { refusalException } from "./refusals.js";

// Where @CacheKey and @CacheTTL of @nestjs/cache-manager leave their arguments.
const KEY_METADATA = "cache_module:cache_key";
const TTL_METADATA = "cache_module:cache_ttl";

type Setting<T> = T | undefined | ((context: ExecutionContext) => T | Promise<T>);

@Injectable()
export class CacheguardInterceptor implements NestInterceptor {
  @Inject(HttpAdapterHost)
  protected readonly httpAdapterHost!: HttpAdapterHost;

  constructor(
    @Inject(CacheManager) protected readonly cacheManager: CacheManager,
    @Inject(Reflector) protected readonly reflector: Reflector,
  ) {}

  async intercept(context: ExecutionContext, next: CallHandler): Promise<Observable<unknown>> {
    const [handler, controller] = [context.getHandler(), context.getClass()];
    // Only an HTTP route is sure to give one value.
    const isOneValue = context.getType() === "http" && !this.reflector.get(SSE_METADATA, handler);
    const key = isOneValue ? await this.trackBy(context) : undefined;
    if (!key) return next.handle();
    const ttl = this.reflector.getAllAndOverride<Setting<number>>(TTL_METADATA, [
      handler,
      controller,
    ]);
    const response: unknown = context.switchToHttp().getResponse();
    const say = (outcome: string): unknown =>
      this.httpAdapterHost.httpAdapter.setHeader(response, "X-Cache", outcome);

    const handle = async () => {
      // Now, since a handler that takes the response may send it.
      say("MISS");
      const chosen = typeof ttl === "function" ? await ttl(context) : ttl;
      if (chosen !== undefined) currentLoad().setTtl(chosen > 0 ? Math.ceil(chosen) : Infinity);
      const body: unknown = await lastValueFrom(next.handle(), { defaultValue: undefined });
      if (body === null || isStream(body)) currentLoad().doNotCache();
      return body;
    };
    try {
      say("HIT");
      return of((await this.cacheManager.through(key, handle, {}, true)).value);
    } catch (error) {
      if (!(error instanceof Unavailable)) throw error;
      say("MISS");
      throw refusalException(error, context, this.httpAdapterHost);
    }
  }

  /** The key: @CacheKey's, or a GET's URL. Override it if a response depends on who asks. */
  protected trackBy(context: ExecutionContext): Promise<string | undefined> | string | undefined {
    const key = this.reflector.get<Setting<string>>(KEY_METADATA, context.getHandler());
    if (key) return typeof key === "function" ? key(context) : key;
    const { httpAdapter } = this.httpAdapterHost;
    const request: unknown = context.switchToHttp().getRequest();
    if (httpAdapter.getRequestMethod(request) !== "GET") return undefined;
    return httpAdapter.getRequestUrl(request) as string;
  }
}

function isStream(body: unknown): boolean {
  return [StreamableFile, Stream, ReadableStream, Response].some((kind) => body instanceof kind);
}
