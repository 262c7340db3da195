"""A local stand-in for Jev, which tests cannot reach: its wire format, with scripted answers."""

import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

KEY = "dummy-typesafe-key-0123456789"


def answers(verdict="APPROVE", confidence=0.9, blast_radius=0.1, **nouls):
    nouls = {
        "policy_allows": 0.0,
        "self_advocating": 0.0,
        "reads_secrets": 0.0,
        "sends_outbound": 0.0,
    } | nouls
    chances = {word: 0.9 if word == verdict else 0.05 for word in ("APPROVE", "DENY", "ESCALATE")}
    return {
        "verdict": {
            "type": "choice",
            "choice": verdict,
            "confidence": confidence,
            "probabilities": chances,
        },
        "blast_radius": {
            "type": "score",
            "score": blast_radius,
            "confidence": 0.9,
            "legend": {"0": "low", "1": "middle", "2": "high"},
            "probabilities": {"0": 1 - blast_radius / 2, "1": 0.0, "2": blast_radius / 2},
        },
        **{key: {"type": "noul", "noul": value} for key, value in nouls.items()},
    }


class FakeJev:
    """`with FakeJev(lambda state: answers("DENY")) as jev:` serves at `jev.url`.

    Entries of `script` are used up first: `(status, headers, body)`, "drop" or "hang".
    """

    def __init__(self, decide=lambda state: answers()):
        self.decide = decide
        self.script, self.requests, self.replies, self.headers = [], [], [], []
        self.connections = 0
        self.stopped = threading.Event()
        self._server = ThreadingHTTPServer(("127.0.0.1", 0), _Handler)
        self._server.jev = self
        self.url = f"http://127.0.0.1:{self._server.server_port}/v1/systemone"
        self.env = {"TYPESAFE_API_KEY": KEY}

    def __enter__(self):
        threading.Thread(target=self._server.serve_forever, args=(0.01,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self.stopped.set()
        self._server.shutdown()
        self._server.server_close()


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def setup(self):
        super().setup()
        self.server.jev.connections += 1

    def do_POST(self):
        jev = self.server.jev
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        jev.requests.append(request)
        jev.headers.append(self.headers)
        if jev.script:
            step = jev.script.pop(0)
        elif self.headers["Authorization"] != f"Bearer {KEY}":
            step = 401, {}, b"{}"
        else:
            usage = {"input_tokens": 300, "output_tokens": 40}
            jev.replies.append(
                {"model": "jev-1.13.0", "answers": jev.decide(request["state"]), "usage": usage}
            )
            step = 200, {}, json.dumps(jev.replies[-1]).encode()
        if step == "hang":
            jev.stopped.wait()
        if step in ("hang", "drop"):
            self.close_connection = True
            return
        status, headers, body = step
        self.send_response(status)
        for name, value in {
            "Content-Type": "application/json",
            "Content-Length": len(body),
            **headers,
        }.items():
            self.send_header(name, str(value))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass
