"""Stands between a client and its server, to lose or delay a reply or to play an outage."""

import socket
import threading
from contextlib import suppress

from local_server import HOST


class Proxy:
    def __init__(self, server_port):
        self._server_port = server_port
        self._listener = socket.create_server((HOST, 0), backlog=1024)
        self.port = self._listener.getsockname()[1]
        self.url = f"redis://{HOST}:{self.port}"
        self._sockets = []
        self._doomed = None
        self._delay = None
        self._is_down = False
        self._flowing = threading.Event()
        self._flowing.set()
        self.lost = 0
        #: Says of a client's data whether to end its connection.
        self.refuses = lambda _: False
        threading.Thread(target=self._accept, daemon=True).start()

    def lose_reply_to(self, command):
        """The server runs the next such command, and then the connection ends."""
        self._doomed = command

    def delay_reply_to(self, command, delay):
        """The reply to the next such command is passed on once `delay` has returned."""
        self._doomed, self._delay = command, delay

    def switch_to(self, server_port):
        self._server_port = server_port
        self.drop_connections()

    def go_down(self):
        self._is_down = True
        self.drop_connections()

    def go_silent(self):
        self._flowing.clear()

    def come_back(self):
        self._is_down = False
        self._flowing.set()

    def drop_connections(self):
        _end(*self._sockets)

    def close(self):
        _end(self._listener)
        self._listener.close()
        self.go_down()
        self._flowing.set()

    def _accept(self):
        with suppress(OSError):
            while True:
                client, _ = self._listener.accept()
                threading.Thread(target=self._serve, args=[client], daemon=True).start()

    def _serve(self, client):
        with (
            client,
            suppress(OSError),
            socket.create_connection((HOST, self._server_port)) as server,
        ):
            self._sockets += client, server
            if self._is_down:
                return
            is_doomed = threading.Event()
            replies = threading.Thread(target=self._reply, args=[server, client, is_doomed])
            replies.start()
            try:
                while (data := client.recv(65536)) and not self.refuses(data):
                    self._flowing.wait()
                    if self._doomed and self._doomed in data:
                        self._doomed = None
                        is_doomed.set()
                    server.sendall(data)
            finally:
                _end(server)
                replies.join()

    def _reply(self, server, client, is_doomed):
        with suppress(OSError):
            while data := server.recv(65536):
                if is_doomed.is_set() and self._delay:
                    is_doomed.clear()
                    self._delay()
                elif is_doomed.is_set():
                    self.lost += 1
                    break
                self._flowing.wait()
                client.sendall(data)
        _end(client)


def _end(*sockets):
    for each in sockets:
        with suppress(OSError):
            each.shutdown(socket.SHUT_RDWR)
