"""A web application for a sandbox: it echoes requests and one WebSocket message, and serves page.html."""

import base64
import hashlib
import os
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def do_GET(self):
        with open("/tmp/requests", "a") as log:
            print(self.path, self.headers, file=log)
        if self.path == "/socket":
            return self.socket()
        is_page = self.path.startswith("/page") and os.path.exists("/tmp/page.html")
        body = open("/tmp/page.html", "rb").read() if is_page else f"{self.path}\n{self.headers}".encode()
        self.send_response(200)
        self.send_header("Content-Type", "text/html" if is_page else "text/plain")
        self.send_header("Content-Length", str(len(body)))
        # As careless as development servers are.
        self.send_header("Access-Control-Allow-Origin", self.headers.get("Origin", "*"))
        self.send_header("Access-Control-Allow-Credentials", "true")
        self.send_header("Set-Cookie", "shared=1; Secure; Domain=" + self.headers["Host"].partition(".")[2])
        self.end_headers()
        self.wfile.write(body)

    def socket(self):
        accept = hashlib.sha1((self.headers["Sec-WebSocket-Key"] + "258EAFA5-E914-47DA-95CA-C5AB0DC85B11").encode())
        self.send_response(101)
        self.send_header("Upgrade", "websocket")
        self.send_header("Connection", "Upgrade")
        self.send_header("Sec-WebSocket-Accept", base64.b64encode(accept.digest()).decode())
        self.end_headers()
        size, mask = self.rfile.read(2)[1] & 0x7F, self.rfile.read(4)
        message = bytes(byte ^ mask[i % 4] for i, byte in enumerate(self.rfile.read(size)))
        self.wfile.write(bytes([0x81, size]) + message + b"\x88\x00")
        self.close_connection = True

    def log_message(self, *_):
        pass


ThreadingHTTPServer(("127.0.0.1", 8000), Handler).serve_forever()
