"""What both examples share: a temporary server on loopback, and a scripted agent's report."""

import argparse
import contextlib
import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path


@contextlib.contextmanager
def serve(answer, requests):
    """Yields the URL. `answer(path, body)` gives a status and a reply, or None to hang up."""

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            requests.append({"path": self.path, "body": body})
            if reply := answer(self.path, body):
                self.send_response(reply[0])
                self.end_headers()
                self.wfile.write(json.dumps(reply[1]).encode())

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()


def play(boundary, script):
    """Make the calls that a model might propose, and say what became of each."""
    steps = []
    for title, tool, args in script:
        result = boundary.call(tool, args)
        step = {
            "title": title,
            "verdict": result.decision.verdict,
            "reasons": result.decision.denial_reasons,
            "outcome": result.execution.outcome,
            "requests_sent": result.requests_sent,
            "model_text": result.model_text,
        }
        print("{title:44} {verdict:6} {outcome:12} requests sent: {requests_sent}".format(**step))
        steps.append(step)
    return steps


def main(run, description):
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--report", type=Path, metavar="FILE", help="write the details as JSON")
    path = parser.parse_args().report
    report = run()
    if path:
        path.write_text(json.dumps(report, indent=2) + "\n")
