"""The carrier's API: `python shipping.py [PORT]`. Press Enter to take it down, or bring it back."""

import json
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

PLACES = {
    "ORD-12345678": "delivered",
    "ORD-23456789": "delivered",
    "ORD-45678901": "delivered",
    "ORD-56789012": "in the warehouse",
    "ORD-67890123": "out for delivery",
}
down = threading.Event()


class Parcels(BaseHTTPRequestHandler):
    def do_GET(self) -> None:
        place = PLACES.get(self.path.removeprefix("/parcels/"))
        status, body = (200, {"place": place}) if place else (404, {"message": "No such parcel."})
        if down.is_set():
            status, body = 503, {"code": "MAINTENANCE"}
        self.send_response(status)
        self.send_header("Content-Type", "application/json")
        self.end_headers()
        self.wfile.write(json.dumps(body).encode())


def switch() -> None:
    for _ in sys.stdin:
        (down.clear if down.is_set() else down.set)()
        print("Down for maintenance." if down.is_set() else "Up.", flush=True)


if __name__ == "__main__":
    server = ThreadingHTTPServer(("127.0.0.1", int([*sys.argv, 8011][1])), Parcels)
    print(f"Up on port {server.server_port}. Enter takes it down, Ctrl-C ends it.", flush=True)
    threading.Thread(target=switch, daemon=True).start()
    server.serve_forever()
