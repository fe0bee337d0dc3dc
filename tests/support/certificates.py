"""Authorities and certificates, made with the openssl command."""

import datetime
import ssl
import subprocess
from dataclasses import dataclass
from pathlib import Path

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from stomp_clients import HOST, TcpLink, unique

NEW_KEY = {
    "ec": ["-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256"],
    "rsa": ["-newkey", "rsa:2048"],
}
AUTHORITY = ["basicConstraints=critical,CA:TRUE", "keyUsage=keyCertSign,cRLSign"]


def openssl(*arguments):
    subprocess.run(["openssl", *arguments], check=True, capture_output=True)


@dataclass
class Identity:
    certificate: Path
    key: Path

    def issue(self, subject, names=None, kind="ec", list_at=None):
        extensions = ["basicConstraints=CA:FALSE"]
        extensions += [f"crlDistributionPoints=URI:{list_at}"] if list_at else []
        extensions += [f"subjectAltName={names}"] if names else []
        return _make(self.key.parent, subject, extensions, self, kind)

    def server(self, kind="ec"):
        return self.issue(f"/CN={unique()}", f"IP:{HOST},DNS:localhost", kind)

    def intermediate(self):
        return _make(self.key.parent, f"/CN={unique()}", AUTHORITY, self)

    def reissue(self, holder, lasts):
        """`holder`'s name and key anew, until `lasts` seconds from now, which may be past."""
        old = x509.load_der_x509_certificate(holder.der)
        now = datetime.datetime.now(datetime.UTC)
        builder = x509.CertificateBuilder(
            old.issuer,
            old.subject,
            old.public_key(),
            x509.random_serial_number(),
            now - datetime.timedelta(days=1),
            now + datetime.timedelta(seconds=lasts),
            list(old.extensions),
        )
        key = serialization.load_pem_private_key(self.key.read_bytes(), None)
        new, path = builder.sign(key, hashes.SHA256()), self.key.with_name(unique())
        path.write_bytes(new.public_bytes(serialization.Encoding.PEM))
        return Identity(path, holder.key)

    def revocation_list(self, *revoked, lasts=datetime.timedelta(days=1), as_der=False):
        now = datetime.datetime.now(datetime.UTC)
        serials = (
            x509.load_der_x509_certificate(it.der).serial_number for it in revoked
        )
        builder = x509.CertificateRevocationListBuilder(
            x509.load_der_x509_certificate(self.der).subject,
            now - datetime.timedelta(days=1),
            now + lasts,
            revoked_certificates=[
                x509.RevokedCertificateBuilder(it, now).build() for it in serials
            ],
        )
        key = serialization.load_pem_private_key(self.key.read_bytes(), None)
        encoding = serialization.Encoding.DER if as_der else serialization.Encoding.PEM
        return builder.sign(key, hashes.SHA256()).public_bytes(encoding)

    def followed_by(self, *others):
        """The same key, with a file of several certificates."""
        chain = self.key.with_name(unique())
        chain.write_text("".join(it.certificate.read_text() for it in (self, *others)))
        return Identity(chain, self.key)

    @property
    def der(self):
        return ssl.PEM_cert_to_DER_cert(self.certificate.read_text())

    def trusting(self, client=None):
        """A client's context that trusts this authority, and shows `client`."""
        context = ssl.create_default_context(cafile=self.certificate)
        if client:
            context.load_cert_chain(client.certificate, client.key)
        return context


def authority(folder):
    return _make(folder, f"/CN={unique()}", AUTHORITY)


def _make(folder, subject, extensions, issuer=None, kind="ec"):
    made = Identity(folder / f"{unique()}.pem", folder / f"{unique()}.key")
    openssl(
        *("req", "-x509", "-config", "/dev/null", "-nodes", "-utf8", *NEW_KEY[kind]),
        *("-subj", subject, "-out", made.certificate, "-keyout", made.key),
        *(word for extension in extensions for word in ("-addext", extension)),
        *(("-CA", issuer.certificate, "-CAkey", issuer.key) if issuer else ()),
    )
    return made


def tls_settings(server, clients=None, family="ssl_options", **more):
    """Lines of rabbitmq.conf. Clients are verified if `clients`, an authority, is given."""
    keys = {"certfile": server.certificate, "keyfile": server.key}
    if clients:
        keys |= {"cacertfile": clients.certificate, "verify": "verify_peer"}
    return "".join(f"{family}.{key} = {it}\n" for key, it in (keys | more).items())


class TlsLink(TcpLink):
    def __init__(self, port, context, preface=b"", session=None):
        super().__init__(port)
        self.write(preface)
        self.sock = context.wrap_socket(
            self.sock, server_hostname=HOST, session=session
        )
