"""Logins and permissions from a real LDAP server."""

from concurrent.futures import ThreadPoolExecutor

import pytest
from amqp_clients import HOST, Client, channel_error, connect, refusal
from api_client import Api
from certificates import TlsLink, authority, tls_settings
from console_client import Console
from directory import BASE, GROUPS, PEOPLE, READER, Directory
from stomp_clients import OFFSET

CHAIN = "auth_backends.1 = ldap\nauth_backends.2 = internal\n"
BY_PATTERN = f"auth_ldap.user_dn_pattern = uid=${{username}},{PEOPLE}\n"
BY_LOOKUP = f"""\
auth_ldap.dn_lookup_attribute = mail
auth_ldap.dn_lookup_base = {BASE}
auth_ldap.dn_lookup_bind.user_dn = {READER}
auth_ldap.dn_lookup_bind.password = reader-secret
"""
AS_READER = f"""\
auth_ldap.other_bind.user_dn = {READER}
auth_ldap.other_bind.password = reader-secret
"""
ADMINS = f'{{in_group, "cn=admins,{GROUPS}"}}'
TAGS = f"auth_ldap.queries.tags = [{{administrator, {ADMINS}}}, {{management, {{constant, true}}}}]\n"


@pytest.fixture(scope="module")
def ca(tmp_path_factory):
    return authority(tmp_path_factory.mktemp("certificates"))


@pytest.fixture
def directory(tmp_path, ca):
    with Directory(tmp_path, ca.server()) as directory:
        yield directory


@pytest.fixture
def start(idle_broker, directory):
    server = f"auth_ldap.servers.1 = {HOST}\nauth_ldap.port = {directory.port}\n"
    return lambda *lines: idle_broker.start(server + "".join(lines))


def login(user):
    return {"user": user, "password": f"{user.split('@')[0]}-secret"}


def tags_of(user, password=None):
    """`None` if the API refuses the user."""
    with Api(user, password or login(user)["password"]) as api:
        answer = api.request("GET", "whoami")
        return answer.json()["tags"] if answer.ok else None


def may_declare(client, name):
    channel = client.channel()
    try:
        with channel_error(403, "login back end does not allow"):
            channel.queue_declare(name)
    except pytest.fail.Exception:
        return True
    return False


def test_a_user_logs_in_on_every_protocol(start, mqtt, stomp, jms, mq):
    start(CHAIN, BY_PATTERN, TAGS)
    user, password = login("bob").values()
    with Client(**login("bob")) as client:
        queue = client.bound("amq.topic", "t")
        mqtt(username=user, password=password).publish("t", "1", qos=1)
        stomp(login=user, passcode=password).send("/topic/t", "2")
        jms(user=user, password=password).send("topic:t", b"3")
        mq.ums(user=user, password=password).send("t", "4", domain="topic")
        client.wait_depth(queue, 4)
    assert tags_of("ann") == ["administrator", "management"]
    assert tags_of("bob") == ["management"]
    assert tags_of("guest", "guest") == ["administrator"]
    console = Console()
    assert console.log_in(user, password).ok
    assert console.get("whoami")["name"] == "bob"


@pytest.mark.parametrize("finding", [BY_PATTERN, BY_LOOKUP])
def test_no_name_or_password_changes_what_is_asked(start, finding):
    start(CHAIN, finding, TAGS)
    ending = "@example.com" if finding == BY_LOOKUP else ""
    assert tags_of(f"a*{ending}", "a*-secret") == ["management"]
    attempts = [
        (f"ann{ending}", "wrong"),
        (f"ann{ending}", ""),
        (f"an*{ending}", "ann-secret"),
        ("*", "ann-secret"),
        (f"ann{ending})(uid=ann", "ann-secret"),
        (f"\\61nn{ending}", "ann-secret"),
        (f"ann+uid=ann{ending}", "ann-secret"),
        (f"uid=ann,{PEOPLE}", "ann-secret"),
        (f"ann{ending}\0", "ann-secret"),
        (f"ann{ending} ", "ann-secret"),
    ]

    def status(attempt):
        with Api(*attempt) as api:
            return api.status("GET", "whoami")

    with ThreadPoolExecutor(len(attempts)) as pool:
        assert list(pool.map(status, attempts)) == [401] * len(attempts)


