// Responses that hold secrets, or belong to one user.

import assert from "node:assert/strict";
import { once } from "node:events";
import type { Socket } from "node:net";
import { describe, it } from "node:test";
import { setTimeout as sleep } from "node:timers/promises";
import fastifyCookie from "@fastify/cookie";
import { Keyv } from "@keyv/redis";
import { CacheTTL } from "@nestjs/cache-manager";
import type { CallHandler, ExecutionContext, Type } from "@nestjs/common";
import { ClassSerializerInterceptor, Controller, Get, Header, Headers } from "@nestjs/common";
import { Req, Res, SerializeOptions, UseInterceptors } from "@nestjs/common";
import { APP_INTERCEPTOR } from "@nestjs/core";
import { FastifyAdapter } from "@nestjs/platform-fastify";
import { Exclude, Expose, instanceToPlain, Transform } from "class-transformer";
import { delay, map, tap } from "rxjs";
import { CacheguardInterceptor } from "../../src/nestjs/index.js";
import { Deployment, LONG_MS } from "../deployment.js";
import { times } from "../loaders.js";
import { waitUntil } from "../servers.js";
import { bareStore, IS_KEYV_6, onBothSides, type Side, sideOf } from "./sides.js";

const globally = (...kinds: Type[]) =>
  kinds.map((useClass) => ({ provide: APP_INTERCEPTOR, useClass }));

class User {
  @Transform(({ value }) => `${String(value)}!`, { toPlainOnly: true })
  name = "ann";
  @Exclude()
  password = "secret";
  @Expose({ groups: ["admin"] })
  email = "hidden";
}

interface Marked {
  header(name: string, value: string): unknown;
}

interface WithCookies {
  setCookie(name: string, value: string): unknown;
}

class PlainMaker {
  intercept = (_: ExecutionContext, next: CallHandler) =>
    next.handle().pipe(map((body) => instanceToPlain(body)));
}

