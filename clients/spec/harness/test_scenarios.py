"""Every scenario, for each library, on each kind of deployment."""

from contextlib import ExitStack, closing

import pytest

from deployments import KINDS, make_certificate
from drivers import LIBRARIES, Driver
from play import Play
from proxy import Proxy
from scenario import read_all

# The libraries of the processes a, b and c.
MIXED = [("java", "node", "python"), ("node", "python", "java"), ("python", "java", "node")]


def _cases():
    for scenario in read_all():
        kinds = ["open"] if scenario.needs_one_server else ["tls", "sentinel", "cluster"]
        casts = [(kind, (library,) * 3, library) for kind in kinds for library in LIBRARIES]
        if scenario.has_several_processes:
            casts += [("open", cast, "+".join(cast)) for cast in MIXED]
        for kind, cast, name in casts:
            yield pytest.param(scenario, kind, cast, id=f"{name} {kind}: {scenario.name}")


@pytest.fixture(scope="session")
def certificate(tmp_path_factory):
    return make_certificate(tmp_path_factory.mktemp("tls"))


@pytest.fixture(scope="session")
def deployments(certificate):
    with ExitStack() as stack:
        yield {kind: stack.enter_context(start(certificate)) for kind, start in KINDS.items()}


@pytest.fixture(scope="session")
def drivers():
    running = {}
    yield running
    for driver in running.values():
        driver.stop()


@pytest.mark.parametrize(("scenario", "kind", "cast"), list(_cases()))
def test_scenario(scenario, kind, cast, deployments, drivers, certificate):
    def driver_of(letter):
        library = cast["abc".index(letter)]
        if library not in drivers:
            drivers[library] = Driver(library, certificate)
        return drivers[library]

    deployment, proxy = deployments[kind], None
    deployment.reset()
    with ExitStack() as stack:
        if scenario.needs_one_server:
            proxy = stack.enter_context(closing(Proxy(deployment.primaries[0].port)))
        try:
            Play(deployment, driver_of, proxy).run(scenario)
        except BaseException:
            # Its callers are still under way, and would disturb the next scenario.
            for library in drivers.keys() & cast:
                drivers.pop(library).stop()
            raise
