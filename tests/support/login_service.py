"""An HTTP service for RabbitMQ's login back end, on loopback."""

import http.server
import ssl
import threading
from urllib.parse import parse_qsl, urlsplit

from stomp_clients import HOST

PATHS = ("user", "vhost", "resource", "topic")


def usual_answer(path, fields):
    """The password is "secret", and only what has "secret" in its name is denied."""
    if path == "user":
        return "allow management" if fields.get("password") == "secret" else "deny"
    names = (fields.get(it, "") for it in ("vhost", "name", "routing_key"))
    return "deny" if any("secret" in it for it in names) else "allow"


class _Handler(http.server.BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def setup(self):
        super().setup()
        self.server.connections += 1

    def do_GET(self):
        self._answer(urlsplit(self.path).query)

    def do_POST(self):
        self._answer(self.rfile.read(int(self.headers["Content-Length"])).decode())

    def _answer(self, form):
        path = urlsplit(self.path).path.strip("/")
        fields = dict(parse_qsl(form, keep_blank_values=True))
        self.server.requests.append((self.command, path, fields))
        answer = self.server.answer(path, fields)
        status, text = answer if isinstance(answer, tuple) else (200, answer)
        self.send_response(status)
        self.send_header("Content-Length", str(len(text)))
        self.end_headers()
        self.wfile.write(text.encode())

    def log_message(self, *_):
        pass


class LoginService(http.server.ThreadingHTTPServer):
    """`answer` gives the text for a path and its fields, or a status and a text."""

    request_queue_size = 128

    def __init__(self, identity=None):
        super().__init__((HOST, 0), _Handler)
        self.answer, self.requests, self.connections = usual_answer, [], 0
        self._scheme = "https" if identity else "http"
        if identity:
            context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
            context.load_cert_chain(identity.certificate, identity.key)
            self.socket = context.wrap_socket(self.socket, server_side=True)

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=[0.02]).start()
        return self

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()

    def handle_error(self, *_):
        """The broker hangs up on a request that takes too long."""

    @property
    def settings(self):
        base = f"{self._scheme}://{HOST}:{self.server_port}"
        return "".join(f"auth_http.{it}_path = {base}/{it}\n" for it in PATHS)

    def asked(self, path):
        return [fields for _, it, fields in self.requests if it == path]
