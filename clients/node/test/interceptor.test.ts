// What applications do with CacheInterceptor, done with its stand-in.

import assert from "node:assert/strict";
import { describe, it, type TestContext } from "node:test";
import { CACHE_MANAGER, CacheTTL } from "@nestjs/cache-manager";
import { Controller, Dependencies, type ExecutionContext, Get, Post, Res } from "@nestjs/common";
import type { Type } from "@nestjs/common";
import { APP_INTERCEPTOR, NestFactory, Reflector } from "@nestjs/core";
import { Connections } from "../src/index.js";
import { CacheguardInterceptor, CacheguardModule, CacheManager } from "../src/nestjs/index.js";
import { Deployment, LONG_MS } from "./deployment.js";
import { times } from "./loaders.js";
import { waitUntil } from "./servers.js";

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

  async function start(test: TestContext, useClass: Type = CacheguardInterceptor) {
    const root = {
      module: class Root extends Object {},
      imports: [CacheguardModule.register({ url: servers.url, ttl: LONG_MS })],
      controllers: [Routes],
      providers: [{ provide: APP_INTERCEPTOR, useClass }],
    };
    const app = await NestFactory.create(root, { logger: false, forceCloseConnections: true });
    test.after(() => app.close());
    await app.listen(0, "127.0.0.1");
    const url = await app.getUrl();
    const ask = async (path: string, method = "GET") =>
      (await fetch(url + path, { method })).text();
    return { ask, manager: app.get(CacheManager) };
  }

  it("stores nothing of a response that is streamed, or sent by its handler", async (test) => {
    const { ask, manager } = await start(test);
    assert.equal(new Set(await times(5, () => ask("/own"))).size, 5);
    await ask("/lines");
    assert.deepEqual(await manager.mget(["/own", "/lines"]), [undefined, undefined]);
  });

  it("records a route's TTL, and takes null for the module's", async (test) => {
    const { ask, manager } = await start(test);
    await Promise.all([ask("/long"), ask("/usual")]);
    await waitUntil(async () => (await servers.leases()) === 0);
    const leftMs = Number(await servers.redis.send("PTTL", "/usual"));
    assert(leftMs > 0 && leftMs < 2 * LONG_MS);
    assert(Number(await manager.ttl("/long")) > Date.now() + 99 * LONG_MS);
  });

  it("heeds a subclass's choice of requests and headers", async (test) => {
    const seen: unknown[] = [];
    class Choosy extends CacheguardInterceptor {
      protected override allowedMethods = ["GET", "POST"];

      protected override isRequestCacheable(context: ExecutionContext): boolean {
        return context.getHandler().name !== "row" && super.isRequestCacheable(context);
      }

      protected override setHeadersWhenHttp(_: ExecutionContext, value: unknown): void {
        seen.push(value);
      }
    }
    const { ask } = await start(test, Choosy);
    assert.deepEqual([await ask("/row"), await ask("/row")], ["1", "2"]);
    assert.deepEqual([await ask("/search", "POST"), await ask("/search", "POST")], ["3", "3"]);
    assert.deepEqual(seen, [undefined, 3]);
  });

  it("gives a subclass its own constructor's arguments", async (test) => {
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
    const { ask, manager } = await start(test, Own);
    await ask("/row");
    await waitUntil(async () => (await manager.get("own")) === 1);
  });
});
