// Throwaway servers on loopback.

import { spawn } from "node:child_process";
import { once } from "node:events";
import { existsSync } from "node:fs";
import { mkdtemp, rm, writeFile } from "node:fs/promises";
import { type AddressInfo, createServer } from "node:net";
import { tmpdir } from "node:os";
import { join, resolve } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";
import { createClient } from "redis";

export const HOST = "127.0.0.1";

const PROGRAM = process.env.REDIS_SERVER ?? "redis-server";
const LIBRARY = resolve(
  process.env.CACHEGUARD_LIB ?? join(__dirname, "../../../../target/release/libcacheguard.so"),
);

export interface Server {
  url: string;
  port: number;
  busPort: number;
  directory: string;
  send(...command: (string | number)[]): Promise<unknown>;
  signal(name: NodeJS.Signals): void;
  stop(): Promise<void>;
}

export interface ServerOptions {
  cluster?: boolean;
  module?: boolean;
  /** The text of its config file, if it is to be a Sentinel. */
  sentinel?: string;
  more?: (string | number)[];
}

export async function waitUntil(
  condition: () => boolean | Promise<boolean>,
  ms = 30_000,
): Promise<void> {
  const deadline = performance.now() + ms;
  while (!(await condition())) {
    if (performance.now() > deadline)
      throw new Error(`Still false after ${ms} ms: ${String(condition)}`);
    await sleep(10);
  }
}

export async function startServer(wanted: ServerOptions = {}, attempts = 5): Promise<Server> {
  if (!existsSync(LIBRARY))
    throw new Error(`${LIBRARY} is missing: run \`make build\`, or set CACHEGUARD_LIB`);
  const [port, busPort] = await Promise.all([freePort(), freePort()]);
  const directory = await mkdtemp(join(tmpdir(), "cacheguard-"));
  const { cluster, sentinel, module = !sentinel, more = [] } = wanted;
  const config = join(directory, "config");
  await writeFile(config, sentinel ?? 'save ""');
  const options = [config, ...(sentinel ? ["--sentinel"] : []), ...more];
  options.push("--bind", HOST, "--port", port, "--dir", directory);
  if (module) options.push("--loadmodule", LIBRARY);
  if (cluster) options.push("--cluster-enabled", "yes", "--cluster-port", busPort);

  const child = spawn(PROGRAM, options.map(String));
  let log = "";
  let closed = false;
  for (const stream of [child.stdout, child.stderr])
    stream.on("data", (text) => (log += String(text)));
  child.on("error", (error) => (log += error.message));
  child.on("close", () => (closed = true));
  const kill = () => child.kill("SIGKILL");
  process.once("exit", kill);
  const remove = async () => {
    kill();
    process.off("exit", kill);
    await waitUntil(() => closed);
    await rm(directory, { recursive: true });
  };

  const isReady = () => /Ready to accept|\+monitor/.test(log);
  await waitUntil(() => closed || isReady());
  if (!isReady()) {
    await remove();
    // Another process can take a port between our choosing it and the server's binding it.
    if (log.includes("Address already in use") && attempts > 1)
      return startServer(wanted, attempts - 1);
    throw new Error(`${PROGRAM} did not start:\n${log}`);
  }

  const url = `redis://${HOST}:${port}`;
  const client = await createClient({ url, RESP: 2 })
    .on("error", () => undefined)
    .connect();
  return {
    url,
    port,
    busPort,
    directory,
    send: (...command) => client.sendCommand(command.map(String)),
    signal: (name) => child.kill(name),
    stop() {
      client.destroy();
      return remove();
    },
  };
}

export async function formCluster(first: Server, second: Server): Promise<void> {
  for (const [index, node] of [first, second].entries()) {
    await node.send("CLUSTER", "SET-CONFIG-EPOCH", index + 1);
    await node.send("CLUSTER", "ADDSLOTSRANGE", index * 8192, index * 8192 + 8191);
  }
  await first.send("CLUSTER", "MEET", HOST, second.port, second.busPort);
  for (const node of [first, second]) {
    await waitUntil(async () =>
      String(await node.send("CLUSTER", "INFO")).includes("cluster_state:ok"),
    );
  }
}

export async function freePort(): Promise<number> {
  const listener = createServer().listen(0, HOST);
  await once(listener, "listening");
  const { port } = listener.address() as AddressInfo;
  await once(listener.close(), "close");
  return port;
}
