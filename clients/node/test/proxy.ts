// Stands between a client and its server, to lose a reply or to play an outage.

import { once } from "node:events";
import { type AddressInfo, connect, createServer, type Socket } from "node:net";
import { HOST } from "./servers.js";

export class Proxy {
  url = "";
  lost = 0;
  readonly #listener;
  readonly #sockets = new Set<Socket>();
  #doomed: string | undefined;
  #state: "up" | "down" | "silent" = "up";

  private constructor(serverPort: number) {
    this.#listener = createServer({ noDelay: true }, (client) => {
      if (this.#state === "down") client.destroy();
      else this.#join(client, connect({ host: HOST, port: serverPort, noDelay: true }));
    });
  }

  static async start(serverPort: number): Promise<Proxy> {
    const proxy = new Proxy(serverPort);
    await once(proxy.#listener.listen(0, HOST), "listening");
    proxy.url = `redis://${HOST}:${(proxy.#listener.address() as AddressInfo).port}`;
    return proxy;
  }

  /** The server runs the next such command, and then the connection ends. */
  loseReplyTo(command: string): void {
    this.#doomed = command;
  }

  go(state: "up" | "down" | "silent"): void {
    this.#state = state;
    for (const socket of this.#sockets) {
      if (state === "down") socket.destroy();
      else if (state === "silent") socket.pause();
      else socket.resume();
    }
  }

  async close(): Promise<void> {
    this.go("down");
    await once(this.#listener.close(), "close");
  }

  #join(client: Socket, server: Socket): void {
    let isDoomed = false;
    client.on("data", (data) => {
      if (this.#doomed && data.includes(this.#doomed)) [isDoomed, this.#doomed] = [true, undefined];
      server.write(data);
    });
    server.on("data", (data) => {
      if (!isDoomed) client.write(data);
      else {
        this.lost++;
        client.destroy();
        server.destroy();
      }
    });
    for (const socket of [client, server]) {
      this.#sockets.add(socket);
      if (this.#state === "silent") socket.pause();
      socket.on("error", () => undefined);
      socket.on("close", () => {
        this.#sockets.delete(socket);
        client.destroy();
        server.destroy();
      });
    }
  }
}
