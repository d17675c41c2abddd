"""Throwaway databases on loopback, for the tests and the benchmark."""

import os
import shutil
import signal
import subprocess
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from local_server import HOST, StartError, free_ports, wait_until

_READY = ("database system is ready to accept connections", "ready for connections")


def _command(name: str, *words: object) -> list[str]:
    """Debian keeps these programs off a user's path, and neither runs as root."""
    folders = [os.environ["PATH"], "/usr/sbin", *Path("/usr/lib/postgresql").glob("*/bin")]
    program = shutil.which(name, path=os.pathsep.join(map(str, folders)))
    if program is None:
        raise StartError(f"{name} is not a program: run scripts/setup.sh postgresql mariadb")
    nobody = ["setpriv", "--reuid=65534", "--regid=65534", "--clear-groups"]
    return [*(nobody if os.getuid() == 0 else ()), program, *map(str, words)]


@contextmanager
def running_database(kind: str) -> Iterator[dict[str, Any]]:
    """`kind` is "postgresql" or "mysql", which is MariaDB. It gives Django's settings for it."""
    with tempfile.TemporaryDirectory(prefix="cacheguard-") as name:
        directory, port = Path(name), free_ports()[0]
        directory.chmod(0o777)
        if kind == "postgresql":
            setup = _command("initdb", "--no-sync", "--auth=trust", "--username=shop", "data")
            server = _command("postgres", "-D", "data", "-F", "-h", HOST, "-k", "", "-p", port)
        else:
            setup = _command("mkdir", "-p", "data/shop")
            server = _command("mariadbd", "--no-defaults", f"--datadir={directory}/data")
            server += ["--skip-grant-tables", f"--bind-address={HOST}", f"--port={port}"]
            server += ["--socket=socket", "--innodb-log-file-size=8M"]
        subprocess.run(setup, cwd=directory, check=True, stdout=subprocess.DEVNULL)
        log = directory / "log"
        with (
            log.open("w") as output,
            subprocess.Popen(server, cwd=directory, stdout=output, stderr=output) as process,
        ):
            try:
                wait_until(lambda: process.poll() or any(it in log.read_text() for it in _READY))
                if process.poll():
                    raise StartError(f"{kind} did not start:\n{log.read_text()}")
                yield {
                    "ENGINE": f"django.db.backends.{kind}",
                    "NAME": "postgres" if kind == "postgresql" else "shop",
                    "USER": "shop",
                    "HOST": HOST,
                    "PORT": port,
                }
            finally:
                # PostgreSQL then ends its own children.
                process.send_signal(signal.SIGQUIT if kind == "postgresql" else signal.SIGKILL)
