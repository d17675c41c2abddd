"""Sockets, threads and event loops. Nothing here decides what a read or a lock does."""
