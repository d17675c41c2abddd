"""Throwaway servers on loopback, for the tests, the benchmark and the demo."""

import os
import re
import shutil
import socket
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from redis import Redis

from cacheguard.connections import Argument

REPOSITORY = Path(__file__).resolve().parents[3]
HOST = "127.0.0.1"


class StartError(Exception):
    pass


@dataclass(frozen=True)
class Server:
    port: int
    bus_port: int
    directory: Path
    client: Any
    process: subprocess.Popen[bytes]

    @property
    def url(self) -> str:
        return f"redis://{HOST}:{self.port}"

    def send(self, *command: Argument) -> Any:
        return self.client.execute_command(*command)


def wait_until(condition: Callable[[], object], seconds: float = 30) -> None:
    deadline = time.monotonic() + seconds
    while not condition():
        if time.monotonic() > deadline:
            raise TimeoutError(f"The condition was still false after {seconds} seconds")
        time.sleep(0.01)


@contextmanager
def running_server(
    *options: Argument, cluster: bool = False, module: bool = True, sentinel: str | None = None
) -> Iterator[Server]:
    """With `sentinel`, the text of its config file, the server is a Sentinel."""
    name = os.environ.get("REDIS_SERVER", "redis-server")
    program = shutil.which(name)
    library = Path(os.environ.get("CACHEGUARD_LIB", REPOSITORY / "target/release/libcacheguard.so"))
    if program is None:
        raise StartError(f"{name} is not a program: install Redis, or set REDIS_SERVER")
    if not library.is_file():
        raise StartError(f"{library} is missing: run `make build`, or set CACHEGUARD_LIB")

    for _ in range(5):
        with tempfile.TemporaryDirectory(prefix="cacheguard-") as directory, ExitStack() as stack:
            port, bus_port = free_ports()
            config = Path(directory, "config")
            config.write_text(sentinel or 'save ""')
            command = [program, str(config), *(["--sentinel"] if sentinel else [])]
            command += ["--bind", HOST, "--port", str(port), "--dir", directory, *map(str, options)]
            if module and not sentinel:
                command += ["--loadmodule", str(library.resolve())]
            if cluster:
                command += ["--cluster-enabled", "yes", "--cluster-port", str(bus_port)]
            log = Path(directory, "log")
            output = stack.enter_context(log.open("w"))
            # In its own process group, so that Ctrl-C lets the clients finish before it stops.
            process = subprocess.Popen(command, stdout=output, stderr=output, process_group=0)
            stack.callback(process.wait)
            stack.callback(process.kill)
            if _became_ready(process, log):
                client = stack.enter_context(Redis(HOST, port, socket_timeout=30))
                yield Server(port, bus_port, Path(directory), client, process)
                return
            failure = log.read_text()
        # Another process can take a port between our choosing it and the server's binding it.
        if "Address already in use" not in failure:
            break
    raise StartError(f"{name} did not start:\n{failure}")


@contextmanager
def running_cluster(*options: Argument) -> Iterator[list[Server]]:
    with (
        running_server(*options, cluster=True) as first,
        running_server(*options, cluster=True) as second,
    ):
        for index, node in enumerate((first, second)):
            node.send("CLUSTER", "SET-CONFIG-EPOCH", index + 1)
            node.send("CLUSTER", "ADDSLOTSRANGE", index * 8192, index * 8192 + 8191)
        first.send("CLUSTER", "MEET", HOST, second.port, second.bus_port)
        wait_until(lambda: b"cluster_state:ok" in first.send("CLUSTER", "INFO"))
        wait_until(lambda: b"cluster_state:ok" in second.send("CLUSTER", "INFO"))
        yield [first, second]


def free_ports() -> tuple[int, int]:
    with socket.create_server((HOST, 0)) as first, socket.create_server((HOST, 0)) as second:
        return first.getsockname()[1], second.getsockname()[1]


def _became_ready(process: subprocess.Popen[bytes], log: Path) -> bool:
    signs = re.compile(r"Ready to accept|\+monitor")
    wait_until(lambda: process.poll() is not None or signs.search(log.read_text()))
    return process.poll() is None
