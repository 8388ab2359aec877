"""The billing service. It joins its caller's session, and checks before it moves any money."""

import json
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import tidegate

ORDERS = {"1042": {"total": 40}, "1043": {"total": 25}}


def refund(session: str, message: str, refund: dict) -> tuple[HTTPStatus, str]:
    with tidegate.attach(session):
        lookup = ("lookup_order", {"order": refund["order"]})
        order = tidegate.record(ORDERS.get(refund["order"], {}), result_of=lookup, inputs=[message])
        decision = tidegate.check_tool_call("refund", refund, [message, order])
        if not decision:
            return HTTPStatus.FORBIDDEN, f"refused ({'; '.join(decision.denial_reasons)})"
        tidegate.record("refunded", result_of=("refund", refund), inputs=[message, order])
        return HTTPStatus.OK, "refunded"


class Handler(BaseHTTPRequestHandler):
    def do_POST(self) -> None:
        try:
            status, text = refund(
                **json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            )
        except tidegate.TidegateError as error:  # no answer, so no refund
            status, text = HTTPStatus.SERVICE_UNAVAILABLE, str(error)
        self.send_response(status)
        self.end_headers()
        self.wfile.write(text.encode())


if __name__ == "__main__":
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        print(f"http://127.0.0.1:{server.server_port}", flush=True)
        server.serve_forever()
