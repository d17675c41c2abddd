import assert from "node:assert/strict";
import { describe, it, type TestContext } from "node:test";
import { type Lock, LockBusy, LockLost, withLock } from "../src/index.js";
import { Deferred } from "../src/waiting.js";
import { Deployment, field, LONG_MS } from "./deployment.js";
import { noQuery, outside } from "./loaders.js";
import { waitUntil } from "./servers.js";

for (const cluster of [false, true]) {
  describe(cluster ? "withLock on a cluster" : "withLock on one server", () => {
    const servers = new Deployment(cluster);

    const hold = <T>(work: (lock: Lock) => Promise<T>, ttlMs = LONG_MS) =>
      withLock(servers.redis, "job", work, { ttlMs });

    const takeTurn = (waitMs: number) =>
      withLock(servers.redis, "job", ({ fence }) => Promise.resolve(fence), { waitMs });

    it("lets only its own holder in again", async () => {
      const enter = () =>
        withLock(servers.redis, "job", ({ fence }) => Promise.resolve(fence), { reentrant: true });
      await hold(async ({ fence }) => {
        assert.equal(await enter(), fence);
        await assert.rejects(outside(enter), LockBusy);
      });
      assert.deepEqual(await servers.keys(), []);
    });

    it("stays held until a re-entrant call that outlasts its holder ends", async () => {
      const enter = (work: () => Promise<unknown>) =>
        withLock(servers.redis, "job", work, { reentrant: true });
      const [outerEnd, innerEnd] = [new Deferred<undefined>(), new Deferred<undefined>()];
      const { inner, late } = await hold(() =>
        Promise.resolve({
          inner: enter(() => innerEnd.promise),
          late: outerEnd.promise.then(() => enter(noQuery)),
        }),
      );
      await assert.rejects(takeTurn(0), LockBusy);
      outerEnd.settle(undefined);
      await assert.rejects(late, LockBusy);
      innerEnd.settle(undefined);
      await inner;
      assert.deepEqual(await servers.keys(), []);
    });

    it("lets nobody in again once it is lost", async () => {
      const work = async ({ lost }: Lock) => {
        await servers.redis.send("SET", "job", "another owner");
        await waitUntil(() => lost.aborted);
        await withLock(servers.redis, "job", noQuery, { reentrant: true });
      };
      await assert.rejects(hold(work, 1_000), LockLost);
    });

    function delayNextReply(test: TestContext, condition: () => Promise<boolean>) {
      const { router } = servers.redis.client;
      const send = router.send.bind(router);
      const delayed: typeof send = async (...words) => {
        const reply = await send(...words);
        await waitUntil(condition);
        return reply;
      };
      test.mock.method(router, "send", delayed, { times: 1 });
    }

    it("isn't lost because its grant arrives late", async (test) => {
      delayNextReply(test, async () => Number(await servers.redis.send("PTTL", "job")) < 500);
      await hold(() => assert.rejects(takeTurn(1_000), LockBusy), 2_000);
    });

    it("stops waiting when its signal aborts", async () => {
      await hold(async () => {
        const abort = new AbortController();
        const options = { waitMs: LONG_MS, signal: abort.signal };
        const waiter = withLock(servers.redis, "job", noQuery, options);
        const waiters = async () => field(await servers.redis.send("LOCK.INFO", "job"), "waiters");
        await waitUntil(async () => (await waiters()) === 1);
        abort.abort();
        await assert.rejects(waiter, { name: "AbortError" });
        await waitUntil(async () => (await waiters()) === 0);
      });
      await takeTurn(0);
    });
  });
}