describe("A Nest application", () => {
  const servers = new Deployment(false);

  /** Stands for a query that lasts until all of these callers have missed. */
  function slowFor(callers: number) {
    const query = async () => {
      query.count++;
      await waitUntil(async () => query.count + (await servers.stat("wait")) >= callers);
    };
    query.count = 0;
    return query;
  }

  const isStored = async (key: string) => (await servers.inspect(key, "state")) === "fresh";
  const isSettled = async () => (await servers.leases()) === 0;

  function usersOf(side: Side, query: () => Promise<void>) {
    @Controller()
    class Users {
      @Get("one")
      @UseInterceptors(side.Interceptor)
      one() {
        return query().then(() => new User());
      }

      @Get("nested")
      @UseInterceptors(side.Interceptor)
      nested() {
        return query().then(() => ({ page: [new User()] }));
      }

      @Get("typed")
      @UseInterceptors(side.Interceptor)
      @SerializeOptions({ type: User })
      typed() {
        return query().then(() => new User());
      }
    }
    return Users;
  }

  for (const isKeyedByCaller of [true, false]) {
    it(`stores a private response by its caller only if told so (${isKeyedByCaller})`, async () => {
      class ByUser extends CacheguardInterceptor {
        override trackBy = (context: ExecutionContext) =>
          context.switchToHttp().getRequest<{ headers: { user: string } }>().headers.user;
        override isKeyedByCaller = () => isKeyedByCaller;
      }
      let runs = 0;
      @Controller()
      class Own {
        @Get()
        @Header("Cache-Control", "private")
        @Header("Vary", "User")
        @UseInterceptors(ByUser)
        own(@Headers("user") user: string) {
          return `${user} ${++runs}`;
        }
      }
      const { ask, warnings } = await sideOf(servers).start({ controllers: [Own] });
      const seen = [];
      for (const user of ["ann", "bob", "ann"]) {
        seen.push(await ask("/", { user }));
        await waitUntil(isSettled);
      }
      assert.deepEqual(seen, ["ann 1", "bob 2", isKeyedByCaller ? "ann 1" : "ann 3"]);
      assert.equal(warnings.length, isKeyedByCaller ? 0 : 1);
    });
  }

  for (const outer of [ClassSerializerInterceptor, PlainMaker]) {
    for (const path of ["/one", "/nested", "/typed"]) {
      onBothSides(servers, `hides a field of ${path} behind ${outer.name}`, async (side) => {
        const query = slowFor(4);
        const parts = { controllers: [usersOf(side, query)], providers: globally(outer) };
        const { ask, warnings } = await side.start(parts);
        const expected = path === "/nested" ? '{"page":[{"name":"ann!"}]}' : '{"name":"ann!"}';
        assert.deepEqual(new Set(await times(4, () => ask(path))), new Set([expected]));
        // A hit of Nest's own shows the field.
        if (side.isStock) return;
        assert.equal(await ask(path), expected);
        const isKnown = outer === ClassSerializerInterceptor;
        assert.deepEqual([query.count, warnings.length], isKnown ? [1, 0] : [5, 1]);
      });
    }
  }

  onBothSides(
    servers,
    "shows a hidden field to an interceptor before the serializer",
    async (side) => {
      class Summary {
        intercept = (_: ExecutionContext, next: CallHandler<User>) =>
          next.handle().pipe(map((user) => ({ hasPassword: Boolean(user.password) })));
      }
      const controllers = [usersOf(side, () => Promise.resolve())];
      const providers = globally(ClassSerializerInterceptor, Summary);
      const { ask } = await side.start({ controllers, providers });
      for (let turn = 0; turn < 3; turn++) assert.equal(await ask("/one"), '{"hasPassword":true}');
    },
  );

  onBothSides(servers, "stores an instance that nothing serializes", async (side) => {
    const query = slowFor(1);
    const { ask } = await side.start({ controllers: [usersOf(side, query)] });
    const first = await ask("/one");
    await waitUntil(() => isStored("/one"));
    assert.deepEqual([await ask("/one"), query.count], [first, 1]);
  });

  onBothSides(servers, "gives the callers of one wrap the object itself", async (side) => {
    const { cache } = await side.start();
    const users = await times(4, () => cache.wrap("user", () => sleep(50, new User())));
    assert(users.every((user) => user instanceof User));
    if (side.isStock && IS_KEYV_6) return;
    assert(!((await cache.wrap("user", () => new User())) instanceof User));
  });

  const MARKS = [
    ["Cache-Control", "private, max-age=60"],
    ["Cache-Control", "No-Store"],
    ["Vary", "Origin, Authorization"],
    ["Set-Cookie", "id=1"],
  ] as const;
  for (const [name, value] of MARKS) {
    for (const adapter of [() => undefined, () => new FastifyAdapter()]) {
      const title = `shares no response with ${name}: ${value}${adapter() ? " on Fastify" : ""}`;
      onBothSides(servers, title, async (side) => {
        let query = slowFor(2);
        class Marker {
          intercept = (context: ExecutionContext, next: CallHandler) => {
            const response = context.switchToHttp().getResponse<Marked>();
            return next.handle().pipe(
              delay(20),
              tap(() => response.header(name, value)),
            );
          };
        }
        @Controller()
        class Accounts {
          @Get("declared")
          @Header(name, value)
          @UseInterceptors(side.Interceptor)
          declared(@Headers("user") user: string) {
            return query().then(() => user);
          }

          @Get("set")
          @UseInterceptors(side.Interceptor)
          set(@Headers("user") user: string, @Res({ passthrough: true }) response: Marked) {
            response.header(name, value);
            return query().then(() => user);
          }

          @Get("late")
          @UseInterceptors(Marker, side.Interceptor)
          late(@Headers("user") user: string) {
            return query().then(() => user);
          }
        }
        const { ask } = await side.start({ controllers: [Accounts], adapter: adapter() });
        // A cookie that the handler didn't set, such as a load balancer's, says nothing of the body.
        for (const path of name === "Set-Cookie" ? ["/set"] : ["/declared", "/set", "/late"]) {
          await servers.sendToAll("CACHE.RESETSTATS");
          query = slowFor(2);
          const users = ["ann", "bob"];
          assert.deepEqual(await Promise.all(users.map((user) => ask(path, { user }))), users);
          await waitUntil(isSettled);
          if (!side.isStock) assert.equal(await ask(path, { user: "eve" }), "eve");
        }
      });
    }
  }

  onBothSides(servers, "shares no response whose mark comes after a long time", async (side) => {
    const query = slowFor(2);
    class SlowMarker {
      intercept = (context: ExecutionContext, next: CallHandler) =>
        next.handle().pipe(
          delay(1_200),
          tap(() =>
            context
              .switchToHttp()
              .getResponse<Marked>()
              .header(...MARKS[0]),
          ),
        );
    }
    @Controller()
    class Accounts {
      @Get()
      @UseInterceptors(SlowMarker, side.Interceptor)
      own(@Headers("user") user: string) {
        return query().then(() => user);
      }
    }
    const { ask } = await side.start({ controllers: [Accounts] });
    const users = ["ann", "bob"];
    assert.deepEqual(await Promise.all(users.map((user) => ask("/", { user }))), users);
  });

  onBothSides(servers, "shares no response with a cookie of Fastify's plugin", async (side) => {
    const query = slowFor(2);
    @Controller()
    class Accounts {
      @Get()
      @UseInterceptors(side.Interceptor)
      own(@Headers("user") user: string, @Res({ passthrough: true }) reply: WithCookies) {
        reply.setCookie("id", user);
        return query().then(() => user);
      }
    }
    const adapter = new FastifyAdapter();
    await adapter.getInstance().register(fastifyCookie);
    const { ask } = await side.start({ controllers: [Accounts], adapter });
    const users = ["ann", "bob"];
    assert.deepEqual(await Promise.all(users.map((user) => ask("/", { user }))), users);
  });

  for (const adapter of [() => undefined, () => new FastifyAdapter()]) {
    const title = `stores a response whose client has hung up${adapter() ? " on Fastify" : ""}`;
    onBothSides(servers, title, async (side) => {
      @Controller()
      class Reports {
        @Get()
        @UseInterceptors(side.Interceptor)
        async report(@Req() { socket }: { socket: Socket }) {
          await once(socket.destroy(), "close");
          return "row";
        }
      }
      const { ask } = await side.start({ controllers: [Reports], adapter: adapter() });
      await assert.rejects(ask("/"));
      await waitUntil(() => isStored("/"));
    });
  }

  onBothSides(servers, "stores a response that varies only in how it is sent", async (side) => {
    @Controller()
    @UseInterceptors(side.Interceptor)
    class Goods {
      @Get("goods")
      @Header("Vary", "Origin, Accept-Encoding")
      @Header("Set-Cookie", "balancer=1")
      goods() {
        return "row";
      }
    }
    await (await side.start({ controllers: [Goods] })).ask("/goods");
    await waitUntil(() => isStored("/goods"));
  });

  onBothSides(servers, "keeps nothing for longer than its TTL", async (side) => {
    const ttl = 10 * LONG_MS;
    @Controller()
    @UseInterceptors(side.Interceptor)
    class Tokens {
      #count = 0;

      @Get("token")
      @CacheTTL(ttl)
      token() {
        return "token";
      }

      @Get("never")
      @CacheTTL(-1)
      never() {
        return ++this.#count;
      }
    }
    const { ask, cache } = await side.start({ controllers: [Tokens] });
    // Keyv 6 takes a negative TTL for none.
    assert.deepEqual([await ask("/never"), await ask("/never")], ["1", IS_KEYV_6 ? "1" : "2"]);
    for (const row of IS_KEYV_6 ? [] : ["one", "two"]) {
      // The oldest adapter lets Redis's refusal through.
      assert.equal(await cache.wrap("never", () => row, -1).catch(() => row), row);
      await cache.set("unset", "row", -1).catch(() => undefined);
      assert.equal((await cache.get("unset")) ?? null, null);
    }
    const keys = await times(20, async (number) => {
      await Promise.all([ask(`/token?${number}`), cache.wrap(`${number}`, () => "token", ttl)]);
      await waitUntil(() => isStored(`/token?${number}`));
      return [`/token?${number}`, `${number}`];
    });
    for (const key of keys.flat()) {
      const left = Number(await servers.redis.send("PTTL", key));
      assert(left > 0.8 * ttl && left <= ttl, `${key} has ${left} ms`);
    }
  });

  onBothSides(
    servers,
    "stores a body as it was before an outer interceptor altered it",
    async (side) => {
      class Greeter {
        intercept = (context: ExecutionContext, next: CallHandler<{ users: string[] }>) => {
          const { headers } = context.switchToHttp().getRequest<{ headers: { user: string } }>();
          return next.handle().pipe(tap((body) => body.users.push(headers.user)));
        };
      }
      @Controller()
      class Goods {
        @Get()
        @UseInterceptors(Greeter, side.Interceptor)
        goods() {
          return { users: [] };
        }
      }
      const options = { stores: [new Keyv(), bareStore(servers.url)] };
      const { ask } = await side.start({ controllers: [Goods], options });
      await ask("/", { user: "ann" });
      await waitUntil(() => isStored("/"));
      // Keyv 6 awaits its hooks before it encodes, so on stock Bob is shown Ann.
      if (side.isStock && IS_KEYV_6) return;
      assert.equal(await ask("/", { user: "bob" }), '{"users":["bob"]}');
      assert.doesNotMatch(String(await servers.redis.send("GET", "/")), /ann/);
    },
  );
});
