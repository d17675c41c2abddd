// In place of CacheModule: provides the connections and a protected CACHE_MANAGER.

import { createRequire } from "node:module";
import {
  ConfigurableModuleBuilder,
  type FactoryProvider,
  Inject,
  Logger,
  Module,
  type OnApplicationShutdown,
  type Type,
} from "@nestjs/common";
import { APP_FILTER } from "@nestjs/core";
import { type ConnectionOptions, Connections } from "../connections.js";
import { CacheManager, type CacheManagerOptions } from "./manager.js";
import { UnavailableFilter } from "./refusals.js";

export interface CacheguardModuleOptions extends ConnectionOptions, CacheManagerOptions {
  /** With these, the cache is Nest's own, and is not protected. */
  stores?: unknown;
  /** Only for `stores`. */
  namespace?: string;
}

function installedStock(): { Cache?: Type; CacheModule?: Type } {
  try {
    return createRequire(__filename)("@nestjs/cache-manager") as object;
  } catch {
    return {};
  }
}

const { Cache, CacheModule } = installedStock();
/** Those of @nestjs/cache-manager, so that what injects its cache needs no change. */
const ALIASES = ["CACHE_MANAGER", ...(Cache ? [Cache] : [])];

/** A store decides its keys and bytes, and may encrypt them, so nothing may go around it. */
function stockCache(options: CacheguardModuleOptions): unknown {
  const providers =
    CacheModule && (Reflect.getMetadata("providers", CacheModule) as FactoryProvider[]);
  const stock = providers?.find(({ provide }) => provide === "CACHE_MANAGER");
  if (!stock) throw new TypeError("stores needs the package @nestjs/cache-manager");
  new Logger("cacheguard").warn("The cache is not protected, since it has stores of its own");
  return stock.useFactory(options);
}

function cacheOf(redis: Connections | null, options: CacheguardModuleOptions): unknown {
  if (options.stores || !redis) return stockCache(options);
  if (options.namespace) {
    throw new TypeError("namespace is only for stores: give what goes before a key as keyPrefix");
  }
  return new CacheManager(redis, options);
}

const { ConfigurableModuleClass, MODULE_OPTIONS_TOKEN } =
  new ConfigurableModuleBuilder<CacheguardModuleOptions>()
    .setExtras({ isGlobal: false }, (module, { isGlobal }) => ({ ...module, global: isGlobal }))
    .build();

/** Import `CacheguardModule.register(options)`, or `registerAsync`. */
@Module({
  providers: [
    {
      provide: Connections,
      inject: [MODULE_OPTIONS_TOKEN],
      useFactory: (options: CacheguardModuleOptions) =>
        options.stores && !options.url && !options.settings ? null : new Connections(options),
    },
    {
      provide: CacheManager,
      inject: [Connections, MODULE_OPTIONS_TOKEN],
      useFactory: cacheOf,
    },
    ...ALIASES.map((provide) => ({ provide, useExisting: CacheManager })),
    { provide: APP_FILTER, useClass: UnavailableFilter },
  ],
  exports: [Connections, CacheManager, ...ALIASES],
})
export class CacheguardModule extends ConfigurableModuleClass implements OnApplicationShutdown {
  constructor(@Inject(Connections) private readonly redis: Connections | null) {
    super();
  }

  async onApplicationShutdown(): Promise<void> {
    await this.redis?.close();
  }
}
