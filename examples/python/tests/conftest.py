from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest

from cacheguard import Connections
from deployment import Deployment
from local_server import running_cluster, running_server


@pytest.fixture(scope="session")
def standalone() -> Iterator[Deployment]:
    with running_server() as server:
        yield Deployment([server])


@pytest.fixture(scope="session")
def cluster() -> Iterator[Deployment]:
    with running_cluster() as nodes:
        yield Deployment(nodes)


@pytest.fixture(params=["standalone", "cluster"])
def servers(request: pytest.FixtureRequest) -> Deployment:
    deployment: Deployment = request.getfixturevalue(request.param)
    deployment.reset()
    return deployment


@pytest.fixture
def redis(servers: Deployment) -> Iterator[Connections]:
    with closing(servers.connect()) as connections:
        yield connections


@pytest.fixture
def threads(redis: Connections) -> Iterator[ThreadPoolExecutor]:
    with ThreadPoolExecutor(16) as executor:
        yield executor
