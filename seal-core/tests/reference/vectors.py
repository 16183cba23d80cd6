"""Prints the envelope v2 test vectors. Each outcome is stated here, and the Python reader must agree with it."""

import json
import struct
from collections.abc import Callable, Iterator, Sequence
from hashlib import sha256, sha512
from typing import Any

import envelope as v2
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
from envelope import LAST, SIGNED, UNSIGNED

Vector = dict[str, Any]
Signer = Callable[[bytes], bytes]

SECRETS = {name: sha512(name.encode()).digest() for name in ("alice", "bob", "carol")}
ALICE, BOB, CAROL = (v2.identity(secret) for secret in SECRETS.values())
RANDOM, EPHEMERAL, KEY = (sha256(name).digest() for name in (b"random", b"ephemeral", b"key"))
NO_LABEL = v2.stream_context("")
HEADER = v2.make_header(EPHEMERAL, KEY, [BOB, CAROL])
ORDER = 2**252 + 27742317777372353535851937790883648493
NEUTRAL = (1).to_bytes(32, "little")
alice_signs: Signer = Ed25519PrivateKey.from_private_bytes(SECRETS["alice"][32:]).sign
carol_signs: Signer = Ed25519PrivateKey.from_private_bytes(SECRETS["carol"][32:]).sign


def vector(name: str, outcome: str, stream: bytes, released: Sequence[bytes] = (), **reading: Any) -> Vector:
    usual = {"reader": "bob", "sender": ALICE.hex(), "label": "", "buffer": v2.FULL_BUFFER}
    spans = [data.hex() for data in released]
    return {"name": name, "outcome": outcome, **usual, "released": spans, "stream": stream.hex(), **reading}


def written(
    name: str,
    spans: list[list[bytes]],
    outcome: str = "opened",
    to: Sequence[bytes] = (BOB,),
    context: bytes = NO_LABEL,
    **reading: Any,
) -> Vector:
    """A stream as an honest writer makes it."""
    writer = {
        "random": RANDOM.hex(),
        "to": [recipient.hex() for recipient in to],
        "context": context.hex(),
        "spans": [[data.hex() for data in span] for span in spans],
    }
    released = [b"".join(span) for span in spans if outcome == "opened"]
    stream = v2.seal(SECRETS["alice"], to, context, spans, RANDOM)
    return vector(name, outcome, stream, released, writer=writer, **reading)


def signed(
    index: int, flags: int, data: bytes, preamble: bytes = ALICE + NO_LABEL, sign: Signer = alice_signs
) -> bytes:
    """The body of a span of one frame, under HEADER."""
    return (b"" if index else preamble) + data + sign(v2.to_sign(HEADER, preamble, index, index, flags, data))


def framed(*frames: tuple[int, bytes], header: bytes = HEADER) -> bytes:
    """Encrypts any bodies properly, as somebody who knows the message key can."""
    cipher = v2.payload_cipher(KEY, header)
    return header + b"".join(v2.make_frame(cipher, index, *frame) for index, frame in enumerate(frames))


def link_context(station: bytes = b"db-1", direction: int = 0, kind: int = 0) -> bytes:
    names = v2.prefixed(b"payments") + v2.prefixed(station)
    return b"\1" + names + struct.pack(">BBQ", direction, kind, 7) + bytes(range(32)) + BOB


def scalar(seed: bytes) -> int:
    return int.from_bytes(sha512(seed).digest()[:32], "little") & (2**254 - 8) | 2**254


def alice_signs_with(point: bytes, nonce: int) -> Signer:
    def sign(message: bytes) -> bytes:
        challenge = int.from_bytes(sha512(point + ALICE[32:] + message).digest(), "little")
        return point + ((nonce + challenge * scalar(SECRETS["alice"][32:])) % ORDER).to_bytes(32, "little")

    return sign


def honest() -> Iterator[Vector]:
    strangers = [v2.identity(sha512(bytes([number])).digest()) for number in range(15)]
    yield written("no data", [[b""]])
    yield written("one frame", [[b"disk ok\n"]])
    yield written("three spans", [[b"one"], [b"two"], [b"three"]])
    yield written("an empty last span", [[b"one"], [b""]])
    yield written("a first span with only the preamble", [[b""], [b"one"]])
    yield written("a span of three frames of 512 bytes at most", [[b"a" * 359, b"b" * 428, b"c"]])
    yield written("the last of sixteen recipients", [[b"one"]], to=[*strangers, BOB])
    yield written("the first of two recipients", [[b"one"]], to=[BOB, CAROL])
    for name, label in (("a label", "sauvegarde d'été"), ("the longest label", "x" * 255)):
        yield written(name, [[b"one"]], context=v2.stream_context(label), label=label)
    yield written("a buffer that just holds the span", [[b"one"]], buffer=136)
    yield written("a buffer one byte too small", [[b"one"]], "too-large", buffer=135)
    yield written("sealed to somebody else", [[b"one"]], "not-for-me", reader="carol")
    yield written("another label", [[b"one"]], "wrong-context", label="backup")
    yield written("a link message read as a stream", [[b"one"]], "wrong-context", context=link_context(kind=5))


