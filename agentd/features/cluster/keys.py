"""A host's keys, and the envelope of all that it puts into the queue.

    signing key (32) | signature (64) | expiry (8) | body

Ed25519 signs the expiry and the body, with a context that the reader has to know: what kind of
thing it is, for whom, and in answer to what. Nothing is parsed before the signature has been
verified. A message's body is encrypted with ChaCha20-Poly1305, under a key that X25519 gives to
that pair of hosts alone.
"""

import base64
import hashlib
import os
import struct
import time
from functools import lru_cache
from pathlib import Path

from cryptography.exceptions import InvalidSignature, InvalidTag
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey, Ed25519PublicKey
from cryptography.hazmat.primitives.asymmetric.x25519 import X25519PrivateKey, X25519PublicKey
from cryptography.hazmat.primitives.ciphers.aead import ChaCha20Poly1305
from cryptography.hazmat.primitives.hashes import SHA256
from cryptography.hazmat.primitives.kdf.hkdf import HKDF

from agentd.errors import Forbidden, Unavailable
from agentd.kernel.beneath import FOLDER, closing, write_file

MAX_SKEW = 300.0
"""By how much two hosts' clocks may differ."""

_FILE_NAME = "cluster.key"
_PROTOCOL = b"agentd cluster 1"
_KEY, _SIGNATURE, _NONCE = 32, 64, 12
_EXPIRY = struct.Struct("!Q")


class PublicKey(bytes):
    """An Ed25519 key, and then an X25519 key."""

    @classmethod
    def parse(cls, text: str) -> "PublicKey":
        return cls(base64.b64decode(text))

    @property
    def text(self) -> str:
        return base64.b64encode(self).decode()

    @property
    def signing(self) -> bytes:
        return self[:_KEY]

    def verify(self, envelope: bytes, context: bytes, lifetime: float) -> bytes:
        """Returns the body."""
        signature, signed = envelope[_KEY : _KEY + _SIGNATURE], envelope[_KEY + _SIGNATURE :]
        try:
            Ed25519PublicKey.from_public_bytes(self.signing).verify(
                signature, _with_context(context, signed)
            )
        except InvalidSignature:
            raise _not_authentic() from None
        left = _EXPIRY.unpack_from(signed)[0] - time.time()
        if not 0 < left < lifetime + MAX_SKEW:
            cause = f"it has expired, or the hosts' clocks differ by over {MAX_SKEW:.0f} s"
            raise Forbidden("expired", cause, "keep the hosts' clocks in step with NTP")
        return signed[_EXPIRY.size :]


class PrivateKey:
    def __init__(self, secret: bytes) -> None:
        self._signing = Ed25519PrivateKey.from_private_bytes(secret[:_KEY])
        self._exchange = X25519PrivateKey.from_private_bytes(secret[_KEY:])
        halves = self._signing.public_key(), self._exchange.public_key()
        self.public = PublicKey(b"".join(half.public_bytes_raw() for half in halves))
        self._cipher = lru_cache(maxsize=1024)(self._derive)

    @classmethod
    def of_host(cls, state_dir: Path) -> "PrivateKey":
        """It is made at its first use."""
        if not (path := state_dir / _FILE_NAME).exists():
            with closing(os.open(state_dir, FOLDER)) as folder:
                write_file(folder, _FILE_NAME, os.urandom(2 * _KEY), (os.geteuid(), os.getegid()))
        if len(secret := path.read_bytes()) != 2 * _KEY:
            remedy = "restore it, or remove it and give the other hosts the new key"
            raise Unavailable("bad_cluster_key", f"{path} is damaged", remedy)
        return cls(secret)

    def sign(self, body: bytes, context: bytes, lifetime: float) -> bytes:
        signed = _EXPIRY.pack(int(time.time() + lifetime)) + body
        return self.public.signing + self._signing.sign(_with_context(context, signed)) + signed

    def seal(self, content: bytes, recipient: PublicKey, context: bytes) -> bytes:
        nonce = os.urandom(_NONCE)
        body = nonce + self._cipher(recipient).encrypt(nonce, content, self.public)
        return self.sign(body, recipient + context, MAX_SKEW)

    def unseal(self, envelope: bytes, sender: PublicKey, context: bytes) -> bytes:
        body = sender.verify(envelope, self.public + context, MAX_SKEW)
        try:
            return self._cipher(sender).decrypt(body[:_NONCE], body[_NONCE:], sender)
        except (InvalidTag, ValueError):
            raise _not_authentic() from None

    def _derive(self, other: PublicKey) -> ChaCha20Poly1305:
        shared = self._exchange.exchange(X25519PublicKey.from_public_bytes(other[_KEY:]))
        pair = b"".join(sorted((self.public, other)))
        return ChaCha20Poly1305(HKDF(SHA256(), _KEY, None, _PROTOCOL + pair).derive(shared))


def signer_of(envelope: bytes) -> bytes:
    """The signing key that it names. That proves nothing yet."""
    return envelope[:_KEY]


def signature_of(envelope: bytes) -> bytes:
    return envelope[_KEY : _KEY + _SIGNATURE]


def _with_context(context: bytes, signed: bytes) -> bytes:
    return _PROTOCOL + hashlib.sha256(context).digest() + signed


def _not_authentic() -> Forbidden:
    cause = "it was changed on the way, or is meant for another key"
    return Forbidden("bad_signature", cause, "compare [cluster.hosts] with `agentctl cluster key`")
