"""For tests of published ports: servers to run inside, and the host's side of them."""

import re
import socket

# It listens on three addresses, greets each client with that address, and echoes until the end.
# Some Docker daemons give a container no ::1, so its first line names the ports that it got.
ECHO_SERVERS = """
import errno, socket, sys, threading

def echo(client, address):
    with client:
        client.sendall(address.encode() + b"\\n")
        while data := client.recv(1 << 16):
            client.sendall(data)
        client.sendall(b"end")

def accept(listener, address):
    while True:
        threading.Thread(target=echo, args=(listener.accept()[0], address), daemon=True).start()

threading.stack_size(1 << 18)
ports = []
for address, port in ("127.0.0.1", 7001), ("0.0.0.0", 7002), ("::1", 7003):
    family = socket.AF_INET6 if ":" in address else socket.AF_INET
    try:
        listener = socket.create_server((address, port), family=family, backlog=256)
    except OSError as error:
        assert address == "::1" and error.errno in (errno.EADDRNOTAVAIL, errno.EAFNOSUPPORT)
        continue
    ports.append(port)
    threading.Thread(target=accept, args=(listener, address), daemon=True).start()
print("listening", *ports, flush=True)
sys.stdin.read()
"""


def host_ports(text):
    """The host's port for each port inside, from what the user was told."""
    told = re.findall(r"Port (\d+) of the sandbox is published at http://127\.0\.0\.1:(\d+)/", text)
    return {int(inside): int(host) for inside, host in told}


def read_host_ports(stderr, count):
    """`host_ports`, from the stderr of a command that is still running."""
    text = ""
    while len(host_ports(text)) < count:
        line = stderr.readline()
        assert line, text
        text += line
    return host_ports(text)


def connect(port, address="127.0.0.1"):
    return socket.create_connection((address, port), timeout=60)


def read_all(client):
    return b"".join(iter(lambda: client.recv(1 << 16), b""))


def exchange(port, data):
    """All that comes back for `data`, after which our direction is closed."""
    with connect(port) as client:
        client.sendall(data)
        client.shutdown(socket.SHUT_WR)
        return read_all(client)


def listening_addresses(port):
    """The addresses on which any program of this network namespace listens at `port`."""
    found = []
    for table, family in ("tcp", socket.AF_INET), ("tcp6", socket.AF_INET6):
        with open(f"/proc/net/{table}") as rows:
            for _, local, _, state, *_ in map(str.split, list(rows)[1:]):
                address, _, number = local.partition(":")
                if state == "0A" and int(number, 16) == port:
                    words = (bytes.fromhex(word)[::-1] for word in re.findall(".{8}", address))
                    found.append(socket.inet_ntop(family, b"".join(words)))
    return found
