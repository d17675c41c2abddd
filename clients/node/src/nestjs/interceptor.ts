// In place of CacheInterceptor: runs a route's handler once for each missing response.

import { Dependencies, Inject, Injectable, Logger } from "@nestjs/common";
import type { CallHandler, ExecutionContext, NestInterceptor } from "@nestjs/common";
import { SSE_METADATA } from "@nestjs/common/constants.js";
import { ApplicationConfig, HttpAdapterHost, Reflector } from "@nestjs/core";
import { lastValueFrom, type Observable, of } from "rxjs";
import { asError, Unavailable } from "../errors.js";
import { Deferred } from "../waiting.js";
import { isStream, outerInterceptors, storableCopy } from "./bodies.js";
import { CacheManager } from "./manager.js";
import { Privacy } from "./privacy.js";
import { refusalException } from "./refusals.js";

// Where @CacheKey and @CacheTTL of @nestjs/cache-manager leave their arguments.
const KEY_METADATA = "cache_module:cache_key";
const TTL_METADATA = "cache_module:cache_ttl";

type Maybe<T> = T | null | undefined;
type Setting<T> = Maybe<T> | ((context: ExecutionContext) => Maybe<T> | Promise<Maybe<T>>);

interface Kept {
  value: unknown;
  ttl: number | undefined;
}

const logger = new Logger("cacheguard");
const warnedOf = new WeakSet();

@Injectable()
// Unlike an @Inject on the second argument, it gives way to a subclass's own constructor.
@Dependencies(CacheManager, Reflector)
export class CacheguardInterceptor implements NestInterceptor {
  @Inject(HttpAdapterHost)
  protected readonly httpAdapterHost!: HttpAdapterHost;
  @Inject(ApplicationConfig)
  private readonly applicationConfig?: ApplicationConfig;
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
    const privacy = new Privacy(context);
    if (privacy.isPrivate()) {
      this.setHeadersWhenHttp(context, undefined);
      return next.handle();
    }
    const setting =
      this.reflector.get<Setting<number>>(TTL_METADATA, handler) ??
      this.reflector.get<Setting<number>>(TTL_METADATA, controller);
    const own = { hasRun: false, body: new Deferred<unknown>() };

    // The caller gets the body first, since only its response's last headers say who may see it.
    const handle = async (): Promise<Kept | undefined> => {
      own.hasRun = true;
      // Now, since a handler that takes the response may send it.
      this.setHeadersWhenHttp(context, undefined);
      const ttl = (typeof setting === "function" ? await setting(context) : setting) ?? undefined;
      const cookies = privacy.cookies();
      const body: unknown = await lastValueFrom(next.handle(), { defaultValue: undefined });
      const value = privacy.cookies() === cookies ? await this.#copy(body, context) : undefined;
      own.body.settle(body);
      if (value === undefined || privacy.isPrivate()) return undefined;
      const isPublic = (await privacy.headersAreFinal()) && !privacy.isPrivate();
      return isPublic ? { value, ttl } : undefined;
    };
    const read = readThrough(this.cacheManager, key, handle).catch((error: unknown) => {
      if (!own.body.isSettled) throw error;
      logger.error(`Could not store the response for ${JSON.stringify(key)}`, error);
    });
    try {
      const value = await Promise.race([own.body.promise, read]);
      if (!own.hasRun) this.setHeadersWhenHttp(context, value);
      return of(value);
    } catch (error) {
      if (!(error instanceof Unavailable)) throw error;
      if (!own.hasRun) this.setHeadersWhenHttp(context, undefined);
      throw refusalException(error, context, this.httpAdapterHost);
    }
  }

  /** Undefined if the body isn't to be stored. It reaches its own caller all the same. */
  async #copy(body: unknown, context: ExecutionContext): Promise<unknown> {
    if (body === undefined || body === null || isStream(body)) return undefined;
    const handler = context.getHandler();
    const outer = outerInterceptors(this, context, this.reflector, this.applicationConfig);
    let why =
      "a hit would lose its class's rules. Put the serializer after the cache's interceptor";
    try {
      const copy = await storableCopy(body, outer, context, this.reflector);
      if (copy !== undefined) return copy;
    } catch (error) {
      why = asError(error).message;
    }
    if (!warnedOf.has(handler)) {
      warnedOf.add(handler);
      logger.warn(`The result of ${context.getClass().name}.${handler.name} isn't cached: ${why}`);
    }
    return undefined;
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

/** The cache is cache-manager's own where the application has stores of its own. */
async function readThrough(
  cache: CacheManager | Pick<CacheManager, "get" | "set">,
  key: string,
  handle: () => Promise<Kept | undefined>,
): Promise<unknown> {
  let kept: Kept | undefined;
  if (cache instanceof CacheManager) {
    const load = async () => (kept = await handle())?.value;
    return (await cache.through(key, load, { ttl: () => kept?.ttl }, true)).value;
  }
  const hit = await cache.get(key).catch(() => undefined);
  if (hit !== undefined && hit !== null) return hit;
  kept = await handle();
  return kept && cache.set(key, kept.value, kept.ttl);
}
