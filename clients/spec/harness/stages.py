"""Servers that one scenario has for itself, since it changes them. Their methods are its events."""

import os
import signal
from contextlib import closing, suppress

import pytest
from redis import exceptions

from deployments import WITH_NAMES, Deployment
from local_server import HOST, running_cluster, running_server, wait_until
from proxy import Proxy

# Nothing fails over unless the scenario says so.
_OPTIONS = ("--repl-diskless-sync-delay", 0, "--cluster-node-timeout", 60_000)


def _says(node, text, *command):
    """A Sentinel closes the connections of a server that it promotes."""

    def holds():
        with suppress(exceptions.ConnectionError):
            return text in str(node.send(*command))

    wait_until(holds)


def _id(node):
    return node.send("CLUSTER", "MYID").decode()


def _valkey():
    name = os.environ.get("VALKEY_SERVER")
    return {"name": name} if name else pytest.skip("VALKEY_SERVER is not set")


class _Stage(Deployment):
    def __init__(self, stack, primaries, address):
        super().__init__(primaries, address)
        self._stack = stack
        #: The primary that the events are about. In a cluster it has the keys with {b}.
        self._first = primaries[0]

    def reset(self):
        pass

    def crash(self):
        self._first.process.kill()

    def freeze(self):
        self._first.process.send_signal(signal.SIGSTOP)

    def catch_up(self):
        offset = self._first.client.info()["master_repl_offset"]
        wait_until(lambda: self._replica.client.info()["slave_repl_offset"] >= offset)

    def _await_promotion(self):
        _says(self._replica, "master", "ROLE")
        self.primaries[0] = self._replica


class UnderSentinels(_Stage):
    """A primary, the replica that a failover promotes, and one that is never done following it."""

    def __init__(self, stack, _certificate, **program):
        primary, self._replica, slow = (
            stack.enter_context(running_server(*_OPTIONS, **program)) for _ in range(3)
        )
        for replica in (self._replica, slow):
            replica.send("REPLICAOF", HOST, primary.port)
            _says(replica, "connected", "ROLE")
        slow.send("CONFIG", "SET", "replica-priority", 0, "masterauth", "wrong")
        self._watch = f"sentinel monitor main {HOST} {primary.port} 1"
        self._sentinel = stack.enter_context(running_server(sentinel=self._watch, **program))
        wait_until(
            lambda: str(self._sentinel.send("SENTINEL", "REPLICAS", "main")).count("'ok'") == 2
        )
        super().__init__(stack, [primary], {"url": self._sentinel.url, "sentinel": "main"})

    def add_a_sentinel(self):
        self._other = self._stack.enter_context(running_server(sentinel=self._watch))
        _says(self._sentinel, str(self._other.port), "SENTINEL", "SENTINELS", "main")

    def move_to_the_other_sentinel(self):
        """It is told by hand that the replica is the primary."""
        self._sentinel.process.kill()
        self._replica.send("REPLICAOF", "NO", "ONE")
        self._other.send("SENTINEL", "REMOVE", "main")
        self._other.send("SENTINEL", "MONITOR", "main", HOST, self._replica.port, 1)
        self._await_promotion()

    def add_a_wrong_sentinel(self):
        """It comes first, and names the replica."""
        self._replica.send("ACL", "SETUSER", "blind", "on", ">blind", "+ping")
        config = f"sentinel monitor main {HOST} {self._replica.port} 2\n"
        config += "sentinel auth-user main blind\nsentinel auth-pass main blind"
        wrong = self._stack.enter_context(running_server(sentinel=config))
        self.address["url"] = f"{wrong.url} {self.address['url']}"

    def stop_replicating(self):
        self._replica.send("REPLICAOF", HOST, self._replica.port)

    def keep_the_old_primary(self):
        """Sentinel would make it a replica some seconds after a failover."""
        self._first.send("ACL", "SETUSER", "default", "-slaveof", "-replicaof")

    def begin_failing_over(self):
        self._sentinel.send("SENTINEL", "FAILOVER", "main")

    def fail_over(self, *how):
        self._sentinel.send("SENTINEL", "FAILOVER", "main", *how)
        self._await_promotion()
        _says(
            self._sentinel, str(self._replica.port), "SENTINEL", "GET-MASTER-ADDR-BY-NAME", "main"
        )

    def demote(self):
        self._first.send("REPLICAOF", HOST, self._replica.port)


