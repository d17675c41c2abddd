// What a user installs, in programs of its own.

import assert from "node:assert/strict";
import { execFile, spawn } from "node:child_process";
import { once } from "node:events";
import { mkdirSync, mkdtempSync, readFileSync, rmSync, symlinkSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { after, before, describe, it } from "node:test";
import { promisify } from "node:util";
import { Cache } from "../src/index.js";
import { Deployment, LONG_MS } from "./deployment.js";
import { returning, times } from "./loaders.js";
import { waitUntil } from "./servers.js";

const PACKAGE = join(__dirname, "../..");

describe("The packed library", () => {
  const servers = new Deployment(false);
  const folder = mkdtempSync(join(tmpdir(), "cacheguard-"));
  const run = (program: string, ...words: string[]) =>
    promisify(execFile)(program, words, { cwd: folder, timeout: 4 * LONG_MS });

  function write(name: string, text: string): string {
    writeFileSync(join(folder, name), text.replaceAll("redis://127.0.0.1:6390", servers.url));
    return name;
  }

  function lend(...names: string[]): void {
    mkdirSync(join(folder, "node_modules/@types"), { recursive: true });
    for (const name of names) {
      symlinkSync(join(PACKAGE, "node_modules", name), join(folder, "node_modules", name));
    }
  }

  const START = `const { Cache, Connections } = require("cacheguard");
    const redis = new Connections({ url: "redis://127.0.0.1:6390", timeoutMs: 1000 });
    const cache = new Cache(redis, { ttlMs: 60000 });`;

  before(async () => {
    write("package.json", "{}");
    const archive = (await run("npm", "pack", "--silent", PACKAGE)).stdout.trim();
    await run("npm", "install", "--prefer-offline", "--no-audit", "--no-fund", archive);
  });
  after(() => {
    rmSync(folder, { recursive: true });
  });

  it("runs the README's first example, without Nest", async () => {
    const example = /```ts\n(.*?)```/s.exec(readFileSync(join(PACKAGE, "README.md"), "utf8"))?.[1];
    const query = "const findProduct = async (id) => (console.log('query'), { id });";
    const text = `${query}\n${example ?? ""}\nawait redis.close();`;
    assert.equal((await run(process.execPath, write("first.mjs", text))).stdout, "query\n");
  });

  it("is one library to import and to require, with types for both", async () => {
    lend("@nestjs", "rxjs", "@types/node");
    const use = `
      import { Cache, Codec, Connections, LocalCache, LockBusy, LockLost, Unavailable, withLock } from "cacheguard";
      import { CacheguardInterceptor, CacheguardModule } from "cacheguard/nestjs";
      export const names = [LocalCache, LockBusy, LockLost, Unavailable, withLock, CacheguardInterceptor];
      export const module_ = CacheguardModule.register({ url: "redis://127.0.0.1:6390", isGlobal: true });
      export async function read(redis: Connections): Promise<[string | null, number | undefined]> {
        const typed = new Cache(redis, { ttlMs: 1, codec: Codec.json<{ id: number }>() });
        // @ts-expect-error -- The row is of another type.
        await typed.put("k", "text");
        const text = await new Cache(redis, { ttlMs: 1 }).getOrLoad("k", async () => "row");
        return [text, (await typed.getOrLoad("k", () => ({ id: 1 })))?.id];
      }`;
    const compiler = join(PACKAGE, "node_modules/typescript/bin/tsc");
    const options = ["--strict", "--skipLibCheck", "--module", "nodenext"];
    await run(process.execPath, compiler, ...options, write("a.mts", use), write("b.cts", use));
    const both = `import { names } from "./a.mjs"; import other from "./b.cjs";
      console.log(names.every((name, index) => name && name === other.names[index]));`;
    assert.equal((await run(process.execPath, write("both.mjs", both))).stdout, "true\n");
  });

  it("exits in spite of a hung refresh", async () => {
    await servers.storeStale("k");
    const text = `${START} cache.getOrLoad("k", () => new Promise(() => {}))
      .then(console.log).then(() => redis.close());`;
    assert.equal((await run(process.execPath, write("hung.cjs", text))).stdout, "old\n");
  });

  it("outlasts a loader's process with default options", async () => {
    const text = `${START} cache.getOrLoad("k", () => new Promise(() => {}));`;
    const child = spawn(process.execPath, [write("dies.cjs", text)], { cwd: folder });
    await waitUntil(async () => (await servers.leases()) === 1).finally(() =>
      child.kill("SIGKILL"),
    );
    await once(child, "exit");
    const cache = new Cache(servers.redis, { ttlMs: LONG_MS });
    const rows = await times(20, () => cache.getOrLoad("k", returning("row")));
    assert.deepEqual([new Set(rows), cache.stats.loads], [new Set(["row"]), 1]);
  });
});
