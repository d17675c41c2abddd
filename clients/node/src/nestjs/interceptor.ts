// Nest's CacheInterceptor, but a handler runs once for each missing response.

import { CACHE_TTL_METADATA, CacheInterceptor } from "@nestjs/cache-manager";
import { Inject, Injectable, Logger, Optional } from "@nestjs/common";
import type { CallHandler, ExecutionContext } from "@nestjs/common";
import { SSE_METADATA } from "@nestjs/common/constants.js";
import { ApplicationConfig } from "@nestjs/core";
import type { Cache } from "cache-manager";
import { catchError, type Observable, of } from "rxjs";
import { protectionOf } from "../cache-manager/protect.js";
import { asError, RedisDown, Unavailable } from "../errors.js";
import { isStream, outerInterceptors, storableCopy } from "./bodies.js";
import { respond } from "./miss.js";
import { Privacy } from "./privacy.js";
import { refusalException } from "./refusals.js";

type Ttl = number | null | undefined;
type TtlSetting = Ttl | ((context: ExecutionContext) => Ttl | Promise<Ttl>);

const logger = new Logger("cacheguard");
const warnedOf = new WeakSet();

function warnOnce(context: ExecutionContext, why: string): void {
  const handler = context.getHandler();
  if (warnedOf.has(handler)) return;
  warnedOf.add(handler);
  logger.warn(`The result of ${context.getClass().name}.${handler.name} isn't cached: ${why}`);
}

@Injectable()
export class CacheguardInterceptor extends CacheInterceptor {
  @Optional()
  @Inject(ApplicationConfig)
  private readonly applicationConfig?: ApplicationConfig;

  override async intercept(
    context: ExecutionContext,
    next: CallHandler,
  ): Promise<Observable<unknown>> {
    if (this.reflector.get(SSE_METADATA, context.getHandler())) return next.handle();
    const key = await this.trackBy(context);
    if (!key) return next.handle();
    const cache = this.cacheManager as Cache;
    const privacy = context.getType() === "http" ? this.#privacyOf(context) : undefined;
    if (privacy?.isPrivate()) {
      this.setHeadersWhenHttp(context, undefined);
      return next.handle();
    }
    const protection = protectionOf(cache);
    const call = protection?.call(key);
    let ttl: Ttl;
    try {
      const hit = await cache.get(call ? (call as never) : key);
      this.setHeadersWhenHttp(context, hit);
      if (hit !== undefined && hit !== null) {
        call?.end();
        return of(hit);
      }
      ttl = await this.#ttlOf(context);
    } catch (error) {
      call?.end();
      if (error instanceof RedisDown) throw error;
      return next.handle();
    }
    const miss = {
      ...{ cache, key, call, next, privacy, ttl: ttl ?? undefined },
      usualTtl: protection?.options.ttl,
      copy: (body: unknown) => this.#copy(body, context),
      onHit: (value: unknown) => {
        this.setHeadersWhenHttp(context, value);
      },
    };
    return respond(miss).pipe(
      catchError((error: unknown) => {
        const isRefusal = privacy && error instanceof Unavailable;
        throw isRefusal ? refusalException(error, context, this.httpAdapterHost) : error;
      }),
    );
  }

  protected override setHeadersWhenHttp(context: ExecutionContext, value: unknown): void {
    // Before version 12 it takes a message in a hybrid application for a request, and throws.
    if (context.getType() === "http") super.setHeadersWhenHttp(context, value);
  }

  /**
   * Override it to say that `trackBy` gives each caller a key of their own.
   * A response that is private, or varies by who asks, is then stored too.
   */
  protected isKeyedByCaller?(context: ExecutionContext): boolean;

  #privacyOf(context: ExecutionContext): Privacy {
    // An async override gives a promise, which would count as true whatever it says.
    const answer: unknown = this.isKeyedByCaller?.(context);
    return new Privacy(context, answer === true, () => {
      // With a key of its own, the application may have meant it to be stored.
      if (this.trackBy === CacheguardInterceptor.prototype.trackBy) return;
      warnOnce(context, "it is private. If trackBy tells callers apart, override isKeyedByCaller");
    });
  }

  #ttlOf(context: ExecutionContext): Ttl | Promise<Ttl> {
    const setting =
      this.reflector.get<TtlSetting>(CACHE_TTL_METADATA, context.getHandler()) ??
      this.reflector.get<TtlSetting>(CACHE_TTL_METADATA, context.getClass());
    return typeof setting === "function" ? setting(context) : setting;
  }

  /** Undefined if the body isn't to be stored. It reaches its own caller all the same. */
  async #copy(body: unknown, context: ExecutionContext): Promise<unknown> {
    if (body === undefined || body === null || isStream(body)) return undefined;
    const outer = outerInterceptors(this, context, this.reflector, this.applicationConfig);
    const protection = protectionOf(this.cacheManager as Cache);
    const asAHit = (value: unknown) => protection?.copy(value) ?? Promise.resolve(value);
    let why =
      "a hit would lose its class's rules. Put the serializer after the cache's interceptor";
    try {
      const copy = await storableCopy(body, outer, context, this.reflector, asAHit);
      if (copy !== undefined) return copy;
    } catch (error) {
      why = asError(error).message;
    }
    warnOnce(context, why);
    return undefined;
  }
}
