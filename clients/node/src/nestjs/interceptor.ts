// In place of CacheInterceptor: runs a route's handler once for each missing response.

import { Stream } from "node:stream";
import { Dependencies, Inject, Injectable, StreamableFile } from "@nestjs/common";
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

type Maybe<T> = T | null | undefined;
type Setting<T> = Maybe<T> | ((context: ExecutionContext) => Maybe<T> | Promise<Maybe<T>>);

@Injectable()
// Unlike an @Inject on the second argument, it gives way to a subclass's own constructor.
@Dependencies(CacheManager, Reflector)
export class CacheguardInterceptor implements NestInterceptor {
  @Inject(HttpAdapterHost)
  protected readonly httpAdapterHost!: HttpAdapterHost;
  protected allowedMethods = ["GET"];

  constructor(
    @Inject(CacheManager) protected readonly cacheManager: CacheManager,
    protected readonly reflector: Reflector,
  ) {}

  async intercept(context: ExecutionContext, next: CallHandler): Promise<Observable<unknown>> {
    const [handler, controller] = [context.getHandler(), context.getClass()];
    // Only an HTTP route is sure to give one value.
    const isOneValue = context.getType() === "http" && !this.reflector.get(SSE_METADATA, handler);
    const key = isOneValue ? await this.trackBy(context) : undefined;
    if (!key) return next.handle();
    const ttl =
      this.reflector.get<Setting<number>>(TTL_METADATA, handler) ??
      this.reflector.get<Setting<number>>(TTL_METADATA, controller);
    const own = { hasRun: false };

    const handle = async () => {
      own.hasRun = true;
      // Now, since a handler that takes the response may send it.
      this.setHeadersWhenHttp(context, undefined);
      const chosen = typeof ttl === "function" ? await ttl(context) : ttl;
      if (chosen !== undefined && chosen !== null) {
        currentLoad().setTtl(chosen > 0 ? Math.ceil(chosen) : Infinity);
      }
      const body: unknown = await lastValueFrom(next.handle(), { defaultValue: undefined });
      if (body === null || isStream(body)) currentLoad().doNotCache();
      return body;
    };
    try {
      const { value } = await this.cacheManager.through(key, handle, {}, true);
      if (!own.hasRun) this.setHeadersWhenHttp(context, value);
      return of(value);
    } catch (error) {
      if (!(error instanceof Unavailable)) throw error;
      if (!own.hasRun) this.setHeadersWhenHttp(context, undefined);
      throw refusalException(error, context, this.httpAdapterHost);
    }
  }

  /** The key: @CacheKey's, or a GET's URL. Override it if a response depends on who asks. */
  protected trackBy(context: ExecutionContext): Promise<Maybe<string>> | Maybe<string> {
    const key = this.reflector.get<Setting<string>>(KEY_METADATA, context.getHandler());
    if (key) return typeof key === "function" ? key(context) : key;
    if (!this.isRequestCacheable(context)) return undefined;
    const request: unknown = context.switchToHttp().getRequest();
    return this.httpAdapterHost.httpAdapter.getRequestUrl(request) as string;
  }

  protected isRequestCacheable(context: ExecutionContext): boolean {
    const { method } = context.switchToHttp().getRequest<{ method: string }>();
    return this.allowedMethods.includes(method);
  }

  /** The value is undefined for a miss. */
  protected setHeadersWhenHttp(context: ExecutionContext, value: unknown): void {
    // Nest injects nothing into one that is made with `new`, as for useGlobalInterceptors.
    const adapters = this.httpAdapterHost as HttpAdapterHost | undefined;
    const response: unknown = context.switchToHttp().getResponse();
    adapters?.httpAdapter.setHeader(response, "X-Cache", value === undefined ? "MISS" : "HIT");
  }
}

/** It can be read only once, and would be stored as an empty object. */
function isStream(body: unknown): boolean {
  if (typeof body !== "object" || body === null) return false;
  // By its tag, since a Response may come from another copy of undici.
  if (Object.prototype.toString.call(body) === "[object Response]") return true;
  return Symbol.asyncIterator in body || body instanceof StreamableFile || body instanceof Stream;
}
