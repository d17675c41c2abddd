"""A slow SQLite database that notes each query, for the test that started the application."""

import os
import time

PATH = os.environ["DATABASE"]


def find_price(cursor):
    cursor.execute("INSERT INTO queries VALUES (1)")
    time.sleep(0.3)
    return cursor.execute("SELECT price FROM goods").fetchone()[0]