def test_queries_decide_about_vhosts_resources_and_topics(start, api):
    start(
        CHAIN,
        BY_PATTERN,
        f'auth_ldap.queries.vhost_access = {{in_group, "cn=${{vhost}}-users,{GROUPS}"}}\n',
        f"""auth_ldap.queries.resource_access = '''
          {{'or', [{ADMINS},  % may do anything
                   {{for, [{{resource, exchange, {{constant, true}}}},
                           {{resource, queue, {{match, {{string, "${{name}}"}},
                                                       {{string, "^${{username}}-"}}}}}}]}}]}}.
        '''
        auth_ldap.queries.topic_access = {{equals, "${{routing_key}}", "of.${{username}}"}}
        """,
    )
    api.put("vhosts", "shop")
    assert "530" in refusal(**login("carl"), vhost="shop")
    assert "530" in refusal(**login("ann"))
    with Client(**login("ann"), vhost="shop") as ann:
        assert may_declare(ann, "anything")
    with Client(**login(".*"), vhost="shop") as pattern:
        assert may_declare(pattern, ".*-jobs")
        assert not may_declare(pattern, "bob-jobs")
    with Client(**login("bob"), vhost="shop") as bob:
        assert may_declare(bob, "bob-jobs")
        bob.ch.queue_bind("bob-jobs", "amq.topic", "of.bob")
        assert bob.routes("amq.topic", "of.bob")
        with channel_error(403, "topic 'of.ann'"):
            bob.publish("amq.topic", "of.ann")


NESTED = f'{{in_group_nested, "CN=Company, {GROUPS}"}}'
MISSING = f'{{in_group, "cn=mistyped,{GROUPS}"}}'
HOLDS_FOR_BOB = {
    NESTED: True,
    f'{{in_group_nested, "cn=admins,{GROUPS}", "member", single_level}}': False,
    f'{{in_group, "cn=company,{GROUPS}"}}': False,
    f'{{in_group, "cn=team,{GROUPS}", "member"}}': True,
    '{exists, "${user_dn}"}': True,
    """{'not', {equals, {attribute, "cn=mistyped,${user_dn}", "sn"}, "y"}}""": False,
    """{'not', {equals, {attribute, "${user_dn}", "title"}, "y"}}""": True,
    f"{{'not', {ADMINS}}}": True,
    f"{{'not', {MISSING}}}": False,
    f"{{'or', [{MISSING}, {NESTED}]}}": True,
    f"{{'and', [{NESTED}, {ADMINS}]}}": False,
    '{equals, {attribute, "${user_dn}", "MAIL"}, "bob@example.com"}': True,
    '{equals, {attribute, "${user_dn}", "title"}, {attribute, "${user_dn}", "l"}}': False,
    '{match, "mail", {attribute, "${user_dn}", "description"}}': True,
    '{match, "email", {attribute, "${user_dn}", "description"}}': False,
    '{for, [{vhost, <<"/">>, {constant, true}}]}': False,
}


def test_each_kind_of_query_in_advanced_config(idle_broker, directory, tmp_path):
    tags = [f"{{t{at}, {query}}}" for at, query in enumerate(HOLDS_FOR_BOB)]
    (tmp_path / "advanced.config").write_text(f"""
        [{{rabbit, [{{auth_backends, [rabbit_auth_backend_cache]}}]}},
         {{rabbitmq_auth_backend_cache, [{{cached_backend, rabbit_auth_backend_ldap}}]}},
         {{rabbitmq_auth_backend_ldap,
          [{{servers, ["{HOST}"]}}, {{port, {directory.port}}}, {{timeout, infinity}},
           {{user_dn_pattern, "uid=${{username}},{PEOPLE}"}},
           {{other_bind, {{"{READER}", "reader-secret"}}}},
           {{group_lookup_base, "{GROUPS}"}},
           {{tag_queries, [{{management, {{constant, true}}}}, {", ".join(tags)}]}}]}}].
    """)
    idle_broker.start()
    held = tags_of("bob")
    assert {
        it: f"t{at}" in held for at, it in enumerate(HOLDS_FOR_BOB)
    } == HOLDS_FOR_BOB


def test_a_dn_is_looked_up_after_a_bind_by_another_name(start):
    start(
        CHAIN,
        TAGS,
        f"auth_ldap.user_bind_pattern = uid=${{ad_user}},{PEOPLE}\n",
        "auth_ldap.user_dn_pattern = ${ad_user}@${ad_domain}\n",
        f"auth_ldap.dn_lookup_attribute = mail\nauth_ldap.dn_lookup_base = {BASE}\n",
    )
    assert tags_of("example.com\\ann", "ann-secret") == ["administrator", "management"]


