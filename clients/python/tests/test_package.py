"""What a user installs."""

import inspect
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import cacheguard
import cacheguard.asyncio

PACKAGE = Path(__file__).parents[1]


@pytest.mark.parametrize(
    "source", ["{}/clients/python", "git+file://{}#subdirectory=clients/python"]
)
def test_it_installs_with_its_types(tmp_path, source):
    checkout, target = tmp_path / "checkout", tmp_path / "installed"
    ignored = shutil.ignore_patterns(".*", "*.egg-info", "build")
    shutil.copytree(PACKAGE, checkout / "clients/python", ignore=ignored)
    for step in ("init", "add .", "-c user.name=test -c user.email=test commit -m test"):
        subprocess.run(["git", *step.split()], cwd=checkout, check=True, capture_output=True)
    install = [sys.executable, "-m", "pip", "install", "--no-deps", "--no-build-isolation"]
    subprocess.run([*install, "--no-index", "-t", target, source.format(checkout)], check=True)

    def files(folder):
        return {path.relative_to(folder) for path in folder.rglob("*") if path.suffix == ".py"}

    assert files(target / "cacheguard") == files(PACKAGE / "src/cacheguard")
    assert (target / "cacheguard/py.typed").is_file()


def test_both_faces_have_the_same_names_and_arguments():
    def arguments(function):
        return [
            (each.name, each.default) for each in inspect.signature(function).parameters.values()
        ]

    assert cacheguard.asyncio.__all__ == cacheguard.__all__
    assert arguments(cacheguard.asyncio.hold_lock) == arguments(cacheguard.hold_lock)
    for kind in ("Connections", "Cache", "Gate"):
        blocking, awaited = getattr(cacheguard, kind), getattr(cacheguard.asyncio, kind)
        assert arguments(blocking) == arguments(awaited)
        for name, method in inspect.getmembers(blocking, inspect.isfunction):
            assert name.startswith("_") or arguments(method) == arguments(getattr(awaited, name))


def test_the_readmes_first_example_runs(server):
    example = re.search(r"```python\n(.*?)```", (PACKAGE / "README.md").read_text(), re.DOTALL)[1]
    queries = []

    def find_product(id):
        queries.append(id)
        return {"id": id}

    names = {"find_product": find_product, "__name__": "readme"}
    exec(example.replace("redis://127.0.0.1:6390", server.url), names)
    assert queries == [42]
    assert not server.send("EXISTS", "product:42")
