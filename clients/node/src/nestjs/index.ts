export { CacheManager, type CacheManagerOptions, type WrapOptions } from "./manager.js";
export { CacheguardInterceptor } from "./interceptor.js";
export { CacheguardModule, type CacheguardModuleOptions } from "./module.js";
export { UnavailableFilter } from "./refusals.js";