def headers() -> Iterator[Vector]:
    last = (LAST, signed(0, LAST, b"one"))
    good = framed(last)
    yield vector("an empty input", "cut", b"")
    yield vector("three bytes of anything", "cut", b"abc")
    yield vector("cut in the header", "cut", good[:100])
    yield vector("only a header", "cut", HEADER)
    yield vector("an age file", "not-sealed", b"age-encryption.org/v1\n")
    yield vector("version 3", "unknown-version", b"HLG\3" + good[4:])
    yield vector("CRLF turned into LF", "mangled", good.replace(b"\r\n", b"\n"))
    yield vector("turned into UTF-16", "mangled", b"\xff\xfe" + good[:16].decode("latin-1").encode("utf-16-le"))
    yield vector("a byte-order mark in front", "mangled", b"\xef\xbb\xbf" + good)
    yield vector("no recipients", "altered", framed(last, header=v2.make_header(EPHEMERAL, KEY, [])))
    yield vector("seventeen recipients", "altered", framed(last, header=v2.make_header(EPHEMERAL, KEY, [BOB] * 17)))
    yield vector("an ephemeral key of small order", "altered", good[:8] + NEUTRAL + good[40:])
    yield vector("the unused bit of the ephemeral key", "not-for-me", good[:39] + bytes([good[39] ^ 128]) + good[40:])
    other = v2.make_header(EPHEMERAL, RANDOM, [BOB, CAROL])
    for name, header in (
        ("a commitment to another key", HEADER[:-32] + other[-32:]),
        ("a first wrap of another key", other[:89] + HEADER[41:89] + HEADER[-32:]),
    ):
        signature = alice_signs(v2.to_sign(header, ALICE + NO_LABEL, 0, 0, LAST, b""))
        yield vector(name, "altered", framed((LAST, ALICE + NO_LABEL + signature), header=header))
    yield vector("another recipient's wrap removed", "altered", good[:40] + b"\1" + good[41:89] + good[137:])


def frames() -> Iterator[Vector]:
    first = (SIGNED, signed(0, SIGNED, b"one"))
    spans = [first, (SIGNED, signed(1, SIGNED, b"two")), (LAST, signed(2, LAST, b"end"))]
    one, two, whole = (framed(*spans[:count]) for count in (1, 2, 3))
    yield vector("built frame by frame", "opened", whole, [b"one", b"two", b"end"])
    yield vector("cut between spans", "cut", two, [b"one", b"two"])
    yield vector("cut in the last tag", "cut", whole[:-1], [b"one", b"two"])
    yield vector("a byte after the end", "trailing", whole + b"\n", [b"one", b"two"])
    yield vector("a flipped bit in the last tag", "altered", whole[:-1] + bytes([whole[-1] ^ 1]), [b"one", b"two"])
    yield vector("a frame dropped", "altered", one + whole[len(two) :], [b"one"])
    yield vector("a frame repeated", "altered", two + whole[len(one) :], [b"one", b"two"])
    yield vector("frames swapped", "altered", one + whole[len(two) :] + two[len(one) :], [b"one"])
    yield vector("flags 2", "altered", framed(first, (2, signed(1, LAST, b"two"))), [b"one"])
    yield vector("an empty unsigned frame", "altered", framed(first, (UNSIGNED, b"")), [b"one"])
    yield vector("an empty span before the last", "altered", framed(first, (SIGNED, signed(1, SIGNED, b""))), [b"one"])
    yield vector("a last frame too short for a signature", "altered", framed(first, (LAST, bytes(63))), [b"one"])
    yield vector("the longest length, and no body", "cut", HEADER + struct.pack(">I", v2.FULL_BUFFER))
    yield vector("a length past the longest", "altered", HEADER + struct.pack(">I", v2.FULL_BUFFER + 1))

    # What a recipient can try, knowing the message key.
    signature = spans[1][1][-64:]
    for name, forged in (
        ("changes the data", [(SIGNED, b"TWO" + signature)]),
        ("signs with its own key", [(SIGNED, signed(1, SIGNED, b"two", sign=carol_signs))]),
        ("ends the stream early", [(LAST, b"two" + signature)]),
        ("drops a span", [spans[2]]),
        ("splits a frame", [(UNSIGNED, b"t"), (SIGNED, b"wo" + signature)]),
    ):
        yield vector(f"a recipient {name}", "bad-signature", framed(first, *forged), [b"one"])
    relabelled = (SIGNED, ALICE + v2.stream_context("x") + first[1][69:])
    yield vector("a recipient changes the label", "bad-signature", framed(relabelled), label="x")
    passed_on = framed(*spans, header=v2.make_header(EPHEMERAL, KEY, [CAROL]))
    yield vector("a recipient encrypts it again for a third party", "bad-signature", passed_on, reader="carol")


