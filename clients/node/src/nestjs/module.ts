// In place of CacheModule: provides the connections and a protected CACHE_MANAGER.

import {
  ConfigurableModuleBuilder,
  Inject,
  Module,
  type OnApplicationShutdown,
} from "@nestjs/common";
import { APP_FILTER } from "@nestjs/core";
import { type ConnectionOptions, Connections } from "../connections.js";
import { CacheManager, type CacheManagerOptions } from "./manager.js";
import { UnavailableFilter } from "./refusals.js";

export type CacheguardModuleOptions = ConnectionOptions & CacheManagerOptions;

/** The token of @nestjs/cache-manager, so that `@Inject(CACHE_MANAGER)` needs no change. */
const CACHE_MANAGER = "CACHE_MANAGER";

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
    { provide: CACHE_MANAGER, useExisting: CacheManager },
    { provide: APP_FILTER, useClass: UnavailableFilter },
  ],
  exports: [Connections, CacheManager, CACHE_MANAGER],
})
export class CacheguardModule extends ConfigurableModuleClass implements OnApplicationShutdown {
  constructor(@Inject(Connections) private readonly redis: Connections) {
    super();
  }

  onApplicationShutdown(): Promise<void> {
    return this.redis.close();
  }
}
