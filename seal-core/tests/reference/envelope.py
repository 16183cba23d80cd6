"""A second implementation of envelope v2, written from docs/envelope.md alone. For tests: it holds streams whole.

usage: envelope.py (seal | open) KEY_FILE LABEL IDENTITY... <input >output
"""

import base64
import json
import os
import re
import struct
import sys
from collections.abc import Sequence
from hashlib import sha256

from cryptography.exceptions import InvalidSignature, InvalidTag
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey, Ed25519PublicKey
from cryptography.hazmat.primitives.asymmetric.x25519 import X25519PrivateKey, X25519PublicKey
from cryptography.hazmat.primitives.ciphers.aead import ChaCha20Poly1305
from cryptography.hazmat.primitives.hashes import SHA256
from cryptography.hazmat.primitives.kdf.hkdf import HKDF
from cryptography.hazmat.primitives.serialization import Encoding, PublicFormat

MAGIC = b"HLG\x02\r\n\x1a\n"
UNSIGNED, SIGNED, LAST = 0, 1, 3
SHORTEST_BODY = {UNSIGNED: 1, SIGNED: 65, LAST: 64}
MAX_DATA, FULL_BUFFER = 1_048_576, 1_048_964
P = 2**255 - 19
ORDER_8_Y = 0x7A03AC9277FDC74EC6CC392CFA53202A0F67100D760B3CBA4FD84D3D706A17C7
SMALL_ORDER_Y = (0, 1, P - 1, ORDER_8_Y, P - ORDER_8_Y)


class Refused(Exception):
    """Its argument is the refusal's name in the specification."""


class Cursor:
    def __init__(self, data: bytes, when_short: str) -> None:
        self.data, self.at, self.when_short = data, 0, when_short

    def take(self, count: int) -> bytes:
        self.at += count
        require(self.at <= len(self.data), self.when_short)
        return self.data[self.at - count : self.at]

    def prefixed(self) -> bytes:
        return self.take(int.from_bytes(self.take(4), "big"))


def require(holds: object, refusal: str) -> None:
    if not holds:
        raise Refused(refusal)


def hkdf(salt: bytes, ikm: bytes, label: str, more: bytes = b"") -> bytes:
    return HKDF(SHA256(), 32, salt or None, b"heliograph-v2 " + label.encode() + more).derive(ikm)


def prefixed(field: bytes) -> bytes:
    return struct.pack(">I", len(field)) + field


def stream_context(label: str) -> bytes:
    return b"\0" + prefixed(label.encode())


def x25519_public(secret: bytes) -> bytes:
    return X25519PrivateKey.from_private_bytes(secret).public_key().public_bytes(Encoding.Raw, PublicFormat.Raw)


def identity(secret: bytes) -> bytes:
    sign = Ed25519PrivateKey.from_private_bytes(secret[32:]).public_key()
    return x25519_public(secret[:32]) + sign.public_bytes(Encoding.Raw, PublicFormat.Raw)


def wrap_cipher(secret: bytes, public: bytes, salt: bytes) -> ChaCha20Poly1305:
    try:
        shared = X25519PrivateKey.from_private_bytes(secret).exchange(X25519PublicKey.from_public_bytes(public))
    except ValueError:  # OpenSSL refuses an all-zero result
        raise Refused("altered") from None
    return ChaCha20Poly1305(hkdf(salt, shared, "wrap"))


def verifies(key: bytes, signature: bytes, message: bytes) -> bool:
    try:
        Ed25519PublicKey.from_public_bytes(key).verify(signature, message)
    except InvalidSignature:
        return False
    # OpenSSL makes every strict check but this one.
    return all(int.from_bytes(point, "little") % 2**255 % P not in SMALL_ORDER_Y for point in (key, signature[:32]))


def to_sign(header: bytes, preamble: bytes, first: int, index: int, flags: int, data: bytes) -> bytes:
    binding = sha256(b"heliograph-v2 binding" + sha256(header).digest() + preamble).digest()
    statement = binding + struct.pack(">QQ?", first, index, flags == LAST) + sha256(data).digest()
    parts = (b"heliograph-document-v1", b"heliograph-span-v2", statement)
    return b"".join(struct.pack(">Q", len(part)) + part for part in parts)


def payload_cipher(key: bytes, header: bytes) -> ChaCha20Poly1305:
    return ChaCha20Poly1305(hkdf(b"", key, "payload", sha256(header).digest()))


def hedge(random: bytes, secret: bytes, preamble: bytes, recipients: Sequence[bytes]) -> tuple[bytes, bytes]:
    """The ephemeral secret and the message key."""
    seed = hkdf(random, secret + bytes(8) + prefixed(preamble), "seed")
    for recipient in recipients:
        seed = hkdf(seed, recipient, "seed")
    return hkdf(b"", seed, "ephemeral"), hkdf(b"", seed, "message key")


def make_header(ephemeral: bytes, key: bytes, recipients: Sequence[bytes]) -> bytes:
    public = x25519_public(ephemeral)
    wraps = [wrap_cipher(ephemeral, to[:32], public + to[:32]).encrypt(bytes(12), key, b"") for to in recipients]
    return MAGIC + public + bytes([len(wraps)]) + b"".join(wraps) + hkdf(b"", key, "commitment")


def make_frame(cipher: ChaCha20Poly1305, index: int, flags: int, body: bytes) -> bytes:
    head = bytes([flags]) + len(body).to_bytes(3, "big")
    return head + cipher.encrypt(struct.pack(">3xQB", index, flags), body, b"")


def seal(secret: bytes, to: Sequence[bytes], context: bytes, spans: Sequence[Sequence[bytes]], random: bytes) -> bytes:
    """Each span is a list of the data of its frames."""
    preamble = identity(secret) + context
    ephemeral, key = hedge(random, secret, preamble, to)
    header = make_header(ephemeral, key, to)
    cipher, signer = payload_cipher(key, header), Ed25519PrivateKey.from_private_bytes(secret[32:])
    frames: list[bytes] = []
    for number, span in enumerate(spans, 1):
        first = len(frames)
        for index, data in enumerate(span, first):
            flags = UNSIGNED if index < first + len(span) - 1 else LAST if number == len(spans) else SIGNED
            signature = signer.sign(to_sign(header, preamble, first, index, flags, b"".join(span))) if flags else b""
            frames.append(make_frame(cipher, index, flags, (b"" if index else preamble) + data + signature))
    return header + b"".join(frames)


def read_header(stream: Cursor, secret: bytes) -> tuple[bytes, bytes]:
    """The header and the message key."""
    start = stream.take(4)
    require(start not in (b"\xff\xfeH\0", b"\xef\xbb\xbfH"), "mangled")
    require(start[:3] == b"HLG", "not-sealed")
    require(start[3] == 2, "unknown-version")
    require(stream.take(4) == MAGIC[4:], "mangled")
    public, count = stream.take(32), stream.take(1)[0]
    require(1 <= count <= 16, "altered")
    cipher, keys = wrap_cipher(secret[:32], public, public + x25519_public(secret[:32])), []
    for _ in range(count):
        try:
            keys.append(cipher.decrypt(bytes(12), stream.take(48), b""))
        except InvalidTag:
            continue
    commitment = stream.take(32)
    require(keys, "not-for-me")
    require(commitment == hkdf(b"", keys[0], "commitment"), "altered")
    return stream.data[: stream.at], keys[0]


def read_preamble(body: bytes) -> bytes:
    fields = Cursor(body, "altered")
    fields.take(64)
    tag = fields.take(1)[0]
    if tag == 0:
        label = fields.prefixed()
        require(len(label) <= 255 and label.decode(errors="ignore").encode() == label, "altered")
    else:
        require(tag == 1, "altered")
        for name in (fields.prefixed(), fields.prefixed()):
            require(re.fullmatch(rb"\w[\w.-]{0,63}|\.[\w.-]{1,63}", name) and name != b"..", "altered")
        direction, kind = fields.take(2)
        require(direction <= 1 and kind <= 5, "altered")
        fields.take(8 + 32 + 64)
    return body[: fields.at]


def open_(
    sealed: bytes, secret: bytes, sender: bytes, context: bytes, released: list[bytes], buffer: int = FULL_BUFFER
) -> None:
    """Appends each span's data to `released` once it has passed every check."""
    stream = Cursor(sealed, "cut")
    header, key = read_header(stream, secret)
    cipher = payload_cipher(key, header)
    bodies: list[bytes] = []
    preamble, held, index, flags = b"", 0, -1, UNSIGNED
    while flags != LAST:
        head = stream.take(4)
        index, flags, length = index + 1, head[0], int.from_bytes(head[1:], "big")
        require(flags in SHORTEST_BODY and length >= SHORTEST_BODY[flags], "altered")
        held += length
        require(held <= FULL_BUFFER, "altered")
        require(held <= buffer, "too-large")
        try:
            body = cipher.decrypt(struct.pack(">3xQB", index, flags), stream.take(length + 16), b"")
        except InvalidTag:
            raise Refused("altered") from None
        if flags == UNSIGNED:
            bodies.append(body)
            continue
        first, bodies, signature = index - len(bodies), [*bodies, body[:-64]], body[-64:]
        if first == 0:
            preamble = read_preamble(bodies[0])
            require(preamble[:64] == sender, "wrong-sender")
        data = b"".join(bodies)[0 if first else len(preamble) :]
        require(len(data) <= MAX_DATA, "altered")
        require(verifies(sender[32:], signature, to_sign(header, preamble, first, index, flags, data)), "bad-signature")
        require(flags != LAST or stream.at == len(sealed), "trailing")
        require(preamble[64:] == context, "wrong-context")
        released.append(data)
        bodies, held = [], 0


def main(verb: str, key_file: str, label: str, *identities: str) -> None:
    with open(key_file, encoding="utf-8") as file:
        secret, *peers = (base64.urlsafe_b64decode(text + "==") for text in (json.load(file)["secret"], *identities))
    data = sys.stdin.buffer.read()
    out: list[bytes] = []
    if verb == "seal":
        # Full spans of many frames: a shape that heliograph-seal never writes itself.
        spans = [data[at : at + MAX_DATA] for at in range(0, len(data), MAX_DATA)]
        frames = [[span[at : at + 50_000] for at in range(0, len(span), 50_000)] for span in spans]
        out.append(seal(secret, peers, stream_context(label), frames or [[b""]], os.urandom(32)))
    else:
        try:
            open_(data, secret, peers[0], stream_context(label), out)
        except Refused as refusal:
            sys.exit(f"refused: {refusal}")
    sys.stdout.buffer.write(b"".join(out))


if __name__ == "__main__":
    main(*sys.argv[1:])
