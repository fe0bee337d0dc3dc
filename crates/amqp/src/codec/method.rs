//! The methods of both peers. One table gives each method's layout, for decoding and encoding.

use bytes::BufMut;
use ferrymq_message::Table;
use ferrymq_message::codec::{Cursor, Malformed};

use super::error::DecodeError;
use super::field::{Field, LongString, Name, Reader, Writer, field_group};
use super::frame::{METHOD, put_frame};

/// A class and a method in it.
pub type MethodId = (u16, u16);

pub const CONNECTION_CLASS: u16 = 10;

pub const START_OK: MethodId = (10, 11);

pub const EXCHANGE_DECLARE: MethodId = (40, 10);
pub const QUEUE_DECLARE: MethodId = (50, 10);
pub const BASIC_PUBLISH: MethodId = (60, 40);
const BASIC_DELIVER: MethodId = (60, 60);

// These fields are reserved, or never vary. They are written as they stand here, and not checked.
const VERSION: &[u8] = &[0, 9];
const LOCALES: &[u8] = b"\0\0\0\x05en_US";
const LOCALE: &[u8] = b"\x05en_US";
const TICKET: &[u8] = &[0, 0];
const GRANTED_TICKET: &[u8] = &[0, 1];
const EMPTY_SHORT_STRING: &[u8] = &[0];
const EMPTY_LONG_STRING: &[u8] = &[0; 4];
const NO_BITS: &[u8] = &[0];

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Side {
    Client,
    Server,
}

/// Defines [`Method`]. A row has a method's id, who sends it, its name, and its fields in their
/// order on the wire. Constant fields stand in brackets, before or after the others.
macro_rules! methods {
    ($(
        ($class:literal, $method:literal) $($sender:ident)|+: $name:ident
        $(starts [$prefix:ident])?
        $(($group:ident: $group_type:ty))?
        $({ $($field:ident: $type:ty),* $(,)? })?
        $(ends [$($suffix:ident),+])?;
    )*) => {
        #[derive(Debug, Clone, PartialEq)]
        pub enum Method<'a> {
            $($name $(($group_type))? $({ $($field: $type),* })?,)*
        }

        impl<'a> Method<'a> {
            pub fn id(&self) -> MethodId {
                match self {
                    $(Self::$name { .. } => ($class, $method),)*
                }
            }

            /// Gives `None` if `sender` has no such method.
            fn read(
                id: MethodId,
                sender: Side,
                reader: &mut Reader<'a>,
            ) -> Result<Option<Self>, Malformed> {
                match (id, sender) {
                    $((($class, $method), $(Side::$sender)|+) => {
                        $(reader.skip($prefix.len())?;)?
                        Ok(Some(Self::$name
                            $((<$group_type>::read(reader)?))?
                            $({ $($field: Field::read(reader)?),* })?))
                    })*
                    _ => Ok(None),
                }
            }

            fn write(&self, writer: &mut Writer) {
                match self {
                    $(Self::$name $(($group))? $({ $($field),* })? => {
                        $(writer.put($prefix);)?
                        $($group.write(writer);)?
                        $($($field.write(writer);)*)?
                        $($(writer.put($suffix);)+)?
                    })*
                }
            }
        }
    };
}

