"""Each library's driver, as a process that takes orders and says what its callers see."""

import json
import os
import subprocess
import sys
import threading
from collections import defaultdict
from contextlib import contextmanager
from pathlib import Path
from queue import SimpleQueue

CLIENTS = Path(__file__).parents[2]
LIBRARIES = ["python", "asyncio", "node", "java"]
#: The same, on the oldest or newest Redis client that they accept.
ON_OTHER_VERSIONS = ["python-4.6", "asyncio-4.6", "java-oldest", "java-newest"]
_PATIENCE_S = 60


def _command(library, version, certificate):
    if library == "node":
        return ["node", CLIENTS / "node/build/test/driver.js"]
    if library != "java":
        return [sys.executable, CLIENTS / "python/tests/driver.py", library]
    store, secret = certificate.with_name("trusted.p12"), "unimportant"
    if not store.exists():
        adding = ["keytool", "-importcert", "-noprompt", "-file", certificate, "-keystore", store]
        subprocess.run([*adding, "-storepass", secret], check=True, capture_output=True)
    target = CLIENTS / "java/tests/client/target"
    classpath = f"{target}/test-classes{os.pathsep}{(target / 'classpath').read_text()}"
    if version:
        classpath = (
            (CLIENTS / "java/tests/lettuce/target" / version).read_text() + os.pathsep + classpath
        )
    trust = [f"-Djavax.net.ssl.trustStore={store}", f"-Djavax.net.ssl.trustStorePassword={secret}"]
    return ["java", "-XX:TieredStopAtLevel=1", *trust, "-cp", classpath, "cacheguard.tests.Driver"]


class Driver:
    def __init__(self, library, certificate):
        library, _, version = library.partition("-")
        variables = dict.fromkeys(["SSL_CERT_FILE", "NODE_EXTRA_CA_CERTS"], str(certificate))
        if version and library != "java":
            variables["PYTHONPATH"] = str(Path(sys.prefix, f"redis-{version}").resolve(strict=True))
        self._process = subprocess.Popen(
            _command(library, version, certificate),
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            encoding="utf-8",
            env=os.environ | variables,
        )
        self._said = defaultdict(SimpleQueue)
        self._mutex = threading.Lock()
        threading.Thread(target=self._listen, daemon=True).start()

    def _listen(self):
        for line in self._process.stdout:
            caller, *words = json.loads(line)
            self._of(caller).put(words)

    def _of(self, caller):
        with self._mutex:
            return self._said[caller]

    def tell(self, order):
        print(json.dumps(order), file=self._process.stdin, flush=True)

    def hear(self, caller):
        return self._of(caller).get(timeout=_PATIENCE_S)

    def stop(self):
        self._process.kill()
        self._process.wait()


class Drivers(dict):
    """Each starts when it is first asked for."""

    def __init__(self, certificate):
        self._certificate = certificate

    def __missing__(self, library):
        return self.setdefault(library, Driver(library, self._certificate))

    @contextmanager
    def replaced_after_a_failure(self, libraries):
        """Their callers would still be under way, and disturb the next scenario."""
        try:
            yield
        except Exception:
            for library in self.keys() & libraries:
                self.pop(library).stop()
            raise

    def close(self):
        for driver in self.values():
            driver.stop()
