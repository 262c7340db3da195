"""Serves on a port in the container, and prints what each client gets by each of its addresses."""

import json
import os
import socket
import subprocess
import sys
import threading
import urllib.error
import urllib.request
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

PORT, ALLOWED_PORT = map(int, sys.argv[1:])
HOSTS = ("0.0.0.0", "127.0.0.1", "127.9.8.7", socket.gethostname(), "[::1]", "localhost")


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def do_GET(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        body = body or f"inside {self.path}".encode()
        self.send_response(200)
        self.send_header("Content-Length", str(len(body)))
        self.send_header("Connection", self.headers.get("Connection", "keep-alive"))
        self.end_headers()
        self.wfile.write(body)

    do_POST = do_GET

    def log_message(self, *_):
        pass


class BothFamilies(ThreadingHTTPServer):
    address_family = socket.AF_INET6


def get(url, body=None):
    try:
        return urllib.request.urlopen(url, body).read().decode()
    except urllib.error.HTTPError as error:
        return error.code


def curl(*arguments):
    return subprocess.run(["curl", "-sg", *arguments], capture_output=True, text=True).stdout


def without_proxy(url):
    return urllib.request.build_opener(urllib.request.ProxyHandler({})).open(url).read().decode()


threading.Thread(target=BothFamilies(("::", PORT), Handler).serve_forever, daemon=True).start()
always_proxy = ("--noproxy", "")
seen = {}
for host in (*HOSTS, "app.localhost"):
    url = f"http://{host}:{PORT}/a?b"
    seen[host] = [get(url), without_proxy(url), curl(url), curl(*always_proxy, url)]
    seen[host].append(curl(*always_proxy, "--proxytunnel", url))

own, allowed = f"http://127.0.0.2:{PORT}", f"http://127.0.0.3:{ALLOWED_PORT}"
large = os.urandom(2 << 20).hex()
seen["echoed whole"] = get(own, large.encode()) == large
seen["no server"] = get("http://127.0.0.2:1/")
seen["allowed"] = [get(allowed), *curl(*always_proxy, "-w", "\n", own, allowed).splitlines()]
print(json.dumps(seen))