methods! {
    (10, 10) Server: ConnectionStart starts [VERSION] {
        properties: Table<'a>, mechanisms: LongString<'a>,
    } ends [LOCALES];
    (10, 11) Client: ConnectionStartOk {
        properties: Table<'a>, mechanism: &'a str, response: LongString<'a>,
    } ends [LOCALE];
    (10, 30) Server: ConnectionTune { channel_max: u16, frame_max: u32, heartbeat: u16 };
    (10, 31) Client: ConnectionTuneOk { channel_max: u16, frame_max: u32, heartbeat: u16 };
    (10, 40) Client: ConnectionOpen { vhost: &'a str } ends [EMPTY_SHORT_STRING, NO_BITS];
    (10, 41) Server: ConnectionOpenOk ends [EMPTY_SHORT_STRING];
    (10, 50) Client | Server: ConnectionClose(close: Close<'a>);
    (10, 51) Client | Server: ConnectionCloseOk;
    (10, 60) Server: ConnectionBlocked { reason: &'a str };
    (10, 61) Server: ConnectionUnblocked;
    (10, 70) Client: ConnectionUpdateSecret { secret: LongString<'a> } ends [EMPTY_SHORT_STRING];
    (10, 71) Server: ConnectionUpdateSecretOk;

    (20, 10) Client: ChannelOpen ends [EMPTY_SHORT_STRING];
    (20, 11) Server: ChannelOpenOk ends [EMPTY_LONG_STRING];
    (20, 20) Client: ChannelFlow { active: bool };
    (20, 21) Server: ChannelFlowOk { active: bool };
    (20, 40) Client | Server: ChannelClose(close: Close<'a>);
    (20, 41) Client | Server: ChannelCloseOk;

    (30, 10) Client: AccessRequest ends [EMPTY_SHORT_STRING, NO_BITS];
    (30, 11) Server: AccessRequestOk ends [GRANTED_TICKET];

    (40, 10) Client: ExchangeDeclare starts [TICKET] {
        name: Name<'a>, kind: &'a str, passive: bool, durable: bool, auto_delete: bool,
        internal: bool, no_wait: bool, arguments: Table<'a>,
    };
    (40, 11) Server: ExchangeDeclareOk;
    (40, 20) Client: ExchangeDelete starts [TICKET] {
        name: Name<'a>, if_unused: bool, no_wait: bool,
    };
    (40, 21) Server: ExchangeDeleteOk;
    (40, 30) Client: ExchangeBind starts [TICKET] (binding: Binding<'a>);
    (40, 31) Server: ExchangeBindOk;
    (40, 40) Client: ExchangeUnbind starts [TICKET] (binding: Binding<'a>);
    (40, 51) Server: ExchangeUnbindOk;

    (50, 10) Client: QueueDeclare starts [TICKET] {
        name: Name<'a>, passive: bool, durable: bool, exclusive: bool, auto_delete: bool,
        no_wait: bool, arguments: Table<'a>,
    };
    (50, 11) Server: QueueDeclareOk { name: &'a str, messages: u32, consumers: u32 };
    (50, 20) Client: QueueBind starts [TICKET] (binding: Binding<'a>);
    (50, 21) Server: QueueBindOk;
    (50, 30) Client: QueuePurge starts [TICKET] { name: Name<'a>, no_wait: bool };
    (50, 31) Server: QueuePurgeOk { messages: u32 };
    (50, 40) Client: QueueDelete starts [TICKET] {
        name: Name<'a>, if_unused: bool, if_empty: bool, no_wait: bool,
    };
    (50, 41) Server: QueueDeleteOk { messages: u32 };
    (50, 50) Client: QueueUnbind starts [TICKET] {
        destination: Name<'a>, source: Name<'a>, key: &'a str, arguments: Table<'a>,
    };
    (50, 51) Server: QueueUnbindOk;

    (60, 10) Client: BasicQos { prefetch_size: u32, prefetch_count: u16, global: bool };
    (60, 11) Server: BasicQosOk;
    (60, 20) Client: BasicConsume starts [TICKET] (consume: Consume<'a>);
    (60, 21) Server: BasicConsumeOk { tag: &'a [u8] };
    (60, 30) Client | Server: BasicCancel { tag: &'a [u8], no_wait: bool };
    (60, 31) Client | Server: BasicCancelOk { tag: &'a [u8] };
    (60, 40) Client: BasicPublish starts [TICKET] (publish: Publish<'a>);
    (60, 50) Server: BasicReturn { code: u16, text: &'a str, exchange: &'a [u8], key: &'a [u8] };
    (60, 60) Server: BasicDeliver(deliver: Deliver<'a>);
    (60, 70) Client: BasicGet starts [TICKET] { queue: Name<'a>, no_ack: bool };
    (60, 71) Server: BasicGetOk {
        tag: u64, redelivered: bool, exchange: &'a [u8], key: &'a [u8], messages: u32,
    };
    (60, 72) Server: BasicGetEmpty ends [EMPTY_SHORT_STRING];
    (60, 80) Client | Server: BasicAck { tag: u64, multiple: bool };
    (60, 90) Client: BasicReject { tag: u64, requeue: bool };
    (60, 100) Client: BasicRecoverAsync { requeue: bool };
    (60, 110) Client: BasicRecover { requeue: bool };
    (60, 111) Server: BasicRecoverOk;
    (60, 120) Client | Server: BasicNack { tag: u64, multiple: bool, requeue: bool };

    (85, 10) Client: ConfirmSelect { no_wait: bool };
    (85, 11) Server: ConfirmSelectOk;

    (90, 10) Client: TxSelect;
    (90, 11) Server: TxSelectOk;
    (90, 20) Client: TxCommit;
    (90, 21) Server: TxCommitOk;
    (90, 30) Client: TxRollback;
    (90, 31) Server: TxRollbackOk;
}

field_group! {
    #[derive(Debug, Clone, PartialEq)]
    pub struct Binding<'a> {
        pub destination: Name<'a>,
        pub source: Name<'a>,
        pub key: &'a str,
        pub no_wait: bool,
        pub arguments: Table<'a>,
    }
}

field_group! {
    #[derive(Debug, Clone, Default, PartialEq)]
    pub struct Consume<'a> {
        pub queue: Name<'a>,
        pub tag: &'a [u8],
        pub no_local: bool,
        pub no_ack: bool,
        pub exclusive: bool,
        pub no_wait: bool,
        pub arguments: Table<'a>,
    }
}

field_group! {
    #[derive(Debug, Clone, Copy, PartialEq)]
    pub struct Publish<'a> {
        pub exchange: &'a [u8],
        pub key: &'a [u8],
        pub mandatory: bool,
        pub immediate: bool,
    }
}

field_group! {
    #[derive(Debug, Clone, Copy, PartialEq)]
    pub struct Deliver<'a> {
        pub consumer_tag: &'a [u8],
        pub tag: u64,
        pub redelivered: bool,
        pub exchange: &'a [u8],
        pub key: &'a [u8],
    }
}

/// Why a peer closes a connection or a channel.
#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub struct Close<'a> {
    pub code: u16,
    pub text: &'a [u8],
    /// The method that failed, or zeros.
    pub cause: MethodId,
}

impl<'a> Field<'a> for Close<'a> {
    /// A peer may close without saying why, so a field that is missing reads as zero or empty.
    fn read(reader: &mut Reader<'a>) -> Result<Self, Malformed> {
        Ok(Self {
            code: Field::read(reader).unwrap_or_default(),
            text: Field::read(reader).unwrap_or_default(),
            cause: (u16::read(reader).unwrap_or_default(), u16::read(reader).unwrap_or_default()),
        })
    }

    fn write(&self, writer: &mut Writer) {
        let (class, method) = self.cause;
        self.code.write(writer);
        self.text.write(writer);
        class.write(writer);
        method.write(writer);
    }
}

impl<'a> Method<'a> {
    /// Decodes the payload of a method frame.
    pub fn decode(payload: &'a [u8], sender: Side) -> Result<Self, DecodeError> {
        let (id, fields) = Fields::of(payload)?;
        fields.method(id, sender)
    }

    /// Appends the method as a frame.
    pub fn encode(&self, channel: u16, out: &mut Vec<u8>) {
        put_method(out, channel, self.id(), |writer| self.write(writer));
    }
}

impl Deliver<'_> {
    /// Does what [`Method::encode`] does without its dispatch, since every message comes this way.
    #[inline]
    pub fn encode(&self, channel: u16, out: &mut Vec<u8>) {
        put_method(out, channel, BASIC_DELIVER, |writer| self.write(writer));
    }
}

/// The fields of a method, not yet decoded.
pub struct Fields<'a>(Cursor<'a>);

impl<'a> Fields<'a> {
    /// Splits the payload of a method frame.
    #[inline]
    pub fn of(payload: &'a [u8]) -> Result<(MethodId, Self), Malformed> {
        let mut input = Cursor::new(payload);
        Ok(((input.u16()?, input.u16()?), Self(input)))
    }

    pub fn method(self, id: MethodId, sender: Side) -> Result<Method<'a>, DecodeError> {
        let (class, method) = id;
        Method::read(id, sender, &mut Reader::new(self.0))?.ok_or(match sender {
            Side::Client => DecodeError::NotAClientMethod { class, method },
            Side::Server => DecodeError::NotAServerMethod { class, method },
        })
    }

    /// Reads a [`BASIC_PUBLISH`] without the dispatch of [`Self::method`], since every message
    /// comes this way.
    #[inline]
    pub fn publish(self) -> Result<Publish<'a>, Malformed> {
        let mut reader = Reader::new(self.0);
        reader.skip(TICKET.len())?;
        Publish::read(&mut reader)
    }
}

/// Returns the id of the method whose frame `input` starts with, even if the frame is not whole.
#[inline]
pub fn peek_method(input: &[u8]) -> Option<MethodId> {
    let mut input = Cursor::new(input);
    let [kind, _channel_and_size @ ..] = input.array::<7>().ok()?;
    let (id, _) = Fields::of(input.rest()).ok()?;
    (kind == METHOD).then_some(id)
}

#[inline]
fn put_method(
    out: &mut Vec<u8>,
    channel: u16,
    (class, method): MethodId,
    write_fields: impl FnOnce(&mut Writer),
) {
    put_frame(out, METHOD, channel, |out| {
        out.put_u32(u32::from(class) << 16 | u32::from(method));
        write_fields(&mut Writer::new(out));
    });
}

/// A count of messages as a method can carry it.
pub fn message_count(messages: u64) -> u32 {
    messages.try_into().unwrap_or(u32::MAX)
}
