"""A TCP relay between a sender and a receiver that can watch, damage, stall and cut the stream."""

import contextlib
import functools
import socket
import threading


def endpoint(address):
    host, port = address.rsplit(":", 1)
    return host, int(port)


class Proxy:
    """Set the attributes at any time. "Forward" is from the sender to the receiver."""

    def __init__(self, address, target):
        self.address = address
        self.forwarded_bytes = 0
        self.limit_bytes = None  # Forwarding stalls once forwarded_bytes has reached this.
        self.returned_bytes = 0
        self.limit_back_bytes = None  # The same for what comes back.
        self.recording = None  # A bytearray here receives the bytes of both directions.
        self.damage = None  # Wherever these bytes go forward, one of their bits is flipped.
        self.damage_back = None  # The same for what comes back.
        self.damaged_count = 0
        self.drop_answers = False  # Discards what comes back.
        self._target = endpoint(target)
        self._listener = socket.create_server(endpoint(address))
        self._connections = set()
        self._closed = threading.Event()

    def __enter__(self):
        threading.Thread(target=self._accept, daemon=True).start()
        return self

    def __exit__(self, *_):
        self._closed.set()
        self._listener.shutdown(socket.SHUT_RDWR)
        self._listener.close()
        self.cut()

    def cut(self):
        """Ends the present connections. New ones are accepted."""
        for connection in list(self._connections):
            self._end(connection)

    def _end(self, connection):
        self._connections.discard(connection)
        with contextlib.suppress(OSError):
            connection.shutdown(socket.SHUT_RDWR)

    def _accept(self):
        with contextlib.suppress(OSError):
            while True:
                threading.Thread(target=self._relay, args=[self._listener.accept()[0]], daemon=True).start()

    def _relay(self, client):
        with client, contextlib.suppress(OSError), socket.create_connection(self._target) as server:
            for connection in (client, server):
                connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                self._connections.add(connection)
            back = threading.Thread(target=self._pump, daemon=True,
                                    args=[server, client, functools.partial(self._backward, tail=bytearray())])
            back.start()
            self._pump(client, server, functools.partial(self._forward, tail=bytearray()))
            back.join()

    def _pump(self, origin, destination, treat):
        with contextlib.suppress(OSError):
            while data := origin.recv(1 << 18):
                if self.recording is not None:
                    self.recording += data
                destination.sendall(treat(data, origin))
        self._end(origin)
        self._end(destination)

    def _await_room(self, origin, is_full):
        while origin in self._connections and is_full():
            self._closed.wait(0.02)
        if origin not in self._connections:
            raise ConnectionAbortedError

    def _backward(self, data, origin, tail):
        self._await_room(origin, lambda: self.returned_bytes >= (self.limit_back_bytes or float("inf")))
        self.returned_bytes += len(data)
        if self.drop_answers:
            return b""
        damage = self.damage_back
        return self._spoil(data, damage, tail) if damage else data

    def _forward(self, data, origin, tail):
        self._await_room(origin, lambda: self.forwarded_bytes >= (self.limit_bytes or float("inf")))
        self.forwarded_bytes += len(data)
        damage = self.damage
        return self._spoil(data, damage, tail) if damage else data

    def _spoil(self, data, damage, tail):
        """`tail` keeps the end of what went before, since `damage` may straddle two reads."""
        stream = bytes(tail) + data
        tail[:] = stream[1 - len(damage):]
        self.damaged_count += stream.count(damage)
        return stream.replace(damage, damage[:-1] + bytes([damage[-1] ^ 1]))[-len(data):]
