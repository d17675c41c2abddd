// Runs a test twice: on Nest's own cache, which shows that the test is sound, and on ours.

import { it, type TestContext } from "node:test";
import { createKeyv } from "@keyv/redis";
import { CACHE_MANAGER, CacheInterceptor, CacheModule } from "@nestjs/cache-manager";
import type { CacheOptions } from "@nestjs/cache-manager";
import type { DynamicModule, ModuleMetadata, Type } from "@nestjs/common";
import { type AbstractHttpAdapter, NestFactory } from "@nestjs/core";
import type { Cache } from "cache-manager";
import { CacheguardInterceptor, CacheguardModule } from "../src/nestjs/index.js";
import { type Deployment, LONG_MS } from "./deployment.js";

export interface Application {
  cache: Cache;
  warnings: string[];
  ask: (path: string, headers?: Record<string, string>) => Promise<string>;
}

export interface Side {
  isStock: boolean;
  Interceptor: Type;
  start: (
    parts?: ModuleMetadata & { options?: CacheOptions; adapter?: AbstractHttpAdapter },
  ) => Promise<Application>;
}

export function onBothSides(servers: Deployment, name: string, run: (side: Side) => Promise<void>) {
  for (const isStock of [true, false]) {
    it(`${name} (${isStock ? "stock" : "cacheguard"})`, (test) =>
      run(sideOf(servers, test, isStock)));
  }
}

function sideOf(servers: Deployment, test: TestContext, isStock: boolean): Side {
  const cacheModule = (options: CacheOptions = {}): DynamicModule =>
    isStock
      ? CacheModule.register({ ttl: LONG_MS, stores: [createKeyv(servers.url)], ...options })
      : CacheguardModule.register({ ttl: LONG_MS, url: servers.url, ...options });

  return {
    isStock,
    Interceptor: isStock ? CacheInterceptor : CacheguardInterceptor,
    async start({ options, adapter, ...parts } = {}) {
      const root = { module: class extends Object {}, imports: [cacheModule(options)], ...parts };
      const warnings: string[] = [];
      const ignore = () => undefined;
      const logger = { log: ignore, error: ignore, warn: (text: string) => warnings.push(text) };
      const how = { logger, forceCloseConnections: true, abortOnError: false };
      const app = await (adapter
        ? NestFactory.create(root, adapter, how)
        : NestFactory.create(root, how));
      test.after(() => app.close());
      await app.listen(0, "127.0.0.1");
      const url = await app.getUrl();
      return {
        cache: app.get<Cache>(CACHE_MANAGER),
        warnings,
        ask: async (path, headers) => (await fetch(url + path, { headers })).text(),
      };
    },
  };
}
