"""Ways to reach Redis, and mistakes in them."""

import subprocess

import pytest
import redis as redis_py
import redis.asyncio
from redis import exceptions

from cacheguard import Connections, ModuleMissing
from deployment import LONG_MS
from helpers import no_query
from local_server import HOST, free_ports, running_server


def assert_works(face, redis):
    cache = face.Cache(redis, ttl_ms=LONG_MS, local_entries=1)
    cache.invalidate("k")
    assert cache.get_or_load("k", lambda: b"\xff") == b"\xff"
    assert [cache.get_or_load("k", no_query) for _ in range(2)] == [b"\xff"] * 2
    assert redis.send("STRLEN", "k") == 1


def test_a_server_without_the_module_is_named_as_the_cause(face):
    with running_server(module=False) as server:
        redis = face.connect(server.url)
        cache = face.Cache(redis, ttl_ms=LONG_MS, on_outage="load")
        for call in (
            lambda: cache.get_or_load("k", no_query),
            lambda: cache.get_or_load_many(["k"], no_query),
            lambda: cache.invalidate("k"),
            lambda: face.hold_lock(redis, "job").__enter__(),
        ):
            with pytest.raises(ModuleMissing, match="loadmodule"):
                call()


@pytest.fixture(scope="module")
def guarded(tmp_path_factory):
    folder = tmp_path_factory.mktemp("tls")
    key, certificate, path = folder / "key", folder / "certificate", folder / "socket"
    request = [
        "openssl",
        "req",
        "-x509",
        "-newkey",
        "rsa:2048",
        "-nodes",
        "-subj",
        "/CN=test",
        "-addext",
    ]
    request += [f"subjectAltName=IP:{HOST}", "-keyout", key, "-out", certificate]
    subprocess.run(request, check=True, capture_output=True)
    port = free_ports()[0]
    options = ["--tls-port", port, "--tls-key-file", key, "--tls-cert-file", certificate]
    with running_server(*options, "--tls-auth-clients", "no", "--unixsocket", path) as server:
        server.send("ACL", "SETUSER", "app", "on", ">p@ss word", "~*", "+@all", "-@dangerous")
        server.send("CONFIG", "SET", "requirepass", "secret")
        yield server, port, certificate, path


def test_tls_users_passwords_and_sockets(face, guarded):
    server, port, certificate, path = guarded
    own = {"username": "app", "password": "p@ss word", "ssl": True, "ssl_ca_certs": certificate}
    for source in (
        f"rediss://app:p%40ss%20word@{HOST}:{port}/2?ssl_ca_certs={certificate}",
        f" redis://:secret@{HOST}:{server.port}\r\n",
        f"unix://{path}?password=secret",
        redis_py.Redis(HOST, port, **own),
        redis_py.asyncio.Redis(host=HOST, port=port, **own),
        redis_py.Redis(unix_socket_path=str(path), password="secret"),
    ):
        assert_works(face, face.connect(source))


def test_a_wrong_password_or_certificate_is_an_error(face, guarded):
    server, port, _, _ = guarded
    wrong = face.connect(f"redis://:wrong@{HOST}:{server.port}")
    with pytest.raises(exceptions.AuthenticationError):
        face.Cache(wrong, ttl_ms=LONG_MS, on_outage="load").get_or_load("k", no_query)
    untrusted = face.connect(f"rediss://:secret@{HOST}:{port}")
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
    pass


@pytest.mark.parametrize(
    ("source", "options"),
    [
        (f"redis://:secret@{HOST}:1?ssl_cert_reqs=required", {}),
        (f"redis://:secret@{HOST}:1 rediss://:secret@{HOST}:2", {"cluster": True}),
        (redis_py.Redis.from_url(f"redis://{HOST}:1", connection_class=OwnHandshake), {}),
    ],
)
def test_settings_that_may_mean_tls_never_give_a_clear_connection(source, options):
    with pytest.raises(ValueError, match="rediss://"):
        Connections(source, **options)
