"""HTTP on loopback, and a service account key whose token comes from there."""

import json
from contextlib import suppress
from functools import cache
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, urlsplit

from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import rsa


@cache
def _private_key():
    # Every client checks the key as it loads it, which takes several times longer at 2,048 bits.
    key = rsa.generate_private_key(public_exponent=65537, key_size=1024)
    form = serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8
    return key.private_bytes(*form, serialization.NoEncryption()).decode()


def account_key(token_uri):
    return json.dumps(
        {
            "type": "service_account",
            "project_id": "stand-in",
            "client_email": "deployer@stand-in.iam.gserviceaccount.com",
            "private_key": _private_key(),
            "token_uri": token_uri,
        }
    )


def http_server(answer):
    """`answer(method, path, query, body, authorization)` gives a code and JSON, or None to drop."""

    class Handler(BaseHTTPRequestHandler):
        def respond(self):
            url = urlsplit(self.path)
            body = self.rfile.read(int(self.headers.get("Content-Length", 0))).decode()
            query, authorization = dict(parse_qsl(url.query)), self.headers["Authorization"]
            if reply := answer(self.command, url.path, query, body, authorization):
                code, content = reply[0], json.dumps(reply[1]).encode()
                with suppress(ConnectionError):  # a test may have killed the caller
                    self.send_response(code)
                    self.send_header("Content-Type", "application/json")
                    self.send_header("Content-Length", str(len(content)))
                    self.end_headers()
                    self.wfile.write(content)

        do_GET = do_POST = do_PUT = do_DELETE = respond

        def log_message(self, *_):
            pass

    return ThreadingHTTPServer(("127.0.0.1", 0), Handler)
