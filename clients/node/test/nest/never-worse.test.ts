// Ways in which applications use their cache that protection must leave as they are.

import assert from "node:assert/strict";
import { AsyncLocalStorage } from "node:async_hooks";
import { EventEmitter } from "node:events";
import { describe, it } from "node:test";
import { setTimeout as sleep } from "node:timers/promises";
import type KeyvRedis from "@keyv/redis";
import { Keyv } from "@keyv/redis";
import { CACHE_MANAGER } from "@nestjs/cache-manager";
import type { CallHandler, ExecutionContext } from "@nestjs/common";
import { Controller, Get, Inject, Sse, UseInterceptors } from "@nestjs/common";
import { MessagePattern, Server } from "@nestjs/microservices";
import { FastifyAdapter } from "@nestjs/platform-fastify";
import type { Cache } from "cache-manager";
import type { RedisClientType } from "redis";
import { concatMap, range } from "rxjs";
import { request } from "../../src/index.js";
import { Deferred } from "../../src/waiting.js";
import { Deployment, LONG_MS } from "../deployment.js";
import { noQuery, times } from "../loaders.js";
import { waitUntil } from "../servers.js";
import { bareStore, IS_KEYV_6, onBothSides, sideOf } from "./sides.js";

describe("An unchanged application", () => {
  const servers = new Deployment(false);
  const textOf = async (key: string) => String(await servers.redis.send("GET", key));
  const clientOf = async (cache: Pick<Cache, "stores">) =>
    (await (cache.stores[0]?.store as KeyvRedis<string>).getClient()) as unknown as RedisClientType;

  onBothSides(servers, "has an outer interceptor's context in a cached handler", async (side) => {
    const tenants = new AsyncLocalStorage<string>();
    class Tenants {
      intercept = (_: ExecutionContext, next: CallHandler) =>
        tenants.run("ann", () => next.handle());
    }
    @Controller()
    class Goods {
      @Get()
      @UseInterceptors(Tenants, side.Interceptor)
      goods() {
        return tenants.getStore();
      }
    }
    assert.equal(await (await side.start({ controllers: [Goods] })).ask("/"), "ann");
  });

  onBothSides(servers, "gets its handlers' own results in a transport of its own", async (side) => {
    class Transport extends Server {
      listen = (begun: () => void) => {
        begun();
      };
      close = () => undefined;
      on = () => undefined;
      unwrap = () => undefined as never;
    }
    @Controller()
    class Events {
      @MessagePattern("ping")
      ping() {
        return Promise.resolve("pong");
      }
    }
    const strategy = new Transport();
    await side.start({
      controllers: [Events],
      prepare: (app) => app.connectMicroservice({ strategy }),
    });
    assert.equal(await strategy.getHandlerByPattern("ping")?.(""), "pong");
  });

  onBothSides(servers, "starts on Fastify without middleware", async (side) => {
    const { cache } = await side.start({ adapter: new FastifyAdapter({ skipMiddie: true }) });
    assert.equal(await cache.set("k", "row"), "row");
  });

  onBothSides(servers, "stores a loader's result over what that loader has set", async (side) => {
    const { cache } = await side.start();
    const result = await cache.wrap("k", () => cache.set("k", "pending").then(() => "done"));
    assert.deepEqual([result, await cache.get("k")], ["done", "done"]);
  });

  onBothSides(
    servers,
    "has writes that nobody awaits in order, before a clear or the end",
    async (side) => {
      const { cache } = await side.start();
      await cache.set("k", 0);
      const write = () => void times(20, (number) => cache.set("k", number));
      write();
      await cache.set("done", true);
      assert.match(await textOf("k"), /"value":19/);
      write();
      await cache.clear();
      assert.equal((await cache.get("k")) ?? null, null);
    },
  );

  onBothSides(servers, "can use its store's client as ever, WATCH included", async (side) => {
    const { cache } = await side.start();
    const client = await clientOf(cache);
    assert("scanIterator" in client && client instanceof EventEmitter);
    await request(async () => {
      await client.watch("k");
      await client.get("k");
      await servers.redis.send("SET", "k", "rival");
      await assert.rejects(client.multi().set("k", "own").exec(), /watched keys/);
    });
    assert.equal(await textOf("k"), "rival");
  });

  it("keeps what it loads right after its own process has deleted it", async () => {
    const { cache } = await sideOf(servers).start();
    for (let turn = 0; turn < 50; turn++) {
      await cache.del("k");
      await request(() => cache.wrap("k", () => "token"));
    }
    assert.equal(await servers.stat("fills_suspect"), 0);
  });

  it("waits only once in a request for loads that don't end", async () => {
    const { cache } = await sideOf(servers).start();
    await request(() => cache.get("k0").then(() => cache.set("k0", "row")));
    const keys = ["k1", "k2", "k3"];
    for (const key of keys) await servers.takeLease(key);
    await request(async () => {
      for (const key of keys) await cache.get(key);
    });
    assert.equal(await servers.stat("hedges"), 1);
  });

  it("keeps a lock that it takes after a wait has shown it another's", async () => {
    const { cache } = await sideOf(servers).start({ options: { leaseMs: LONG_MS } });
    await request(() => cache.get("lock0").then(() => cache.set("lock0", "row")));
    const token = await servers.takeLease("lock1");
    await request(async () => {
      const seen = cache.get("lock1");
      await waitUntil(async () => (await servers.stat("wait")) > 0);
      await servers.redis.send(
        "CACHE.SETJ",
        "lock1",
        '{"value":"theirs"}',
        "PERSIST",
        "TOKEN",
        token,
      );
      // On a busy machine the wait may have ended first.
      if (!(await seen)) return;
      await servers.redis.send("DEL", "lock1");
      await cache.get("lock1");
      await cache.set("lock1", "own");
    });
    assert.equal(await servers.stat("fills_suspect"), 0);
  });

  it("caches in a stream of events, after a delete", async () => {
    @Controller()
    class Events {
      constructor(@Inject(CACHE_MANAGER) private readonly cache: Cache) {}

      @Sse()
      events() {
        const next = async (number: number) => {
          if (number === 1) await servers.redis.send("DEL", "k").then(() => sleep(20));
          return { data: await this.cache.wrap("k", () => `row ${number}`) };
        };
        return range(2).pipe(concatMap(next));
      }
    }
    assert.match(await (await sideOf(servers).start({ controllers: [Events] })).ask("/"), /row 1/);
    assert(Number(await servers.redis.send("PTTL", "k")) > LONG_MS / 2);
  });

  onBothSides(servers, "overwrites a key of another type", async (side) => {
    const { cache } = await side.start();
    cache.stores[0]?.on("error", () => undefined);
    await servers.redis.send("HSET", "k", "field", "value");
    assert.deepEqual([await cache.wrap("k", () => "row"), await cache.get("k")], ["row", "row"]);
  });

  onBothSides(servers, "stores a route in every level, though it doesn't block", async (side) => {
    @Controller()
    class Goods {
      @Get()
      @UseInterceptors(side.Interceptor)
      goods() {
        return "row";
      }
    }
    const options = { nonBlocking: true, stores: [new Keyv(), bareStore(servers.url)] };
    const { ask, cache } = await side.start({ controllers: [Goods], options });
    await cache.stores[1]?.set("connected", true);
    await ask("/");
    await waitUntil(async () => (await textOf("/")).includes("row"), LONG_MS / 3);
    // Closing before the reply to that write has been read would reject a promise that nobody holds.
    await cache.stores[1]?.get("connected");
  });

  onBothSides(servers, "hears of a refresh that fails", async (side) => {
    if (IS_KEYV_6) return;
    const options = { refreshThreshold: 2 * LONG_MS, onError: () => undefined };
    const { cache } = await side.start({ options });
    const [heard, reset] = [
      new Deferred<unknown>(),
      Object.assign(new Error("reset"), { code: "ECONNRESET" }),
    ];
    cache.on("refresh", ({ error }) => heard.settle(error));
    await cache.set("k", "old");
    assert.equal(await cache.wrap("k", () => Promise.reject(reset)), "old");
    await waitUntil(() => heard.isSettled, LONG_MS / 3);
    assert.equal(await heard.promise, reset);
  });

  it("caches as ever when only our connections are refused", async () => {
    const { cache } = await sideOf(servers).start({ options: { onError: () => undefined } });
    await cache.wrap("part", () => "row");
    const clients = String(await servers.sendToAll("CLIENT", "LIST"));
    const ours = /id=(\d+) .*cmd=cache\.setj/.exec(clients)?.[1] ?? assert.fail(clients);
    await servers.sendToAll("CONFIG", "SET", "maxclients", 1);
    servers.closeFirst(() => servers.sendToAll("CONFIG", "SET", "maxclients", 1_000));
    await servers.sendToAll("CLIENT", "KILL", "ID", ours);
    assert.equal(await cache.wrap("page", () => cache.wrap("part", noQuery)), "row");
    assert.equal(await cache.wrap("page", noQuery), "row");
  });
});
