"""A network between ssh and sshd: slow, frozen or cut as a test asks."""

import socket
import threading
import time
from contextlib import suppress


class SlowLink:
    """A context manager that relays its loopback `port` to another."""

    def __init__(self, target_port):
        #: From the server; None for no limit.
        self.bytes_per_second = None
        #: In both directions.
        self.bytes = self.messages = self.connections = 0
        self._target_port = target_port
        self._flowing = threading.Event()
        self._flowing.set()
        self._sockets = []
        self._listener = socket.create_server(("127.0.0.1", 0))
        self.port = self._listener.getsockname()[1]
        threading.Thread(target=self._accept, daemon=True).start()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._listener.shutdown(socket.SHUT_RDWR)
        self._listener.close()
        self.cut()
        self.thaw()

    def freeze(self):
        self._flowing.clear()

    def thaw(self):
        self._flowing.set()

    def abandon(self):
        """The connections made so far stay frozen for good. New ones work."""
        self.freeze()
        self._flowing = threading.Event()
        self._flowing.set()

    def cut(self):
        while self._sockets:
            with suppress(OSError), self._sockets.pop() as end:
                end.shutdown(socket.SHUT_RDWR)

    def _accept(self):
        with suppress(OSError):
            while True:
                client, _ = self._listener.accept()
                server = socket.create_connection(("127.0.0.1", self._target_port))
                self._sockets += [client, server]
                self.connections += 1
                for ends in ((client, server, False), (server, client, True)):
                    ends[0].setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                    arguments = (*ends, self._flowing)
                    threading.Thread(target=self._relay, args=arguments, daemon=True).start()

    def _relay(self, source, sink, down, flowing):
        with suppress(OSError):
            while data := source.recv(1024 if down and self.bytes_per_second else 65536):
                flowing.wait()
                sink.sendall(data)
                self.bytes += len(data)
                self.messages += 1
                if down and (rate := self.bytes_per_second):
                    time.sleep(len(data) / rate)
            flowing.wait()
            sink.shutdown(socket.SHUT_WR)
