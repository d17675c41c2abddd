// Ways to reach Redis, and mistakes in them.

import assert from "node:assert/strict";
import { execFileSync } from "node:child_process";
import { mkdtempSync, readFileSync, rmSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { after, before, describe, it } from "node:test";
import { Redis } from "ioredis";
import { createClient as createClient4 } from "node-redis-4";
import { createClient as createClient5 } from "node-redis-5";
import { createClient, RESP_TYPES } from "redis";
import { Cache, type ConnectionOptions, Connections } from "../src/index.js";
import { Deployment, LONG_MS } from "./deployment.js";
import { KEYS, noQuery } from "./loaders.js";
import { freePort, HOST, type Server, startServer } from "./servers.js";

describe("A server with TLS, users and a socket", () => {
  const folder = mkdtempSync(join(tmpdir(), "cacheguard-"));
  const [key, certificate, path] = ["key", "certificate", "socket"].map((it) =>
    join(folder, it),
  ) as [string, string, string];
  let server: Server;
  let port: number;

  before(async () => {
    const request = `req -x509 -newkey rsa:2048 -nodes -subj /CN=test -addext subjectAltName=IP:${HOST}`;
    execFileSync("openssl", [...request.split(" "), "-keyout", key, "-out", certificate], {
      stdio: "ignore",
    });
    port = await freePort();
    const tls = ["--tls-port", port, "--tls-key-file", key, "--tls-cert-file", certificate];
    server = await startServer({
      more: [...tls, "--tls-auth-clients", "no", "--unixsocket", path],
    });
    await server.send("ACL", "SETUSER", "app", "on", ">p@ss word", "~*", "+@all", "-@dangerous");
    await server.send("CONFIG", "SET", "requirepass", "secret");
  });
  after(async () => {
    await server.stop();
    rmSync(folder, { recursive: true });
  });

  it("is reached by a URL or by the application's own settings", async () => {
    const socket = { tls: true as const, ca: readFileSync(certificate) };
    const commandOptions = { typeMapping: { [RESP_TYPES.NUMBER]: String } };
    const ways: ConnectionOptions[] = [
      { url: `rediss://app:p%40ss%20word@${HOST}:${port}/2`, settings: { socket } },
      { url: `redis://:secret@${HOST}:${port}`, settings: { socket } },
      { url: ` redis://:secret@${HOST}:${server.port}\r\n` },
      { settings: { socket: { path, tls: false }, password: "secret" } },
      {
        settings: {
          socket: { ...socket, host: HOST, port },
          username: "app",
          password: "p@ss word",
        },
      },
      { settings: createClient({ url: server.url, password: "secret", commandOptions }).options },
      // An application may be on an older node-redis, beside the library's own.
      ...[createClient4, createClient5].map((create) => ({
        settings: (create as unknown as typeof createClient)({
          url: `rediss://:secret@${HOST}:${port}`,
          socket,
        }).options,
      })),
    ];
    for (const way of ways) {
      const redis = await Connections.open(way);
      const cache = new Cache(redis, { ttlMs: LONG_MS, localEntries: 1 });
      await cache.invalidate("k");
      for (let turn = 0; turn < 3; turn++) assert.equal(await cache.getOrLoad("k", () => "é"), "é");
      assert.deepEqual([cache.stats.reads.local, await redis.send("STRLEN", "k")], [1, 2]);
      await redis.close();
    }
  });

  it("refuses a wrong password or certificate", async () => {
    const url = `redis://:wrong@${HOST}:${server.port}`;
    await assert.rejects(Connections.open({ url }), /WRONGPASS/);
    const cache = new Cache(new Connections({ url }), { ttlMs: LONG_MS, onOutage: "load" });
    await assert.rejects(cache.getOrLoad("k", noQuery), /WRONGPASS/);
    await assert.rejects(Connections.open({ url: `rediss://${HOST}:${port}` }), /certificate/);
  });
});

describe("A mistake in the set-up", () => {
  const servers = new Deployment(true);

  it("names a cluster that is taken for one server", async () => {
    const cache = servers.cache({}, await servers.connect({ cluster: false }));
    await assert.rejects(cache.invalidate(KEYS), /cluster: true/);
  });

  it("runs no command in another database than the one that was asked for", async () => {
    const redis = new Connections({ url: `${servers.url}/1` });
    await assert.rejects(redis.send("SET", "b", "row"), /SELECT/);
    assert.deepEqual(await servers.keys(), []);
  });

  it("names a setting that would be ignored, such as one of ioredis's", () => {
    const url = `redis://:secret@${HOST}:1`;
    const mistakes: [object, RegExp][] = [
      [{ url, settings: { tls: true } }, /settings has tls/],
      [{ url, tls: true }, /has tls/],
      [{ url, database: 2 }, /has database/],
      [{ url: `${url}?ssl=true` }, /URL has ssl/],
      [{ url: `${url} rediss://${HOST}:2`, cluster: true }, /all or none/],
      [{ settings: { host: HOST, port: 1, password: "secret" } }, /settings has host/],
      [{ settings: new Redis({ host: HOST, port: 1, lazyConnect: true }) }, /settings has options/],
      [{ settings: { rootNodes: [{ url }] }, cluster: true }, /settings has rootNodes/],
    ];
    for (const [options, message] of mistakes) {
      assert.throws(() => new Connections(options), message);
    }
  });

  it("is refused at the start", async () => {
    const url = `redis://${HOST}:${await freePort()}`;
    await assert.rejects(Connections.open({ url }), /Redis is down: .*ECONNREFUSED/);
    await assert.rejects(Connections.open({ url: "" }), /give one url/);
    await assert.rejects(Connections.open({ url, cluster: true, sentinel: "main" }), /not both/);
    await assert.rejects(
      Connections.open({ url, settings: { keyPrefix: "a:" } as never }),
      /keyPrefix/,
    );
  });
});
