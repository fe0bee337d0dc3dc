"""An OAuth 2 provider: it signs tokens, and serves its keys over HTTPS on loopback."""

import contextlib
import http.server
import json
import ssl
import threading
import time

import jwt
from certificates import authority
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import ec
from stomp_clients import HOST

PEM = serialization.Encoding.PEM
EVERYTHING = "configure:*/* write:*/*/* read:*/*/* tag:management"


def public_pem(key, form=serialization.PublicFormat.SubjectPublicKeyInfo):
    return key.public_key().public_bytes(PEM, form)


def private_pem(key):
    form = serialization.PrivateFormat.PKCS8
    return key.private_bytes(PEM, form, serialization.NoEncryption())


class Signer:
    """One key. It remembers its tokens, for a test to look for in the log."""

    def __init__(self, kid="one", key=None, algorithm="ES256"):
        self.kid, self.algorithm = kid, algorithm
        self.key = key or ec.generate_private_key(ec.SECP256R1())
        self.issued = []

    def token(self, scopes=EVERYTHING, lasts=600, **claims):
        scope = " ".join(f"rabbitmq.{scope}" for scope in scopes.split())
        usual = {"sub": "ann", "aud": "rabbitmq", "exp": int(time.time()) + lasts}
        headers = {"kid": self.kid} if self.kid else None
        claims = usual | {"scope": scope} | claims
        self.issued.append(jwt.encode(claims, self.key, self.algorithm, headers))
        return self.issued[-1]

    def jwk(self, **members):
        kind = jwt.get_algorithm_by_name(self.algorithm)
        key = self.key if isinstance(self.key, bytes) else self.key.public_key()
        return kind.to_jwk(key, as_dict=True) | {"kid": self.kid} | members


class Provider(contextlib.ExitStack):
    """`pages` maps a path to JSON, bytes, an address to go to, or None for silence."""

    def __init__(self, folder, certified=HOST):
        super().__init__()
        self.pages, self.requests = {}, []
        self.root = root = authority(folder)
        self.authority = root.certificate
        self._ended = threading.Event()

        identity = root.issue("/CN=provider", f"IP:{certified}")
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        context.load_cert_chain(identity.certificate, identity.key)

        class Handler(http.server.BaseHTTPRequestHandler):
            def do_GET(request):
                self._answer(request)

        server = self.enter_context(http.server.ThreadingHTTPServer((HOST, 0), Handler))
        server.socket = context.wrap_socket(server.socket, server_side=True)
        self.url = f"https://{HOST}:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=[0.02], daemon=True).start()
        self.callback(server.shutdown)
        self.callback(self._ended.set)

    def publish(self, *signers):
        self.pages["/keys"] = {"keys": [signer.jwk() for signer in signers]}

    def _answer(self, request):
        self.requests.append(request.path)
        if request.path not in self.pages:
            request.send_error(404)
        elif (page := self.pages[request.path]) is None:
            self._ended.wait()
        elif isinstance(page, str):
            request.send_response(302)
            request.send_header("Location", page)
            request.send_header("Content-Length", 0)
            request.end_headers()
        else:
            body = page if isinstance(page, bytes) else json.dumps(page).encode()
            request.send_response(200)
            request.send_header("Content-Length", len(body))
            request.end_headers()
            with contextlib.suppress(OSError):
                request.wfile.write(body)
