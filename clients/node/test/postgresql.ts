// A throwaway PostgreSQL on loopback.

import { execFile, spawn } from "node:child_process";
import { once } from "node:events";
import { existsSync, readdirSync } from "node:fs";
import { chown, mkdtemp, rm } from "node:fs/promises";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { promisify } from "node:util";
import { freePort, HOST, waitUntil } from "./servers.js";

const DEBIANS = "/usr/lib/postgresql";
// It refuses to run as root.
const USER = process.getuid?.() === 0 ? { uid: 65_534, gid: 65_534 } : undefined;

function program(name: string): string {
  const [version] = existsSync(DEBIANS) ? readdirSync(DEBIANS) : [];
  return version ? join(DEBIANS, version, "bin", name) : name;
}

export async function startPostgresql(
  ...options: string[]
): Promise<{ url: string; stop: () => Promise<void> }> {
  const [port, cwd] = await Promise.all([freePort(), mkdtemp(join(tmpdir(), "cacheguard-"))]);
  if (USER) await chown(cwd, USER.uid, USER.gid);
  const setUp = ["--no-sync", "--no-locale", "--auth=trust", "--username=shop", "data"];
  await promisify(execFile)(program("initdb"), setUp, { cwd, ...USER });
  const words = ["-D", "data", "-F", "-k", cwd, "-h", HOST, "-p", `${port}`, ...options];
  const child = spawn(program("postgres"), words, { cwd, ...USER });
  const kill = () => child.kill("SIGQUIT");
  process.once("exit", kill);
  let log = "";
  child.stderr.on("data", (text) => (log += String(text)));
  await waitUntil(() => log.includes("ready to accept") || child.exitCode !== null);
  if (child.exitCode !== null) throw new Error(`PostgreSQL did not start:\n${log}`);
  return {
    url: `postgresql://shop@${HOST}:${port}/postgres`,
    async stop() {
      kill();
      await once(child, "exit");
      await rm(cwd, { recursive: true });
    },
  };
}
