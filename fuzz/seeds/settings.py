import re
from pathlib import Path

REFERENCE = (Path(__file__).parents[2] / "docs/settings.md").read_text()
KEYS = {
    re.sub(r"<.*?>|\*", "1", it)
    for it in re.findall(r"`([a-z][^` ]{5,60})`", REFERENCE)
}
WORDS = " ".join(
    [*sorted(KEYS), r"$(A) ${imq.home} ${/} \u00e9 true none infinity 1GiB [::1]:1 0.5"]
)
SEEDS = [
    b"0\xef\xbb\xbf# a\r\nlisteners.tcp.1 = 127.0.0.1:1\ndefault_pass = 'a#$(A)'\nlog.console.level = debug\n",
    b"0max_message_size = 1MiB\nvm_memory_high_watermark.relative = 0.4\nloopback_users = none\nssl_options.versions.1 = tlsv1.3\n",
    b"0auth_backends.1 = oauth2\nauth_oauth2.resource_server_id = a\nauth_oauth2.scope_aliases.a = b c\n",
    b"0per_listener_settings true\nport 1\nlistener 2 ::1 # a\nprotocol websockets\nciphers A-B:HIGH\nacl_file a\n",
    b"0persistent_client_expiration 2w\nlog_dest file a\nlog_type all\nmax_queued_bytes -1\nplugin a/b.so\n",
    b"0auth_backends.1 = ldap\nauth_ldap.servers.1 = a\nauth_ldap.queries.vhost_access = '''\n{'or', [{in_group, \"cn=${vhost}\"}, {'not', {constant, true}}]}\n'''\n",
    b"1% a\n[rabbitmq_mqtt, 'rabbitmq_web_stomp'].\n",
    b"2! a\nimq.service.activelist=jms,\\\n  wsjms\nimq.jms.tcp.port : 1\nimq.message.max_size 70m\n",
    b"2imq.keystore.file.dirpath=${imq.etchome}${/}a\nimq.home=\\u00e9\nimq.wsjms.services=mqstomp\n",
    b"3imq.keystore.password{014D5101F4}=1:YQ==\n",
    b'4% a\n[{rabbit, [{tcp_listeners, [{"::1", 1}]}, {loopback_users, [<<"a">>]}, {disk_free_limit, {mem_relative, 1.0}}]}].',
    b"4[{rabbitmq_auth_backend_oauth2, [{scope_aliases, #{<<\"a\">> => ['b', 16#f]}}]}].",
    b'5export NODE_PORT="${A:-1}"\nif a; then B=`c`; fi\nSERVER_START_ARGS="$D \\\n -rabbit heartbeat 1"\n',
    *(b"%d%s = 1\n" % (2 * it.startswith("imq."), it.encode()) for it in sorted(KEYS)),
]
