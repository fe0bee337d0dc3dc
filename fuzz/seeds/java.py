from script import len16

WORDS = "java.lang.Integer java.lang.Number java.lang.Character [B Ljava/lang/String;"
SERIAL_VERSION = bytes(8)


def described(name: bytes, fields: list[bytes], parent: bytes = b"p") -> bytes:
    count = len(fields).to_bytes(2)
    head = b"r" + len16(name) + SERIAL_VERSION + b"\2" + count
    return head + b"".join(fields) + b"x" + parent


def string(text: bytes) -> bytes:
    return b"t" + len16(text)


TEXT_FIELD = b"L" + len16(b"name") + string(b"Ljava/lang/String;")
# Its type refers back to that of the field before.
SECOND_TEXT_FIELD = b"L" + len16(b"XMLSchemaUriList") + b"q\0\x7e\0\1"
NUMBER_FIELDS = [b"I" + len16(b"type"), b"J" + len16(b"maxMessageBytes")]
PARENT = described(
    b"com.sun.messaging.jmq.util.admin.AdminInfo", [b"I" + len16(b"updateMask")]
)
CLASS = described(
    b"com.sun.messaging.jmq.util.admin.DestinationInfo",
    [*NUMBER_FIELDS, TEXT_FIELD, SECOND_TEXT_FIELD],
    PARENT,
)
BOXED = b"s" + described(
    b"java.lang.Integer", [b"I" + len16(b"value")], described(b"java.lang.Number", [])
)
SEEDS = [
    b"0\xac\xed\0\5s" + CLASS + bytes(16) + string(b"orders") + last
    for last in (b"p", b"q\0\x7e\0\4", BOXED + bytes(4))
]
