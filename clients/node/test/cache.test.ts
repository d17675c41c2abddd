import assert from "node:assert/strict";
import { describe, it } from "node:test";
import { Unavailable } from "../src/index.js";
import { Deployment, LONG_MS } from "./deployment.js";
import { brokenQuery, KEYS, noQuery, outside, returning, table } from "./loaders.js";
import { waitUntil } from "./servers.js";

for (const cluster of [false, true]) {
  describe(cluster ? "Cache on a cluster" : "Cache on one server", () => {
    const servers = new Deployment(cluster);

    const cache = servers.cache.bind(servers);

    async function gated(gateKey: string) {
      await servers.redis.send("CACHE.BF.RESERVE", gateKey, 0.0001, 100);
      await servers.redis.send("CACHE.BF.ADD", gateKey, 1);
      await servers.redis.send("CACHE.BF.READY", gateKey);
      return cache({ gate: (key) => [gateKey, key.slice(key.indexOf(":") + 1)] });
    }

    for (const row of ["röw", "", null]) {
      it(`loads ${JSON.stringify(row)} once`, async () => {
        assert.equal(await cache().getOrLoad("k", returning(row)), row);
        assert.equal(await cache().getOrLoad("k", noQuery), row);
      });
    }

    it("shares one load among waiters, who hold up no hits", async () => {
      await servers.redis.send("SET", "{k}other", "hit");
      let waiters: Promise<string | null>[] = [];
      await cache().getOrLoad("k", async () => {
        waiters = outside(() => KEYS.map(() => cache().getOrLoad("k", noQuery)));
        await servers.waitForStat("waiters", 1);
        assert.equal(await cache().getOrLoad("{k}other", noQuery), "hit");
        return "row";
      });
      assert.deepEqual(await Promise.all(waiters), Array(KEYS.length).fill("row"));
    });

    it("queues callers past maxWaiters in the process", async () => {
      for (const key of KEYS) await servers.takeLease(key);
      const limited = cache({}, await servers.connect({ maxWaiters: 2 }));
      const callers = KEYS.map((key) => limited.getOrLoad(key, noQuery));
      await waitUntil(async () => (await servers.stat("wait")) > 2 * KEYS.length);
      assert.equal(await servers.stat("waiters"), 2);
      for (const key of KEYS) await servers.redis.send("SET", key, "row");
      assert.deepEqual(await Promise.all(callers), Array(KEYS.length).fill("row"));
    });

    it("lets a wait outlast the timeout of other commands", async () => {
      await servers.takeLease("k");
      const impatient = cache({ waitMs: 1_300 }, await servers.connect({ timeoutMs: 1_000 }));
      await assert.rejects(impatient.getOrLoad("k", noQuery), { status: "wait" });
    });

    it("gives up on a server that doesn't answer", async () => {
      const impatient = cache({}, await servers.connect({ timeoutMs: 1_500 }));
      await servers.sendToAll("CLIENT", "PAUSE", LONG_MS, "WRITE");
      await assert.rejects(impatient.getOrLoad("k", noQuery), /did not answer within 1500 ms/);
    });

    it("serves a stale value while it reloads", async () => {
      await servers.storeStale("k");
      let served = false;
      const load = () => waitUntil(() => served).then(() => "new");
      assert.equal(await cache({ staleMs: LONG_MS }).getOrLoad("k", load), "old");
      assert.equal(await cache().getOrLoad("k", noQuery), "old");
      served = true;
      await waitUntil(async () => (await cache().getOrLoad("k", noQuery)) === "new");
      assert(Number(await servers.inspect("k", "stale_ms")) > 0);
    });

    it("refreshes a value near its end", async () => {
      await servers.redis.send("SET", "k", "old", "PX", 10 * LONG_MS);
      assert.equal(
        await cache({ ttlMs: 100 * LONG_MS, refreshMs: 10 * LONG_MS }).getOrLoad(
          "k",
          returning("new"),
        ),
        "old",
      );
      await waitUntil(async () => (await cache().getOrLoad("k", noQuery)) === "new");
    });

    it("reports a failed refresh and keeps the value", async () => {
      await servers.storeStale("k");
      assert.equal(await cache().getOrLoad("k", brokenQuery), "old");
      await waitUntil(() => String(servers.reported).includes("the database is down"));
      assert(Number(await servers.inspect("k", "retry_ms")) > 0);
      assert.equal(await cache().getOrLoad("k", noQuery), "old");
    });

    it("keeps a slow load's lease", async () => {
      const row = await cache({ leaseMs: 1_200 }).getOrLoad("k", async () => {
        await assert.rejects(
          outside(() => cache({ waitMs: 1_500 }).getOrLoad("k", noQuery)),
          { status: "wait" },
        );
        return "row";
      });
      assert.equal(row, "row");
    });

    it("gives a hung load's lease up", async () => {
      const hang = () =>
        outside(() => cache().getOrLoad("k", returning("first"))).then(returning("late"));
      assert.equal(await cache({ leaseMs: 150, maxLoadMs: 200 }).getOrLoad("k", hang), "first");
      assert.equal(await cache().getOrLoad("k", noQuery), "first");
    });

    it("backs off after a failed load", async () => {
      await assert.rejects(cache().getOrLoad("k", brokenQuery), /the database is down/);
      await assert.rejects(cache().getOrLoad("k", noQuery), { status: "shed" });
    });

    it("doesn't cache a row that was invalidated during its load", async () => {
      const load = () => servers.redis.send("CACHE.INVALIDATE", "k").then(returning("outdated"));
      assert.equal(await cache().getOrLoad("k", load), "outdated");
      assert.equal(await cache().getOrLoad("k", returning("current")), "current");
    });

    it("passes on the fallback with shed", async () => {
      await servers.sendToAll("CACHE.POLICY", "SET", "k", "RATE", 0, "FALLBACK", "sold out");
      await assert.rejects(cache().getOrLoad("k", noQuery), {
        status: "shed",
        fallback: "sold out",
      });
    });

    it("refuses a denied caller", async () => {
      await servers.sendToAll("CACHE.DENY", "ADD", "scraper");
      assert.equal(await cache().getOrLoad("k", returning("row"), { caller: "shopper" }), "row");
      await assert.rejects(cache().getOrLoad("k", noQuery, { caller: "scraper" }), {
        status: "denied",
        retryMs: -1,
      });
    });

    it("treats an unknown status like shed", async () => {
      servers.redis.client.router.send = () => Promise.resolve(["novel", "spare", "token", 7]);
      await assert.rejects(cache().getOrLoad("k", noQuery), {
        status: "novel",
        fallback: "spare",
        retryMs: 7,
      });
    });

    // A cluster's replica redirects instead of answering READONLY.
    for (const error of [...(cluster ? [] : ["READONLY"]), "MISCONF", "NOREPLICAS", "OOM"]) {
      it(`goes on reading after ${error}`, async () => {
        await servers.redis.send("SET", "fresh", "row");
        await servers.redis.send("CACHE.SETNULL", "absent");
        await servers.storeStale("stale");
        await servers.refuseWrites(error);
        const found = await cache().getOrLoadMany(["fresh", "absent", "stale"], noQuery);
        assert.deepEqual(Object.fromEntries(found), { fresh: "row", absent: null, stale: "old" });
        await assert.rejects(cache().getOrLoad("k", noQuery), new RegExp(error));
      });
    }

    it("returns the row when its fill is refused", async () => {
      const load = () => servers.refuseWrites("NOREPLICAS").then(returning("row"));
      assert.equal(await cache().getOrLoad("k", load), "row");
      assert.match(String(servers.reported), /NOREPLICAS/);
    });

    it("stops made-up ids at a gate", async () => {
      const goods = await gated("{goods}:ids");
      assert.equal(await goods.getOrLoad("{goods}:1", returning("row")), "row");
      assert.equal(await goods.getOrLoad("{goods}:2", noQuery), null);
    });

    if (cluster) {
      it("skips the gate while its slot moves", async () => {
        const moving = await gated("{moving}:ids");
        await servers.migrate("{moving}:ids", async () => {
          assert.equal(await moving.getOrLoad("{moving}:1", returning("row")), "row");
          assert.equal(await moving.getOrLoad("{moving}:1", noQuery), "row");
        });
      });

      it("follows the key that it waits for to another node", async () => {
        const token = await servers.takeLease("roaming");
        const waiter = cache().getOrLoad("roaming", noQuery);
        await servers.migrate("roaming", () => servers.waitForStat("waiters", 1));
        await servers.redis.send("CACHE.SETJ", "roaming", "row", "PERSIST", "TOKEN", token);
        assert.equal(await waiter, "row");
      });
    }

    it("makes a batch one query and one load", async () => {
      await servers.sendToAll("CACHE.POLICY", "SET", "goods:", "CONCURRENT", 1);
      await servers.redis.send("SET", "goods:1", "goods:1");
      await servers.storeStale("goods:2");
      const queries: string[][] = [];
      const expected = new Map(KEYS.map((key) => [key, key === "goods:0" ? null : key]));
      assert.deepEqual(await cache().getOrLoadMany([...KEYS, ...KEYS], table(queries)), expected);
      assert.deepEqual(queries, [KEYS.filter((key) => key !== "goods:1")]);
      assert.deepEqual(await cache().getOrLoadMany(KEYS, noQuery), expected);
      assert.deepEqual(await cache().getOrLoadMany([], noQuery), new Map());
    });

    it("fills a batch's own leases before it waits", async () => {
      await servers.takeLease("goods:1");
      const batch = cache().getOrLoadMany(["goods:1", "goods:2"], table());
      await servers.waitForStat("waiters", 1);
      assert.equal(await servers.redis.send("GET", "goods:2"), "goods:2");
      await servers.redis.send("SET", "goods:1", "theirs");
      assert.deepEqual([...(await batch).values()], ["theirs", "goods:2"]);
    });

    it("still makes one query for a batch that queued for a permit", async () => {
      await servers.sendToAll("CACHE.POLICY", "SET", "{q}", "CONCURRENT", 1);
      const token = await servers.takeLease("{q}busy");
      const keys = ["{q}1", "{q}2", "{q}3"];
      const queries: string[][] = [];
      const batch = cache().getOrLoadMany(keys, table(queries));
      await servers.waitForStat("waiters", 1);
      await servers.redis.send("CACHE.ABORT", "{q}busy", token);
      assert.deepEqual([...(await batch).values()], keys);
      assert.deepEqual(queries, [keys]);
    });

    it("reports each shed key of a batch", async () => {
      await servers.sendToAll("CACHE.POLICY", "SET", "goods:1", "RATE", 0);
      const found = await cache().getOrLoadMany(["goods:1", "goods:2"], table());
      assert(found.get("goods:1") instanceof Unavailable);
      assert.equal(found.get("goods:2"), "goods:2");
    });

    it("aborts every lease of a failed batch", async () => {
      await assert.rejects(cache().getOrLoadMany(KEYS, brokenQuery), /the database is down/);
      for (const key of KEYS) assert.equal(await servers.inspect(key, "state"), "backoff");
    });

    it("strands no lease over a key of the wrong type", async () => {
      await servers.redis.send("LPUSH", "goods:1", "item");
      await assert.rejects(cache().getOrLoadMany(["goods:1", "goods:2"], table()), /WRONGTYPE/);
      assert.equal(await servers.inspect("goods:2", "state"), "fresh");
    });

    it("gives every node the URL's password", async () => {
      await servers.sendToAll("CONFIG", "SET", "requirepass", "p@ss");
      const url = servers.redis.options.url.replace("//", "//:p%40ss@");
      const found = await cache({}, await servers.connect({ url })).getOrLoadMany(KEYS, table());
      assert.equal(found.size, KEYS.length);
    });

    it("refuses bad options", () => {
      assert.throws(() => cache({ ttlMs: 0 }), /ttlMs must be/);
      assert.throws(() => cache({ waitMs: 0.5 }), /waitMs must be/);
    });
  });
}
