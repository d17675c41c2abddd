import argparse
import os
import signal
import sqlite3
import sys
from collections.abc import Callable
from contextlib import closing
from pathlib import Path

import psycopg

from cacheguard import Connections
from local_server import REPOSITORY, StartError, running_server

from .database import POOL_SIZE, open_postgresql, open_sqlite
from .measure import STEP_SECONDS, THREADS, Run, measure, open_connections
from .report import losses, picture, table, warnings
from .services import BREAKER_MS, LATENCY_FACTOR, SERVICES, WAIT_MS
from .traffic import cases


def whole_number(least: int, most: int) -> Callable[[str], int]:
    def parse(text: str) -> int:
        if not text.isdecimal() or not least <= int(text) <= most:
            raise argparse.ArgumentTypeError(f"must be a whole number from {least} to {most}")
        return int(text)

    return parse


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        prog="demo",
        description="Compares GET and SET with cacheguard, on SQLite or on DATABASE_URL.",
        formatter_class=argparse.ArgumentDefaultsHelpFormatter,
    )
    option = parser.add_argument
    option("--seconds", type=whole_number(1, 60), default=6, help="length of each of twelve runs")
    option("--rate", type=whole_number(1, 10_000), default=500, help="requests a second")
    option("--delay-ms", type=whole_number(0, 1_000), default=50, help="added to each query")
    # So that the cold start asks more of the database than it has, on a larger machine too.
    work_ms = 4 * min(os.cpu_count() or 1, 8)
    option("--work-ms", type=whole_number(1, 1_000), default=work_ms, help="of a cold-start query")
    option("--picture", type=Path, default=REPOSITORY / "target/demo.svg", help="SVG to write")
    return parser.parse_args()


def run_demo(options: argparse.Namespace, url: str | None) -> None:
    delay_ms = options.delay_ms
    options.picture.parent.mkdir(parents=True, exist_ok=True)
    with (
        running_server() as server,
        closing(Connections(server.url, max_waiters=THREADS)) as redis,
        open_postgresql(url) if url else open_sqlite() as database,
    ):
        conditions = f"{options.rate:,} requests a second; {database.name}, {POOL_SIZE} connections"
        if delay_ms:
            conditions += f"; each query slowed by {delay_ms} ms to stand for a remote database"
        print(f"{conditions}.")
        if delay_ms:
            print(f"So the database tops out at {POOL_SIZE * 1000 // delay_ms} queries a second.")
        print(f"In the cold start, each query instead takes {options.work_ms} ms of a core.")
        print(
            f"cacheguard has CONCURRENT {POOL_SIZE}, a LATENCY of {LATENCY_FACTOR} idle queries and"
            f" BREAKER {BREAKER_MS}ms, and its callers wait for up to {WAIT_MS} ms.\n"
        )
        open_connections(redis)
        results: dict[str, dict[str, Run]] = {}
        all_cases = cases(options.seconds, options.rate)
        for number, case in enumerate(all_cases, start=1):
            query_ms = options.work_ms if case.is_heavy else delay_ms
            for name, service in SERVICES.items():
                print(f"[{number}/{len(all_cases)}] {case.name}, {name} ... ", end="", flush=True)
                run = measure(service, redis, database, case, query_ms)
                results.setdefault(case.name, {})[name] = run
                print(f"{len(run.query_times)} queries")

    print(f"\n{table(results)}\n")
    print(f"Peak/s is the rate of queries in the busiest {STEP_SECONDS} s.")
    print("A failed request got no row. p99 is over the requests that were answered.")
    for remark in (*losses(results), *warnings(results)):
        print(remark)
    options.picture.write_text(picture(results, conditions))
    print(f"Picture: {options.picture.resolve()}")


def main() -> None:
    options = parse_options()
    url = os.environ.get("DATABASE_URL")
    if url and not url.startswith(("postgresql://", "postgres://")):
        sys.exit("DATABASE_URL must start with postgresql://; unset it to use SQLite")
    # Unwinding is what drops the table and stops the server.
    for ending in (signal.SIGTERM, signal.SIGHUP):
        signal.signal(ending, signal.default_int_handler)
    try:
        run_demo(options, url)
    except (psycopg.Error, sqlite3.Error) as error:
        sys.exit(f"The database failed: {error}")
    except (StartError, OSError) as error:
        sys.exit(str(error))
    except KeyboardInterrupt:
        sys.exit("\nStopped.")


if __name__ == "__main__":
    main()
