import subprocess
import sys

from local_server import running_server

from . import fleet, site

with running_server() as server:
    print("| CPU of | redis-py, µs | A hit | A page of 100 | A local hit |")
    print("| --- | ---: | ---: | ---: | ---: |", flush=True)
    for parser in ("hiredis", "Python"):
        subprocess.run([sys.executable, "-m", "benchmark.hits", server.url, parser], check=True)
    fleet.print_table(server.url)
    site.print_hits(server)
    site.print_site(server)
