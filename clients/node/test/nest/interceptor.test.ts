// What applications do with CacheInterceptor, done with ours.

import assert from "node:assert/strict";
import { describe, it } from "node:test";
import { CACHE_MANAGER, CacheTTL } from "@nestjs/cache-manager";
import { Controller, Dependencies, type ExecutionContext, Get, Post, Res } from "@nestjs/common";
import { type CallHandler, type Type, UseInterceptors } from "@nestjs/common";
import { APP_INTERCEPTOR, Reflector } from "@nestjs/core";
import { defaultIfEmpty, Subject, takeUntil } from "rxjs";
import { Connections } from "../../src/index.js";
import { CacheguardInterceptor, type CacheManager } from "../../src/nestjs/index.js";
import { Deployment, LONG_MS } from "../deployment.js";
import { forEver, times } from "../loaders.js";
import { waitUntil } from "../servers.js";
import { onBothSides, sideOf } from "./sides.js";

@Controller()
class Routes {
  #queries = 0;

  @Get("row")
  row() {
    return ++this.#queries;
  }

  @Post("search")
  search() {
    return ++this.#queries;
  }

  @Get("own")
  own(@Res() response: { json(body: unknown): unknown }) {
    return response.json(++this.#queries);
  }

  @Get("lines")
  async *lines() {
    yield await Promise.resolve(`${++this.#queries}`);
  }

  @Get("long")
  @CacheTTL(100 * LONG_MS)
  long() {
    return "row";
  }

  @Get("usual")
  @CacheTTL(() => null as never)
  usual() {
    return "row";
  }
}

describe("A global interceptor", () => {
  const servers = new Deployment(false);

  async function start(useClass: Type = CacheguardInterceptor) {
    const providers = [{ provide: APP_INTERCEPTOR, useClass }];
    const { ask, cache } = await sideOf(servers).start({ controllers: [Routes], providers });
    return { ask, manager: cache };
  }

  it("stores nothing of a response that is streamed, or sent by its handler", async () => {
    const { ask } = await start();
    assert.equal(new Set(await times(5, () => ask("/own"))).size, 5);
    await ask("/lines");
    assert.deepEqual(await servers.redis.send("MGET", "/own", "/lines"), [null, null]);
  });

  it("records a route's TTL, and takes null for the module's", async () => {
    const { ask } = await start();
    await Promise.all([ask("/long"), ask("/usual")]);
    await waitUntil(async () => (await servers.leases()) === 0);
    const leftMs = Number(await servers.redis.send("PTTL", "/usual"));
    assert(leftMs > 0 && leftMs < 2 * LONG_MS);
    assert(Number(await servers.redis.send("PTTL", "/long")) > 89 * LONG_MS);
  });

  it("heeds a subclass's choice of requests and headers", async () => {
    const seen: unknown[] = [];
    class Choosy extends CacheguardInterceptor {
      protected override allowedMethods = ["GET", "POST"];

      protected override isRequestCacheable(context: ExecutionContext): boolean {
        return context.getHandler().name !== "row" && super.isRequestCacheable(context);
      }

      protected override setHeadersWhenHttp(_: ExecutionContext, value: unknown): void {
        seen.push(value ?? undefined);
      }
    }
    const { ask } = await start(Choosy);
    assert.deepEqual([await ask("/row"), await ask("/row")], ["1", "2"]);
    assert.deepEqual([await ask("/search", {}, {}), await ask("/search", {}, {})], ["3", "3"]);
    // The second may come before the first is stored, and is then a miss until its wait ends.
    assert.deepEqual([...new Set(seen)], [undefined, 3]);
  });

  it("gives a subclass its own constructor's arguments", async () => {
    @Dependencies(CACHE_MANAGER, Connections, Reflector)
    class Own extends CacheguardInterceptor {
      constructor(
        cache: CacheManager,
        private readonly redis: Connections,
        reflector: Reflector,
      ) {
        super(cache, reflector);
      }

      protected override trackBy() {
        return this.redis instanceof Connections ? "own" : undefined;
      }
    }
    const { ask, manager } = await start(Own);
    await ask("/row");
    await waitUntil(async () => (await manager.get("own")) === 1);
  });

  onBothSides(
    servers,
    "goes through what the application has put before its cache",
    async (side) => {
      const providers = [{ provide: APP_INTERCEPTOR, useClass: side.Interceptor }];
      const { ask, cache } = await side.start({ controllers: [Routes], providers });
      const [get, set] = [cache.get, cache.set];
      cache.get = (key) => get(`tenant:${key}`);
      cache.set = (key, value, ttl) => set(`tenant:${key}`, value, ttl);
      await ask("/row");
      await waitUntil(async () => String(await servers.keys()) === "tenant:/row");
      assert.equal(await ask("/row"), "1");
    },
  );

  onBothSides(servers, "runs the handler again after a time-out has left it", async (side) => {
    let calls = 0;
    class Impatient {
      intercept = (_: ExecutionContext, next: CallHandler) =>
        next.handle().pipe(takeUntil(left), defaultIfEmpty("gave up"));
    }
    const left = new Subject<void>();
    @Controller()
    class Slow {
      @Get()
      @UseInterceptors(Impatient, side.Interceptor)
      slow() {
        if (++calls > 1) return "row";
        left.next();
        return forEver();
      }
    }
    const { ask } = await side.start({ controllers: [Slow] });
    assert.equal(await ask("/"), "gave up");
    await waitUntil(async () => (await servers.leases()) === 0);
    assert.equal(await ask("/"), "row");
  });

  it("serves an old response while the database is down, if there is a stale window", async () => {
    let isDown = false;
    @Controller()
    class Goods {
      @Get()
      @UseInterceptors(CacheguardInterceptor)
      goods() {
        if (isDown) throw Object.assign(new Error("refused"), { code: "ECONNREFUSED" });
        return "row";
      }
    }
    const options = { ttl: 20, staleMs: LONG_MS, onError: () => undefined };
    const { ask } = await sideOf(servers).start({ controllers: [Goods], options });
    await ask("/");
    await waitUntil(async () => (await servers.inspect("/", "state")) === "stale");
    isDown = true;
    assert.deepEqual([await ask("/"), await ask("/")], ["row", "row"]);
  });
});
