import hashlib
import ssl
import subprocess

from script import len16, len32, literal

PASSWORD = "p".encode("utf-16-be")


def openssl(arguments: str, given: bytes = b"") -> bytes:
    command = ["openssl", *arguments.split()]
    return subprocess.run(command, input=given, capture_output=True, check=True).stdout


def protected(key: bytes) -> bytes:
    """As JKS keeps a key: under a stream of SHA-1 digests, here from a salt of zeros."""
    block, stream = bytes(20), b""
    while len(stream) < len(key):
        block = hashlib.sha1(PASSWORD + block).digest()
        stream += block
    hidden = bytes(a ^ b for a, b in zip(key, stream, strict=False))
    sealed = bytes(20) + hidden + hashlib.sha1(PASSWORD + key).digest()
    algorithm = bytes.fromhex("300e060a2b060104012a021101010500")
    inner = algorithm + b"\4\x81" + bytes([len(sealed)]) + sealed
    return b"\x30\x81" + bytes([len(inner)]) + inner


BOTH = openssl(
    "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -keyout - -subj /CN=a"
)
KEY = openssl("pkcs8 -topk8 -nocrypt -outform DER", BOTH)
DER = ssl.PEM_cert_to_DER_cert(openssl("x509", BOTH).decode())
CERTIFICATE = len16(b"X.509") + len32(literal(DER))
ENTRIES = [
    b"\0\0\0\1"
    + len16(b"imq")
    + bytes(8)
    + len32(literal(protected(KEY)))
    + b"\0\0\0\1",
    b"\0\0\0\2" + len16(b"ca") + bytes(8),
]
JKS = b"\xfe\xed\xfe\xed\0\0\0\2\0\0\0\2" + b"".join(it + CERTIFICATE for it in ENTRIES)
# With no check of its integrity, which no mutation would pass.
PKCS12 = openssl(
    "pkcs12 -export -nomac -keypbe NONE -certpbe NONE -passout pass:p", BOTH
)
SEEDS = [b"6" + JKS, b"6" + literal(PKCS12)]
