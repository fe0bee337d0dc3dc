//! The corner of Java's serialization that holds plain values: JMS's maps and streams, and the
//! records of the admin service.

mod reader;
mod tags;
mod writer;

pub use self::reader::read_object;
pub(crate) use self::reader::{read_map, read_stream, text};
pub(crate) use self::writer::{Class, Field, Object, properties, table, vector};
