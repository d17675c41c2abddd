from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest

from deployment import LONG_MS, Deployment
from faces import Asyncio, Blocking
from local_server import running_cluster, running_server
from proxy import Proxy


@pytest.fixture(scope="session")
def standalone():
    with running_server() as server:
        yield Deployment([server])


@pytest.fixture(scope="session")
def cluster():
    with running_cluster() as nodes:
        yield Deployment(nodes)


@pytest.fixture(params=["standalone", "cluster"])
def servers(request):
    deployment = request.getfixturevalue(request.param)
    deployment.reset()
    return deployment


@pytest.fixture
def server(standalone):
    """For a test in which the topology plays no part."""
    standalone.reset()
    return standalone.nodes[0]


@pytest.fixture
def proxy(server):
    with closing(Proxy(server.port)) as proxy:
        yield proxy


@pytest.fixture(params=[Blocking, Asyncio], ids=["blocking", "asyncio"])
def face(request):
    with request.param() as face:
        yield face


@pytest.fixture
def redis(face, servers):
    return face.connect(**servers.address)


@pytest.fixture
def cache(face, redis):
    return face.Cache(redis, ttl_ms=LONG_MS, wait_ms=LONG_MS, lease_ms=LONG_MS, retry_ms=LONG_MS)


@pytest.fixture
def threads(face):
    with ThreadPoolExecutor(256) as executor:
        yield executor
