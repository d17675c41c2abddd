"""Ways to reach Redis, and mistakes in them."""

from contextlib import closing

import pytest
import redis as redis_py
import redis.asyncio
from redis import exceptions

from cacheguard import Connections, Delivery
from deployment import LONG_MS
from helpers import no_query
from local_server import HOST, make_certificate, running_server
from proxy import Proxy


def assert_works(face, redis):
    cache = face.Cache(redis, ttl_ms=LONG_MS, local_entries=1)
    cache.invalidate("k")
    assert cache.get_or_load("k", lambda: b"\xff") == b"\xff"
    assert [cache.get_or_load("k", no_query) for _ in range(2)] == [b"\xff"] * 2
    assert redis.send("STRLEN", "k") == 1


@pytest.fixture(scope="module")
def guarded(tmp_path_factory):
    folder = tmp_path_factory.mktemp("tls")
    certificate, path = make_certificate(folder), folder / "socket"
    with running_server("--unixsocket", path, certificate=certificate) as server:
        server.send("ACL", "SETUSER", "app", "on", ">p@ss word", "~*", "+@all", "-@dangerous")
        server.send("CONFIG", "SET", "requirepass", "secret")
        yield server, server.tls_port, certificate, path


def test_tls_users_passwords_and_sockets(face, guarded):
    server, port, certificate, path = guarded
    own = {"username": "app", "password": "p@ss word", "ssl": True, "ssl_ca_certs": certificate}
    for source in (
        f"rediss://app:p%40ss%20word@localhost:{port}/2?ssl_ca_certs={certificate}",
        f" redis://:secret@{HOST}:{server.port}\r\n",
        f"unix://{path}?password=secret",
        redis_py.Redis("localhost", port, **own),
        redis_py.asyncio.Redis(host="localhost", port=port, **own),
        redis_py.Redis(unix_socket_path=str(path), password="secret"),
    ):
        assert_works(face, face.connect(source))


def test_a_wrong_password_or_certificate_is_an_error(face, guarded):
    server, port, _, _ = guarded
    wrong = face.connect(f"redis://:wrong@{HOST}:{server.port}")
    with pytest.raises(exceptions.AuthenticationError):
        face.Cache(wrong, ttl_ms=LONG_MS, on_outage="load").get_or_load("k", no_query)
    untrusted = face.connect(f"rediss://:secret@localhost:{port}")
    with pytest.raises(exceptions.ConnectionError, match="certificate"):
        face.Cache(untrusted, ttl_ms=LONG_MS).get_or_load("k", no_query)


def test_a_client_that_decodes_replies_mangles_nothing(face, servers):
    kind = redis_py.RedisCluster if servers.address["cluster"] else redis_py.Redis
    with kind(host=HOST, port=servers.nodes[0].port, decode_responses=True) as own:
        assert_works(face, face.connect(own))
    address = servers.address | {"url": servers.address["url"] + "?decode_responses=True"}
    assert_works(face, face.connect(**address))


def test_a_cluster_that_is_taken_for_one_server_says_so(face, cluster):
    cache = face.Cache(face.connect(cluster.nodes[0].url), ttl_ms=LONG_MS)
    with pytest.raises(exceptions.MovedError) as raised:
        cache.invalidate(*map(str, range(20)))
    assert "cluster=True" in raised.value.__notes__[0]


@pytest.mark.parametrize(
    ("url", "options", "message"),
    [
        (f"{HOST}:1", {}, "schemes"),
        ("", {}, "one URL"),
        (f"redis://{HOST}:1", {"cluster": True, "sentinel": "main"}, "not both"),
        (f"redis://{HOST}:1", {"timeout_ms": 0}, "timeout_ms"),
    ],
)
def test_bad_settings_are_refused(url, options, message):
    with pytest.raises(ValueError, match=message):
        Connections(url, **options)


class OwnHandshake(redis_py.Connection):
    def __init__(self, *, tenant, **options):
        super().__init__(**options, db=tenant)


def test_the_applications_own_connection_code_runs(face, server):
    def select(connection):
        connection.on_connect()
        connection.send_command("SELECT", 4)
        connection.read_response()

    for own in ({"connection_class": OwnHandshake, "tenant": 3}, {"redis_connect_func": select}):
        assert_works(face, face.connect(redis_py.Redis.from_url(server.url, **own)))
    assert server.client.info("keyspace").keys() == {"db3", "db4"}


def test_an_asyncio_clients_own_connection_code_is_refused():
    with pytest.raises(ValueError, match="blocking client"):
        Connections(redis_py.asyncio.Redis(host=HOST, port=1, redis_connect_func=print))


def test_a_cluster_clients_map_of_addresses_is_followed(face, cluster):
    with closing(Proxy(cluster.nodes[0].port)) as proxy:
        ports = {cluster.nodes[0].port: proxy.port}
        own = redis_py.RedisCluster(
            HOST, proxy.port, address_remap=lambda it: (it[0], ports.get(it[1], it[1]))
        )
        cache = face.Cache(face.connect(own), ttl_ms=LONG_MS)
        assert cache.put("{b}k", b"row") is Delivery.SENT
        proxy.go_down()
        assert [cache.put(key, b"row") for key in "ab"] == [Delivery.SENT, Delivery.QUEUED]
        proxy.come_back()
        cache.redis.close()


def test_a_client_from_sentinel_is_taken_over(face, server):
    with running_server(sentinel=f"sentinel monitor main {HOST} {server.port} 1") as sentinel:
        for kind in (redis_py.Sentinel, redis_py.asyncio.Sentinel):
            assert_works(face, face.connect(kind([(HOST, sentinel.port)]).master_for("main")))


@pytest.mark.parametrize(
    ("source", "options"),
    [
        (f"redis://:secret@{HOST}:1?ssl_cert_reqs=required", {}),
        (f"redis://:secret@{HOST}:1 rediss://:secret@{HOST}:2", {"cluster": True}),
    ],
)
def test_settings_that_may_mean_tls_never_give_a_clear_connection(source, options):
    with pytest.raises(ValueError, match="rediss://"):
        Connections(source, **options)