def test_ldap_checks_the_password_and_the_account_has_the_permissions(start, api):
    pair = "auth_backends.1.authn = ldap\nauth_backends.1.authz = internal\n"
    start(pair, "auth_backends.2 = internal\n", BY_PATTERN, TAGS)
    assert "403" in refusal(**login("bob"))
    api.put("users", "bob", password_hash="", tags="monitoring")
    api.grant("/", "bob", configure="^jobs$")
    assert tags_of("bob") == ["monitoring", "management"]
    with Client(**login("bob")) as bob:
        bob.ch.queue_declare("jobs")
        with channel_error(403, "whose pattern"):
            bob.ch.queue_declare("other")
    console = Console()
    assert console.log_in("bob", "bob-secret").ok and console.is_logged_in()
    api.delete("users", "bob")
    assert not console.is_logged_in()


def test_a_certificate_names_a_user_of_the_directory(start, ca, stomp):
    start(
        "auth_backends.1 = ldap\nstomp.listeners.ssl.default = 61614\n",
        "stomp.ssl_cert_login = true\nssl_cert_login_from = common_name\n",
        tls_settings(ca.server(), ca),
        BY_PATTERN,
        AS_READER,
    )
    for name, answer in [("ann", "CONNECTED"), ("nobody", "ERROR")]:
        link = TlsLink(61614 + OFFSET, ca.trusting(ca.issue(f"/CN={name}")))
        assert stomp.raw(link).login(login=None, passcode=None).command == answer


@pytest.mark.parametrize("how", ["use_ssl", "use_starttls"])
def test_the_servers_certificate_is_verified(start, directory, ca, how, tmp_path):
    port = directory.tls_port if how == "use_ssl" else directory.port
    tls = f"auth_ldap.{how} = true\nauth_ldap.port = {port}\n"
    trusting = "auth_ldap.ssl_options.cacertfile = {}\n".format
    broker = start(CHAIN, BY_PATTERN, TAGS, tls, trusting(ca.certificate))
    assert tags_of("bob") == ["management"]
    broker.stop()
    start(CHAIN, BY_PATTERN, TAGS, tls, trusting(authority(tmp_path).certificate))
    assert tags_of("bob") is None
    assert "UnknownIssuer" in broker.log


def test_a_directory_that_is_down_lets_nobody_in_until_it_is_back(start, directory):
    broker = start(CHAIN, BY_PATTERN, f"auth_ldap.queries.resource_access = {ADMINS}\n")
    with Client(**login("ann")) as ann:
        ann.ch.queue_declare("before")
        directory.stop()
        assert "has not answered" in refusal(**login("ann"))
        assert "cannot connect to LDAP" in broker.log
        with channel_error(403, "has not answered"):
            ann.channel().queue_declare("during")
        connect().close()
        directory.start()
        ann.ch.queue_declare("after")
    assert "ann-secret" not in broker.log


def test_a_restart_of_the_directory_costs_no_login(start, directory):
    start(CHAIN, BY_PATTERN)
    connect(**login("ann")).close()
    directory.stop()
    directory.start()
    connect(**login("ann")).close()


def test_the_next_server_is_used_when_one_is_down(idle_broker, directory):
    servers = f"auth_ldap.servers.1 = 127.0.0.2\nauth_ldap.servers.2 = {HOST}\n"
    idle_broker.start(f"{CHAIN}{BY_PATTERN}{servers}auth_ldap.port = {directory.port}")
    connect(**login("ann")).close()


@pytest.mark.slow
def test_a_directory_that_hangs_holds_up_no_account(start, directory, api):
    start(
        CHAIN, BY_PATTERN, "auth_ldap.timeout = infinity\nhandshake_timeout = 60000\n"
    )
    with Client() as before, ThreadPoolExecutor() as pool:
        directory.freeze()
        waiting = [pool.submit(connect, **login("ann")) for _ in range(4)]
        before.send(before.queue(), "m")
        connect().close()
        assert not any(it.done() for it in waiting)
        directory.thaw()
        for it in waiting:
            it.result().close()


@pytest.mark.parametrize(
    ("lines", "cause"),
    [
        ("auth_ldap.servers.1 = ldap://x:389", "with no scheme and no port"),
        ("auth_ldap.dn_lookup_attribute = uid", "needs auth_ldap.dn_lookup_base"),
        ("auth_ldap.other_bind.password = p", "need each other"),
        ("auth_ldap.queries.vhost_access = {in_group}", "with its arguments"),
        ('auth_ldap.queries.vhost_access = {match, "a", "("}', "a regular expression"),
        ('auth_ldap.queries.vhost_access = {in_group, "a", "b)(c"}', "an attribute"),
        (f"auth_ldap.queries.vhost_access = {NESTED}", "group_lookup_base"),
        ("auth_ldap.queries.tags = '''\n[]", "must end with that"),
    ],
)
def test_a_mistake_in_the_settings_stops_the_start(idle_broker, lines, cause):
    assert cause in idle_broker.complaint(f"{CHAIN}auth_ldap.servers.1 = x\n{lines}")
