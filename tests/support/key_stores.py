"""Java's key stores, made with keytool."""

import ssl
import subprocess

from stomp_clients import HOST, unique

PASSWORD = "open sesame"


class KeyStore:
    def __init__(self, path, kind, password=PASSWORD):
        self.path, self.kind, self.password = path, kind, password

    def keytool(self, *arguments):
        store = ["-keystore", self.path, "-storetype", self.kind]
        # Java starts in half the time without its optimising compiler.
        command = ["keytool", "-J-XX:TieredStopAtLevel=1", *arguments, *store]
        command += ["-storepass", self.password, "-noprompt"]
        done = subprocess.run(command, check=True, capture_output=True, text=True)
        return done.stdout

    def with_key(self, algorithm="EC", key_password=None):
        """A self-signed one for this machine."""
        self.keytool(
            *("-genkeypair", "-alias", "imq", "-keyalg", algorithm),
            *("-keypass", key_password or self.password, "-dname", f"CN={unique()}"),
            *("-ext", f"san=ip:{HOST},dns:localhost"),
        )
        self.certificate = self.keytool("-exportcert", "-rfc", "-alias", "imq")
        return self

    def trust(self, identity):
        self.keytool("-importcert", "-alias", unique(), "-file", identity.certificate)

    def trusting(self, client=None):
        """A client's context that trusts this store's key, and shows `client`."""
        context = ssl.create_default_context(cadata=self.certificate)
        context.verify_flags &= ~ssl.VERIFY_X509_STRICT
        if client:
            context.load_cert_chain(client.certificate, client.key)
        return context

    def trusting_in_java(self):
        """The same, as Java's options."""
        trust = {"trustStore": self.path, "trustStorePassword": self.password}
        return [f"-Djavax.net.ssl.{name}={value}" for name, value in trust.items()]

    @property
    def settings(self):
        return {
            "imq.keystore.file.dirpath": self.path.parent,
            "imq.keystore.file.name": self.path.name,
            "imq.keystore.password": self.password,
        }
