"""A throwaway PostgreSQL for the tests, on loopback."""

import os
import shutil
import signal
import subprocess
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from local_server import HOST, StartError, free_ports, wait_until


@contextmanager
def running_postgresql() -> Iterator[str]:
    """Yields its URL."""
    # Debian keeps the server's programs off the PATH.
    folders = [*map(str, Path("/usr/lib/postgresql").glob("*/bin")), os.environ["PATH"]]
    initdb = shutil.which("initdb", path=os.pathsep.join(folders))
    if initdb is None:
        raise StartError("initdb is missing: install PostgreSQL")
    # It refuses to run as root.
    user = "nobody" if os.geteuid() == 0 else None
    with tempfile.TemporaryDirectory(prefix="cacheguard-") as directory:
        if user:
            shutil.chown(directory, user)
        data, log, port = f"{directory}/data", Path(directory, "log"), free_ports()[0]
        setup = [initdb, "--no-sync", "--no-locale", "--auth=trust", "--username=demo", data]
        subprocess.run(setup, user=user, cwd=directory, check=True, capture_output=True)
        command = [str(Path(initdb).with_name("postgres")), "-D", data, "-F", "-k", directory]
        command += ["-h", HOST, "-p", str(port)]
        with (
            log.open("w") as output,
            subprocess.Popen(command, user=user, cwd=directory, stderr=output) as server,
        ):
            try:
                wait_until(
                    lambda: server.poll() is not None or "ready to accept" in log.read_text()
                )
                if server.poll() is not None:
                    raise StartError(f"PostgreSQL did not start:\n{log.read_text()}")
                yield f"postgresql://demo@{HOST}:{port}/postgres"
            finally:
                server.send_signal(signal.SIGINT)