class Cluster(_Stage):
    """Two primaries. The first has the keys with {b}, and the second those with {a}."""

    def __init__(self, stack, _certificate, *options, **program):
        self._options, self._program = (*_OPTIONS, *options), program
        self._buses, self._has_tls = {}, "certificate" in program
        self._stack = stack
        nodes = stack.enter_context(
            running_cluster(*self._options, prepare=self._prepare, **program)
        )
        self._members = list(nodes)
        url = f"rediss://localhost:{nodes[0].tls_port}" if self._has_tls else nodes[0].url
        super().__init__(stack, nodes, {"url": url, "cluster": True})

    def _prepare(self, node):
        """The others reach it through a proxy, so that it can be cut off."""
        bus = self._buses[node.port] = self._stack.enter_context(closing(Proxy(node.bus_port)))
        node.send("CONFIG", "SET", "cluster-announce-bus-port", bus.port)

    def _join(self):
        options = running_server(*self._options, cluster=True, **self._program)
        node = self._stack.enter_context(options)
        self._prepare(node)
        for other in self._members:
            node.send("CLUSTER", "MEET", HOST, other.port, other.bus_port)
        for other in self._members:
            _says(other, _id(node), "CLUSTER", "NODES")
            _says(node, _id(other), "CLUSTER", "NODES")
        self._members.append(node)
        _says(node, "cluster_state:ok", "CLUSTER", "INFO")
        return node

    def add_a_replica(self):
        self._replica = self._join()
        self._replica.send("CLUSTER", "REPLICATE", _id(self._first))
        _says(self._replica, "connected", "ROLE")
        for node in self._members:
            _says(node, "slave", "CLUSTER", "NODES")

    def fail_over(self, *how):
        self._replica.send("CLUSTER", "FAILOVER", *how)
        self._await_promotion()

    def cut_off(self):
        """Clients still reach it. A message of the cluster has its sender's id at byte 40."""
        name = _id(self._first).encode()
        self._buses[self._first.port].go_down()
        for bus in self._buses.values():
            bus.refuses = lambda message: message[40:80] == name
        self._first.send("CONFIG", "SET", "cluster-node-timeout", 200)
        _says(self._first, "cluster_state:fail", "CLUSTER", "INFO")

    def add_a_primary(self):
        """It has no slots."""
        self.primaries.append(self._join())

    def begin_moving(self):
        """The slot of {b}, from the first primary to the last."""
        self._slot, self._target = self._first.send("CLUSTER", "KEYSLOT", "b"), self.primaries[-1]
        self._target.send("CLUSTER", "SETSLOT", self._slot, "IMPORTING", _id(self._first))
        self._first.send("CLUSTER", "SETSLOT", self._slot, "MIGRATING", _id(self._target))

    def move_keys(self, part=""):
        port = self._target.tls_port if self._has_tls else self._target.port
        for key in self._first.send("CLUSTER", "GETKEYSINSLOT", self._slot, 1000):
            if part.encode() in key:
                self._first.send("MIGRATE", HOST, port, key, 0, 30_000)

    def end_moving(self):
        self.move_keys()
        for node in reversed(self.primaries):
            node.send("CLUSTER", "SETSLOT", self._slot, "NODE", _id(self._target))

    def hold_the_second(self):
        self.primaries[1].send("CLIENT", "PAUSE", 60_000, "WRITE")

    def move_back_and_release(self, held, how):
        """The slot of {a} goes to the first primary, before the second runs what it has held."""
        first, second = self.primaries
        wait_until(lambda: second.client.info()["blocked_clients"] >= int(held))
        slot = first.send("CLUSTER", "KEYSLOT", "a")
        first.send("CLUSTER", "SETSLOT", slot, "IMPORTING", _id(second))
        second.send("CLUSTER", "SETSLOT", slot, "MIGRATING", _id(first))
        keys = second.send("CLUSTER", "GETKEYSINSLOT", slot, 1000)
        at_once = second.client.pipeline(transaction=False)
        at_once.execute_command("CLIENT", "UNPAUSE")
        at_once.execute_command("MIGRATE", HOST, first.port, "", 0, 30_000, "KEYS", *keys)
        if how == "wholly":
            at_once.execute_command("CLUSTER", "SETSLOT", slot, "NODE", _id(first))
        at_once.execute()
        if how == "wholly":
            first.send("CLUSTER", "SETSLOT", slot, "NODE", _id(first))

    def name_the_second(self):
        self.address["url"] = self.primaries[1].url

    def remove_the_first(self, how):
        """The second takes its slots."""
        name = _id(self._first)
        if how == "crashed":
            self.crash()
        else:
            self._buses[self._first.port].go_down()
            self._first.send("FLUSHALL")
            self._first.send("CLUSTER", "RESET", "HARD")
        self.primaries.pop(0)
        self.send_to_all("CLUSTER", "FORGET", name)
        self.send_to_all("CLUSTER", "ADDSLOTSRANGE", 0, 8191)


def _one_server(*options, **kind):
    def start(stack, _certificate):
        server = stack.enter_context(running_server(*options, **kind))
        return _Stage(stack, [server], {"url": server.url})

    return start


STAGES = {
    "sentinels": UnderSentinels,
    "valkey-sentinels": lambda *given: UnderSentinels(*given, **_valkey()),
    "cluster": Cluster,
    "named-cluster": lambda stack, it: Cluster(stack, it, *WITH_NAMES, certificate=it),
    "valkey-cluster": lambda *given: Cluster(*given, "--cluster-databases", 4, **_valkey()),
    "server-without-hello": _one_server("--rename-command", "HELLO", ""),
    "server-without-the-module": _one_server(module=False),
}
