// `cacheguard follow`, for one run's table.

import { execFile, spawn } from "node:child_process";
import { once } from "node:events";
import { mkdtemp, rm, writeFile } from "node:fs/promises";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { promisify } from "node:util";
import type { Place } from "./shop.js";

const TOOL = process.env.CACHEGUARD_TOOL ?? "cacheguard";

/** Gives the way to stop it. */
export async function startFollower({
  redis,
  database,
  table,
}: Place): Promise<() => Promise<void>> {
  const folder = await mkdtemp(join(tmpdir(), "cacheguard-"));
  const file = join(folder, "follow.toml");
  const lines = [`database = "${database}"`, `name = "${table}"`, "[[table]]", `name = "${table}"`];
  await writeFile(file, [...lines, 'keys = ["goods:{id}"]'].join("\n"));
  const words = ["follow", file, "--url", redis];
  await promisify(execFile)(TOOL, [...words, "--setup"]);
  const child = spawn(TOOL, words);
  const stop = () => child.kill();
  process.once("exit", stop);
  await once(child.stderr, "data");
  return async () => {
    process.off("exit", stop);
    stop();
    await once(child, "exit");
    await rm(folder, { recursive: true });
  };
}
