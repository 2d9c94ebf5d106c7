"""A stand-in for Vault's key service, which returns a stack's key as it got it.

Pulumi still encrypts each secret with that key. From a passphrase, it would spend a second of CPU
on deriving the key in every command.
"""

import json
import threading

from tests.stand_ins.transport import http_server

SECRETS_PROVIDER = "hashivault://stacks"


def _answer(method, path, query, body, authorization):
    given = json.loads(body)
    key = given.get("plaintext") or given["ciphertext"]
    return 200, {"data": {"plaintext": key, "ciphertext": key}}


def start():
    """Serve until this process ends. Returns the variables that lead Pulumi to it."""
    server = http_server(_answer)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    address = f"http://127.0.0.1:{server.server_port}"
    return {"VAULT_SERVER_URL": address, "VAULT_SERVER_TOKEN": "stand-in"}
