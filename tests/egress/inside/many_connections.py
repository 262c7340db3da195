"""Holds as many connections open as the limit permits, and prints what happens to further ones."""

import resource
import socket
import sys

PORT, LIMIT = map(int, sys.argv[1:])
resource.setrlimit(resource.RLIMIT_NOFILE, (2 * LIMIT,) * 2)


def by_proxy():
    connection = socket.create_connection(("127.0.0.1", 13128), 60)
    connection.sendall(b"CONNECT a.test:%d HTTP/1.1\r\n\r\n" % PORT)
    return connection, connection.recv(1000).decode().splitlines()[0]


def by_name():
    return socket.create_connection(("a.test", PORT), 60)


def echoes(connection):
    try:
        connection.sendall(b"\0")
        return connection.recv(1) == b"\0"
    except ConnectionError:
        return False


held = [by_proxy()[0] if number % 2 else by_name() for number in range(LIMIT)]
print(sum(map(echoes, held)), "served")
print("by the proxy:", by_proxy()[1])
print("by name:", "served" if echoes(by_name()) else "closed")
held[0].shutdown(socket.SHUT_WR)
held[0].recv(1)
# The host frees the place a moment after it has passed the server's end on.
print("after one ended:", "served" if any(echoes(by_name()) for _ in range(100)) else "closed")
