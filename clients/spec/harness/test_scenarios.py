"""Every scenario, for each library, on each kind of deployment."""

from contextlib import ExitStack, closing

import pytest

from deployments import KINDS
from drivers import LIBRARIES, ON_OTHER_VERSIONS, Drivers
from local_server import make_certificate
from play import Cast, Play
from proxy import Proxy
from scenario import read_all
from stages import STAGES

SCENARIOS = read_all()
# The libraries of the processes a, b and c.
MIXED = [("java", "node", "python"), ("node", "python", "java"), ("python", "java", "node")]


def _other_versions(scenario):
    """Before 5.1, redis-py can't keep a local level."""
    is_local = any("local-hit" in step.words for step in scenario.steps)
    return [it.replace("4.6", "5.1") if is_local else it for it in ON_OTHER_VERSIONS]


def _cases():
    for scenario in (each for each in SCENARIOS if not each.stage):
        kinds = ["open"] if scenario.needs_one_server else ["tls", "sentinel", "cluster"]
        casts = [(kind, (library,) * 3, library) for kind in kinds for library in LIBRARIES]
        casts += [(kinds[-1], (library,) * 3, library) for library in _other_versions(scenario)]
        if scenario.has_several_processes:
            casts += [("open", cast, "+".join(cast)) for cast in MIXED]
        for kind, cast, name in casts:
            is_quick = kind == kinds[0] and name in ("python", "node", "java")
            marks = [pytest.mark.quick] if is_quick else []
            title = f"{name} {kind}: {scenario.name}"
            yield pytest.param(scenario, kind, cast, id=title, marks=marks)


@pytest.fixture(scope="session")
def certificate(tmp_path_factory):
    return make_certificate(tmp_path_factory.mktemp("tls"))


@pytest.fixture(scope="session")
def deployments(certificate):
    with ExitStack() as stack:
        yield {kind: stack.enter_context(start(certificate)) for kind, start in KINDS.items()}


@pytest.fixture(scope="session")
def drivers(certificate):
    with closing(Drivers(certificate)) as running:
        yield running


@pytest.mark.parametrize(("scenario", "kind", "libraries"), list(_cases()))
def test_scenario(scenario, kind, libraries, deployments, drivers):
    deployment, proxy = deployments[kind], None
    deployment.reset()
    with ExitStack() as stack, drivers.replaced_after_a_failure(libraries):
        if scenario.needs_one_server:
            proxy = stack.enter_context(closing(Proxy(deployment.primaries[0].port)))
        cast = Cast("+".join(libraries), lambda letter: drivers[libraries["abc".index(letter)]])
        Play(deployment, [cast], proxy).run(scenario)


@pytest.mark.parametrize(
    "scenario", [pytest.param(each, id=each.name) for each in SCENARIOS if each.stage]
)
def test_all_libraries_at_once(scenario, drivers, certificate):
    libraries = [*LIBRARIES, *_other_versions(scenario)]
    casts = [Cast(name, lambda _, driver=drivers[name]: driver) for name in libraries]
    with ExitStack() as stack, drivers.replaced_after_a_failure(libraries):
        Play(STAGES[scenario.stage](stack, certificate), casts).run(scenario)
