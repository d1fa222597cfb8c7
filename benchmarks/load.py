"""A load generator that does almost nothing, because it shares the server's cores."""

import json
import re
import selectors
import socket
from collections.abc import Iterable
from contextlib import ExitStack
from urllib.parse import urlsplit

_LENGTH = re.compile(rb"content-length: (\d+)\r\n.*?\r\n\r\n", re.DOTALL)


def upload(path: str, image: bytes) -> bytes:
    """The whole request that `curl -F image=@…` sends."""
    part = b'--edge\r\nContent-Disposition: form-data; name="image"; filename="a.jpg"\r\nContent-Type: image/jpeg'
    body = b"%s\r\n\r\n%s\r\n--edge--\r\n" % (part, image)
    headers = f"Host: localhost\r\nContent-Type: multipart/form-data; boundary=edge\r\nContent-Length: {len(body)}"
    return f"POST {path} HTTP/1.1\r\n{headers}\r\n\r\n".encode() + body


def post_json(path: str, document: object) -> bytes:
    body = json.dumps(document).encode()
    return f"POST {path} HTTP/1.1\r\nHost: localhost\r\nContent-Length: {len(body)}\r\n\r\n".encode() + body


def send_all(url: str, requests: Iterable[bytes], *, clients: int) -> None:
    """Each client keeps its connection, and sends the next request once it has a whole answer, which must be a 200."""
    address, waiting = urlsplit(url), iter(requests)
    with ExitStack() as stack, selectors.DefaultSelector() as selector:

        def send_next(connection: socket.socket) -> None:
            if request := next(waiting, None):
                connection.sendall(request)
            else:
                selector.unregister(connection)

        for _ in range(clients):
            connection = stack.enter_context(socket.create_connection((address.hostname, address.port), timeout=120))
            connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, True)
            selector.register(connection, selectors.EVENT_READ, (connection, bytearray()))
            send_next(connection)
        while selector.get_map():
            if not (ready := selector.select(120)):
                raise TimeoutError("the server stopped answering")
            for key, _ in ready:
                connection, answer = key.data
                if not (received := connection.recv(1 << 16)):
                    raise ConnectionError("the server hung up")
                answer += received
                if (head := _LENGTH.search(answer)) and len(answer) == head.end() + int(head[1]):
                    if not answer.startswith(b"HTTP/1.1 200"):
                        raise RuntimeError(answer.decode())
                    answer.clear()
                    send_next(connection)
