"""The signed claims that a NATS server needs before it takes a credentials file."""

import base64
import binascii
import json

from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

# These become the first letter of a key's text.
PREFIXES = {"operator": 14 << 3, "account": 0, "user": 20 << 3}
SEED_PREFIX = 18 << 3
NO_LIMITS = dict.fromkeys(("subs", "data", "payload"), -1)


def _key_text(data):
    checksum = binascii.crc_hqx(data, 0).to_bytes(2, "little")
    return base64.b32encode(data + checksum).decode().rstrip("=")


def _token_part(data):
    return base64.urlsafe_b64encode(data).decode().rstrip("=")


class Key:
    def __init__(self, role):
        self.role, self._key = role, Ed25519PrivateKey.generate()
        prefix = PREFIXES[role]
        public = self._key.public_key().public_bytes_raw()
        self.public = _key_text(bytes([prefix]) + public)
        head = bytes([SEED_PREFIX | prefix >> 5, (prefix & 31) << 3])
        self.seed = _key_text(head + self._key.private_bytes_raw())

    def vouch_for(self, subject, **claims):
        header = {"typ": "JWT", "alg": "ed25519-nkey"}
        body = {"iss": self.public, "sub": subject.public, "iat": 1}
        body["nats"] = {"type": subject.role, "version": 2, **claims}
        text = ".".join(_token_part(json.dumps(it).encode()) for it in (header, body))
        return f"{text}.{_token_part(self._key.sign(text.encode()))}"


def operated(credentials_file):
    """Writes a user's credentials, and returns the settings of servers that take them."""
    operator, system, account, user = map(
        Key, ("operator", "account", "account", "user")
    )
    credentials_file.write_text(
        f"-----BEGIN NATS USER JWT-----\n{account.vouch_for(user, **NO_LIMITS)}\n"
        "------END NATS USER JWT------\n\n"
        f"-----BEGIN USER NKEY SEED-----\n{user.seed}\n------END USER NKEY SEED------\n"
    )
    more = ("conn", "mem_storage", "disk_storage", "streams", "consumer")
    limits = NO_LIMITS | dict.fromkeys(more, -1)
    return {
        "operator": operator.vouch_for(operator),
        "system_account": system.public,
        "resolver": "MEMORY",
        "resolver_preload": {
            system.public: operator.vouch_for(system),
            account.public: operator.vouch_for(account, limits=limits),
        },
    }
