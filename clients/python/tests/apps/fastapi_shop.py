import asyncio
import os
import sqlite3
from contextlib import asynccontextmanager, closing

from fastapi import FastAPI

from apps import database
from cacheguard.asyncio import JSON, Cache, Connections

redis = Connections(os.environ["REDIS_URL"])
cache = Cache(redis, ttl_ms=60_000, wait_ms=30_000, codec=JSON)


@asynccontextmanager
async def lifespan(_):
    async with redis:
        yield


app = FastAPI(lifespan=lifespan)


def price():
    with closing(sqlite3.connect(database.PATH, isolation_level=None)) as connection:
        return database.find_price(connection)


@app.get("/pid")
async def pid():
    return os.getpid()


@app.get("/async/{id}")
@cache.cached("async:{id}")
async def on_the_loop(id: int):
    return await asyncio.to_thread(price)


@app.get("/sync/{id}")
@cache.cached
def in_a_thread(id: int):
    return price()
