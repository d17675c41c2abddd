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
    tls_port: int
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
    *options: Argument,
    cluster: bool = False,
    module: bool = True,
    sentinel: str | None = None,
    certificate: Path | None = None,
    name: str = os.environ.get("REDIS_SERVER", "redis-server"),
) -> Iterator[Server]:
    """With `sentinel`, the text of its config file, the server is a Sentinel."""
    program = shutil.which(name)
    library = Path(os.environ.get("CACHEGUARD_LIB", REPOSITORY / "target/release/libcacheguard.so"))
    if program is None:
        raise StartError(f"{name} is not a program: install Redis, or set REDIS_SERVER")
    if not library.is_file():
        raise StartError(f"{library} is missing: run `make build`, or set CACHEGUARD_LIB")

    for _ in range(5):
        with tempfile.TemporaryDirectory(prefix="cacheguard-") as directory, ExitStack() as stack:
            port, bus_port, tls_port = free_ports()
            config = Path(directory, "config")
            config.write_text(sentinel or 'save ""')
            command = [program, str(config), *(["--sentinel"] if sentinel else [])]
            command += ["--bind", HOST, "--port", str(port), "--dir", directory, *map(str, options)]
            if module and not sentinel:
                command += ["--loadmodule", str(library.resolve())]
            if cluster:
                command += ["--cluster-enabled", "yes", "--cluster-port", str(bus_port)]
            if certificate:
                command += ["--tls-port", str(tls_port), "--tls-auth-clients", "no"]
                command += ["--tls-key-file", str(certificate.with_name("key.pem"))]
                command += ["--tls-cert-file", str(certificate)]
                command += ["--tls-ca-cert-file", str(certificate)]
            log = Path(directory, "log")
            output = stack.enter_context(log.open("w"))
            # In its own process group, so that Ctrl-C lets the clients finish before it stops.
            process = subprocess.Popen(command, stdout=output, stderr=output, process_group=0)
            stack.callback(process.wait)
            stack.callback(process.kill)
            if _became_ready(process, log):
                client = stack.enter_context(Redis(HOST, port, socket_timeout=30))
                yield Server(port, bus_port, tls_port, Path(directory), client, process)
                return
            failure = log.read_text()
        # Another process can take a port between our choosing it and the server's binding it.
        if "Address already in use" not in failure:
            break
    raise StartError(f"{name} did not start:\n{failure}")


@contextmanager
def running_cluster(
    *options: Argument, prepare: Callable[[Server], object] = lambda _: None, **kind: Any
) -> Iterator[list[Server]]:
    """`prepare` is given each node before they meet."""
    with (
        running_server(*options, cluster=True, **kind) as first,
        running_server(*options, cluster=True, **kind) as second,
    ):
        for index, node in enumerate((first, second)):
            prepare(node)
            node.send("CLUSTER", "SET-CONFIG-EPOCH", index + 1)
            node.send("CLUSTER", "ADDSLOTSRANGE", index * 8192, index * 8192 + 8191)
        first.send("CLUSTER", "MEET", HOST, second.port, second.bus_port)
        wait_until(lambda: b"cluster_state:ok" in first.send("CLUSTER", "INFO"))
        wait_until(lambda: b"cluster_state:ok" in second.send("CLUSTER", "INFO"))
        yield [first, second]


def make_certificate(folder: Path) -> Path:
    """It is for a name alone, so a client that uses a server's IP address is refused."""
    certificate = folder / "certificate.pem"
    command = ["openssl", "req", "-x509", "-newkey", "rsa:2048", "-nodes", "-subj", "/CN=localhost"]
    command += ["-addext", "subjectAltName=DNS:localhost", "-keyout", str(folder / "key.pem")]
    subprocess.run([*command, "-out", certificate], check=True, capture_output=True)
    return certificate


def free_ports() -> list[int]:
    with ExitStack() as stack:
        return [
            stack.enter_context(socket.create_server((HOST, 0))).getsockname()[1] for _ in "123"
        ]


def _became_ready(process: subprocess.Popen[bytes], log: Path) -> bool:
    signs = re.compile(r"Ready to accept|\+monitor")
    wait_until(lambda: process.poll() is not None or signs.search(log.read_text()))
    return process.poll() is None
