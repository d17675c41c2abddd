"""The servers that scenarios share. Each kind has another way to log in."""

from contextlib import contextmanager
from dataclasses import dataclass

from redis import exceptions

from local_server import HOST, REPOSITORY, Server, running_cluster, running_server, wait_until

PASSWORD = "opensesame"
#: For a cluster with TLS.
WITH_NAMES = ("--tls-cluster", "yes", "--cluster-announce-hostname", "localhost")
WITH_NAMES += ("--cluster-preferred-endpoint-type", "hostname")


@dataclass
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
            self.send_to_all("REPLICAOF", "NO", "ONE")
        self.send_to_all("CLIENT", "UNPAUSE")
        self.send_to_all("CONFIG", "SET", "maxmemory", 0, "min-replicas-to-write", 0, "save", "")
        self.send_to_all("CONFIG", "SET", "cacheguard.policies", "", "cacheguard.deny-callers", "")
        self.send_to_all("CONFIG", "SET", "cacheguard.late-fill-ms", 30_000)
        self.send_to_all("CONFIG", "SET", "cacheguard.auto-limit", "no")
        # On a busy machine a fill's AGE can reach back to the flush below.
        self.send_to_all("CONFIG", "SET", "cacheguard.suspect-ms", 60_000)
        self.send_to_all("CONFIG", "SET", "slowlog-log-slower-than", 0, "slowlog-max-len", 10_000)
        for command in (["FLUSHALL"], ["CACHE.RESETSTATS"], ["SLOWLOG", "RESET"]):
            self.send_to_all(*command)

    def become_a_replica(self):
        """A replica of itself never syncs, so it keeps its data."""
        for node in self.primaries:
            node.send("REPLICAOF", HOST, node.port)

    def fail_to_save(self):
        """A snapshot can't be renamed over a directory."""
        for node in self.primaries:
            (node.directory / "dump.rdb").mkdir(exist_ok=True)
            node.send("CONFIG", "SET", "save", "3600 1000000")
            node.send("BGSAVE")
            wait_until(lambda node=node: not node.client.info()["rdb_bgsave_in_progress"])


def _require_login(node, user):
    """The harness's own connection stays logged in. Any other user has the rights in the docs."""
    rights = ["~*", "&*", "+@all"] if user == "default" else _documented_rights()
    node.send("ACL", "SETUSER", user, "resetpass", "on", f">{PASSWORD}", *rights)
    if user != "default":
        node.send("ACL", "SETUSER", "default", "off")


def _documented_rights():
    lines = (REPOSITORY / "docs/operations.md").read_text().splitlines()
    return next(line for line in lines if line.startswith("user library ")).split()[4:]


@contextmanager
def open_server(_certificate):
    with running_server() as server, running_server() as standby:
        yield Deployment([server], {"url": server.url}, standby)


@contextmanager
def tls_server(certificate):
    with running_server(certificate=certificate) as server:
        _require_login(server, "app")
        yield Deployment([server], {"url": f"rediss://app:{PASSWORD}@localhost:{server.tls_port}"})


@contextmanager
def sentinel(certificate):
    with running_server(certificate=certificate) as server:
        _require_login(server, "default")
        config = ["tls-replication yes", "user watcher on >other &* +@all"]
        config += ["sentinel resolve-hostnames yes", "sentinel announce-hostnames yes"]
        config += [f"sentinel monitor main localhost {server.tls_port} 1"]
        config += [f"sentinel auth-pass main {PASSWORD}"]
        with running_server(sentinel="\n".join(config), certificate=certificate) as watcher:
            watcher.send("ACL", "SETUSER", "default", "off")
            login = "sentinel_username=watcher&sentinel_password=other"
            url = f"rediss://:{PASSWORD}@localhost:{watcher.tls_port}?{login}"
            yield Deployment([server], {"url": url, "sentinel": "main"})


@contextmanager
def cluster(certificate):
    with running_cluster(*WITH_NAMES, certificate=certificate) as nodes:
        for node in nodes:
            _require_login(node, "app")
        url = f"rediss://app:{PASSWORD}@localhost:{nodes[0].tls_port}"
        yield Deployment(nodes, {"url": url, "cluster": True})


KINDS = {"open": open_server, "tls": tls_server, "sentinel": sentinel, "cluster": cluster}
