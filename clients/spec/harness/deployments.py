"""The servers that the scenarios run on. Each kind has another way to log in."""

import subprocess
from contextlib import contextmanager
from dataclasses import dataclass

from redis import exceptions

from local_server import HOST, Server, free_ports, running_cluster, running_server

_PASSWORD = "opensesame"


@dataclass(frozen=True)
class Deployment:
    primaries: list[Server]
    #: What a driver connects to.
    address: dict
    #: What the proxy can fail over to.
    standby: Server | None = None

    def send(self, *command):
        """To the primary that has the key."""
        *others, last = self.primaries
        for node in others:
            try:
                return node.send(*command)
            except exceptions.MovedError:
                continue
        return last.send(*command)

    def send_to_all(self, *command):
        return [node.send(*command) for node in self.primaries]

    def reset(self):
        if self.standby:
            self.standby.send("FLUSHALL")
        self.send_to_all("CONFIG", "SET", "maxmemory", 0, "min-replicas-to-write", 0)
        self.send_to_all("CONFIG", "SET", "cacheguard.policies", "", "cacheguard.deny-callers", "")
        self.send_to_all("CONFIG", "SET", "cacheguard.late-fill-ms", 30_000)
        # On a busy machine a fill's AGE can reach back to the flush below.
        self.send_to_all("CONFIG", "SET", "cacheguard.suspect-ms", 60_000)
        self.send_to_all("CONFIG", "SET", "slowlog-log-slower-than", 0, "slowlog-max-len", 10_000)
        for command in (["FLUSHALL"], ["CACHE.RESETSTATS"], ["SLOWLOG", "RESET"]):
            self.send_to_all(*command)


def make_certificate(folder):
    certificate = folder / "certificate.pem"
    command = ["openssl", "req", "-x509", "-newkey", "rsa:2048", "-nodes", "-subj", "/CN=localhost"]
    command += ["-addext", "subjectAltName=DNS:localhost", "-keyout", folder / "key.pem"]
    subprocess.run([*command, "-out", certificate], check=True, capture_output=True)
    return certificate


def _require_login(node, user):
    """The harness's own connection stays logged in."""
    node.send("ACL", "SETUSER", user, "resetpass", "on", f">{_PASSWORD}", "~*", "&*", "+@all")
    if user != "default":
        node.send("ACL", "SETUSER", "default", "off")


@contextmanager
def open_server(_certificate):
    with running_server() as server, running_server() as standby:
        yield Deployment([server], {"url": server.url}, standby)


@contextmanager
def tls_server(certificate):
    with running_server() as server:
        files = ["tls-cert-file", certificate, "tls-key-file", certificate.with_name("key.pem")]
        port = free_ports()[0]
        server.send("CONFIG", "SET", *map(str, files), "tls-auth-clients", "no", "tls-port", port)
        _require_login(server, "app")
        yield Deployment([server], {"url": f"rediss://app:{_PASSWORD}@localhost:{port}"})


@contextmanager
def sentinel(_certificate):
    with running_server() as server:
        _require_login(server, "default")
        config = f"sentinel monitor main {HOST} {server.port} 1\n"
        with running_server(sentinel=f"{config}sentinel auth-pass main {_PASSWORD}") as watcher:
            url = f"redis://:{_PASSWORD}@{HOST}:{watcher.port}"
            yield Deployment([server], {"url": url, "sentinel": "main"})


@contextmanager
def cluster(_certificate):
    with running_cluster() as nodes:
        for node in nodes:
            _require_login(node, "app")
        url = f"redis://app:{_PASSWORD}@{HOST}:{nodes[0].port}"
        yield Deployment(nodes, {"url": url, "cluster": True})


KINDS = {"open": open_server, "tls": tls_server, "sentinel": sentinel, "cluster": cluster}
