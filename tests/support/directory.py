"""A real OpenLDAP server on loopback, with a few users and groups."""

import base64
import signal
import socket
import subprocess

from ports import free_port
from stomp_clients import HOST, WAIT, eventually

BASE = "dc=example,dc=com"
PEOPLE, GROUPS = f"ou=people,{BASE}", f"ou=groups,{BASE}"
READER = f"cn=reader,{BASE}"
# Each password is the name and "-secret". The last two names are syntax in a filter and a pattern.
USERS = ["ann", "bob", "carl", "a*", ".*"]
MEMBERS = {
    "admins": [f"uid=ann,{PEOPLE}"],
    "shop-users": [f"uid={it},{PEOPLE}" for it in ("ann", "bob", "a*", ".*")],
    # These three have each other as members, in a circle.
    "team": [f"uid=bob,{PEOPLE}", f"cn=company,{GROUPS}"],
    "department": [f"cn=team,{GROUPS}"],
    "company": [f"cn=department,{GROUPS}"],
}


def _entry(dn, object_class, **attributes):
    lines = [("dn", dn), ("objectClass", object_class)]
    for name, values in attributes.items():
        lines += [
            (name, it) for it in ([values] if isinstance(values, str) else values)
        ]
    return "".join(f"{k}:: {base64.b64encode(v.encode()).decode()}\n" for k, v in lines)


def _entries():
    yield _entry(BASE, "domain", dc="example")
    for unit in ("people", "groups"):
        yield _entry(f"ou={unit},{BASE}", "organizationalUnit", ou=unit)
    yield _entry(READER, "person", cn="reader", sn="r", userPassword="reader-secret")
    for name in USERS:
        yield _entry(
            f"uid={name},{PEOPLE}",
            "inetOrgPerson",
            uid=name,
            cn=name,
            sn="x",
            mail=f"{name}@example.com",
            description=["^jobs$", "^mail$"],
            userPassword=f"{name}-secret",
        )
    for name, members in MEMBERS.items():
        yield _entry(f"cn={name},{GROUPS}", "groupOfNames", cn=name, member=members)


class Directory:
    """Only those who have bound may read it. `server` is its identity for TLS."""

    def __init__(self, folder, server):
        self.port, self.tls_port = free_port(), free_port()
        self._config = folder / "slapd.conf"
        self._process = None
        (folder / "db").mkdir()
        schemas = ("core", "cosine", "inetorgperson")
        self._config.write_text(
            "".join(f"include /etc/ldap/schema/{it}.schema\n" for it in schemas)
            + f"TLSCertificateFile {server.certificate}\n"
            f"TLSCertificateKeyFile {server.key}\n"
            # As Active Directory does, it takes a name with no password as an anonymous bind.
            "allow bind_anon_dn\n"
            "modulepath /usr/lib/ldap\nmoduleload back_mdb\n"
            f"database mdb\nsuffix {BASE}\ndirectory {folder / 'db'}\n"
            "access to attrs=userPassword by * auth\n"
            "access to * by users read by * auth\n"
        )
        ldif = "\n".join(_entries())
        subprocess.run(
            ["slapadd", "-f", self._config], input=ldif, text=True, check=True
        )

    def __enter__(self):
        return self.start()

    def __exit__(self, *_):
        self.stop()

    def start(self):
        urls = f"ldap://{HOST}:{self.port} ldaps://{HOST}:{self.tls_port}"
        self._process = subprocess.Popen(
            ["slapd", "-d", "0", "-f", self._config, "-h", urls]
        )

        def is_listening():
            with socket.socket() as probe:
                return probe.connect_ex((HOST, self.tls_port)) == 0

        eventually(is_listening, "slapd listens")
        return self

    def stop(self):
        self._process.kill()
        self._process.wait(WAIT)

    def freeze(self):
        self._process.send_signal(signal.SIGSTOP)

    def thaw(self):
        self._process.send_signal(signal.SIGCONT)
