"""Serves run_code of E2B's code interpreter SDKs, with a Jupyter kernel for each context.

It runs inside the sandbox, as its user, and listens on the sandbox's loopback.
The API has checked the caller's token before a request gets here.
"""

import json
import os
import queue
import re
import select
import threading
import time
import uuid
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from jupyter_client import KernelManager

PORT = 49999
FORMATS = {
    "text/plain": "text",
    "text/html": "html",
    "text/markdown": "markdown",
    "text/latex": "latex",
    "image/svg+xml": "svg",
    "image/png": "png",
    "image/jpeg": "jpeg",
    "application/pdf": "pdf",
    "application/json": "json",
}
COLOUR = re.compile(r"\x1b\[[0-9;]*m")


class Refusal(Exception):
    """An HTTP status, and its reason."""


class Context:
    """A Python process that keeps its variables from one call to the next."""

    def __init__(self, name, cwd):
        self.description = {"id": name, "language": "python", "cwd": cwd}
        self.turn = threading.Lock()
        self.start()

    def start(self):
        connection = f"/tmp/kernel-{uuid.uuid4().hex}"
        self.kernel = KernelManager(transport="ipc", ip=connection, connection_file=connection + ".json")
        self.kernel.start_kernel(cwd=self.description["cwd"])
        self.client = self.kernel.client()
        self.client.start_channels(hb=False, stdin=False)
        self.client.wait_for_ready()

    def stop(self):
        self.client.stop_channels()
        self.kernel.shutdown_kernel(now=True)

    def restart(self):
        self.kernel.interrupt_kernel()
        with self.turn:
            self.stop()
            self.start()

    def execute(self, code, env, abandoned):
        """Yields the SDK's events. env holds for this call only."""
        with self.turn:
            if env:
                self.silently(f"_env = __import__('unittest.mock').mock.patch.dict('os.environ', {env!r}); _env.start()")
            yield from self.events(self.client.execute(code, allow_stdin=False, stop_on_error=False), abandoned)
            if env:
                self.silently("_env.stop()")

    def silently(self, code):
        self.client.execute(code, silent=True)

    def events(self, request, abandoned):
        interruptible = False  # the kernel ignores an interrupt until it has begun the code
        while True:
            if interruptible and abandoned():  # the caller's timeout has run out
                self.kernel.interrupt_kernel()
                interruptible = False
            try:
                message = self.client.get_iopub_msg(timeout=0.25)
            except queue.Empty:
                if self.kernel.is_alive():
                    continue
                yield {"type": "error", "name": "KernelDied", "value": "Python exited, and its variables are lost", "traceback": ""}
                self.stop()
                self.start()
                return
            if message["parent_header"].get("msg_id") != request:
                continue
            if message["content"].get("execution_state") == "idle":
                return
            if message["msg_type"] == "execute_input":
                interruptible = True
            if event := translate(message["msg_type"], message["content"]):
                yield event


def translate(kind, content):
    if kind == "stream":
        return {"type": content["name"], "text": content["text"], "timestamp": time.time_ns()}
    if kind == "execute_input":
        return {"type": "number_of_executions", "execution_count": content["execution_count"]}
    if kind == "error":
        traceback = COLOUR.sub("", "\n".join(content["traceback"]))
        return {"type": "error", "name": content["ename"], "value": content["evalue"], "traceback": traceback}
    if kind in ("execute_result", "display_data"):
        data = {FORMATS[mime]: value for mime, value in content["data"].items() if mime in FORMATS}
        return {"type": "result", "is_main_result": kind == "execute_result", **data}
    return None


contexts = {}


def find(name):
    if name not in contexts:
        raise Refusal(404, f"There is no context {name}.")
    return contexts[name]


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def serve(self):
        try:
            body = json.loads(self.rfile.read(int(self.headers.get("Content-Length", 0))) or "{}")
            if (body.get("language") or "python") != "python":
                raise Refusal(400, "This image runs only Python.")
            self.route(self.command, self.path.strip("/").split("/"), body)
        except Refusal as refusal:
            self.answer(refusal.args[1], refusal.args[0])
        except (ValueError, KeyError, OSError) as error:
            self.answer(f"Bad request: {error!r}", 400)

    do_GET = do_POST = do_DELETE = serve

    def route(self, method, path, body):
        match method, path:
            case "POST", ["execute"]:
                context = find(body.get("context_id") or "default")
                self.stream(context.execute(body["code"], body.get("env_vars"), self.abandoned))
            case "GET", ["contexts"]:
                self.answer([context.description for context in list(contexts.values())])
            case "POST", ["contexts"]:
                name = str(uuid.uuid4())
                contexts[name] = Context(name, body.get("cwd") or os.getcwd())
                self.answer(contexts[name].description)
            case "POST", ["contexts", name, "restart"]:
                find(name).restart()
                self.answer({})
            case "DELETE", ["contexts", name]:
                find(name).stop()
                del contexts[name]
                self.answer({})
            case _:
                raise Refusal(404, "There is no such path.")

    def answer(self, value, status=200):
        data = json.dumps(value).encode()
        self.send_response(status)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(data)))
        self.end_headers()
        self.wfile.write(data)

    def stream(self, events):
        self.send_response(200)
        self.send_header("Transfer-Encoding", "chunked")
        self.end_headers()
        for event in events:
            self.chunk(json.dumps(event).encode() + b"\n")
        self.chunk(b"")

    def chunk(self, data):
        try:
            self.wfile.write(b"%x\r\n%s\r\n" % (len(data), data))
        except OSError:
            self.close_connection = True  # the kernel's events are still read to their end

    def abandoned(self):
        """The caller sends nothing after its request, so a readable socket has been closed."""
        return bool(select.select([self.connection], [], [], 0)[0])

    def log_message(self, *_):
        pass


if __name__ == "__main__":
    # The port opens only once the kernel is up, so a warm sandbox answers at once.
    contexts["default"] = Context("default", os.getcwd())
    ThreadingHTTPServer(("127.0.0.1", PORT), Handler).serve_forever()