def preambles() -> Iterator[Vector]:
    def under(preamble: bytes, sign: Signer = alice_signs) -> bytes:
        return framed((LAST, signed(0, LAST, b"", preamble, sign)))

    for name, context in (
        ("an unknown kind of context", b"\2" + bytes(4)),
        ("a label of 256 bytes", v2.stream_context("x" * 256)),
        ("a label that is not UTF-8", b"\0" + v2.prefixed(b"\xc0\xaf")),
        ("a label that runs into the signature", b"\0" + struct.pack(">I", 1)),
        ("direction 2", link_context(direction=2)),
        ("kind 6", link_context(kind=6)),
        *(
            (f"a station named '{name.decode()}'", link_context(name))
            for name in (b"", b"..", b"-a", b"a/b", b"a" * 65)
        ),
    ):
        yield vector(name, "altered", under(ALICE + context))
    body = (ALICE + NO_LABEL) + alice_signs(v2.to_sign(HEADER, ALICE + NO_LABEL, 0, 1, LAST, b""))
    yield vector("a preamble alone in frame 0", "opened", framed((UNSIGNED, body[:69]), (LAST, body[69:])), [b""])
    yield vector("a preamble across two frames", "altered", framed((UNSIGNED, body[:68]), (LAST, body[68:])))
    yield vector("another sender", "wrong-sender", under(CAROL + NO_LABEL, carol_signs))
    yield vector("another sender, cut in the first span", "cut", framed((UNSIGNED, CAROL + NO_LABEL)))
    yield vector("the sender's signing key beside another", "wrong-sender", under(CAROL[:32] + ALICE[32:] + NO_LABEL))
    yield vector("another label, and a byte after the end", "trailing", under(ALICE + NO_LABEL) + b"\0", label="x")

    def unreduced(message: bytes) -> bytes:
        signature = alice_signs(message)
        return signature[:32] + (int.from_bytes(signature[32:], "little") + ORDER).to_bytes(32, "little")

    # Carol's key serves as a point whose logarithm is known. Negating both coordinates adds the point of order 2.
    nonce, point = scalar(SECRETS["carol"][32:]), int.from_bytes(CAROL[32:], "little")
    twisted = ((v2.P - point % 2**255) | (~point & 2**255)).to_bytes(32, "little")
    plain, weak = ALICE + NO_LABEL, ALICE[:32] + NEUTRAL
    yield vector("a signature with another nonce", "opened", under(plain, alice_signs_with(CAROL[32:], nonce)), [b""])
    yield vector("S not reduced", "bad-signature", under(plain, unreduced))
    yield vector("R of small order", "bad-signature", under(plain, alice_signs_with(NEUTRAL, 0)))
    yield vector("valid only with the cofactor", "bad-signature", under(plain, alice_signs_with(twisted, nonce)))
    anybody_signs = under(weak + NO_LABEL, lambda _: CAROL[32:] + (nonce % ORDER).to_bytes(32, "little"))
    yield vector("a signing key of small order", "bad-signature", anybody_signs, sender=weak.hex())


def check(case: Vector) -> Vector:
    released: list[bytes] = []
    stream, sender, outcome = bytes.fromhex(case["stream"]), bytes.fromhex(case["sender"]), "opened"
    try:
        v2.open_(stream, SECRETS[case["reader"]], sender, v2.stream_context(case["label"]), released, case["buffer"])
    except v2.Refused as refusal:
        outcome = str(refusal)
    if (outcome, [data.hex() for data in released]) != (case["outcome"], case["released"]):
        raise SystemExit(f"{case['name']}: {outcome} after {released}")
    return case


if __name__ == "__main__":
    keys = {name: {"secret": secret.hex(), "identity": v2.identity(secret).hex()} for name, secret in SECRETS.items()}
    cases = [check(case) for group in (honest, headers, frames, preambles) for case in group()]
    print(json.dumps({"version": 1, "keys": keys, "vectors": cases}, indent=1))
