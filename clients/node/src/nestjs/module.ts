// In place of CacheModule: provides the connections and a protected CACHE_MANAGER.

import { createRequire } from "node:module";
import {
  ConfigurableModuleBuilder,
  Inject,
  Module,
  type OnApplicationShutdown,
  type Type,
} from "@nestjs/common";
import { APP_FILTER } from "@nestjs/core";
import { type ConnectionOptions, Connections } from "../connections.js";
import { CacheManager, type CacheManagerOptions } from "./manager.js";
import { UnavailableFilter } from "./refusals.js";

export type CacheguardModuleOptions = ConnectionOptions & CacheManagerOptions;

/** Those of @nestjs/cache-manager, so that what injects its cache needs no change. */
function stockTokens(): (string | Type)[] {
  try {
    const { Cache } = createRequire(__filename)("@nestjs/cache-manager") as { Cache?: Type };
    if (Cache) return ["CACHE_MANAGER", Cache];
  } catch {
    // It isn't installed, so nothing injects by its class.
  }
  return ["CACHE_MANAGER"];
}

const ALIASES = stockTokens();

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
      useFactory: (options: CacheguardModuleOptions) => new Connections(options),
    },
    {
      provide: CacheManager,
      inject: [Connections, MODULE_OPTIONS_TOKEN],
      useFactory: (redis: Connections, options: CacheguardModuleOptions) =>
        new CacheManager(redis, options),
    },
    ...ALIASES.map((provide) => ({ provide, useExisting: CacheManager })),
    { provide: APP_FILTER, useClass: UnavailableFilter },
  ],
  exports: [Connections, CacheManager, ...ALIASES],
})
export class CacheguardModule extends ConfigurableModuleClass implements OnApplicationShutdown {
  constructor(@Inject(Connections) private readonly redis: Connections) {
    super();
  }

  onApplicationShutdown(): Promise<void> {
    return this.redis.close();
  }
}
