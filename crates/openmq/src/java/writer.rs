//! Writing plain values as Java serializes them. Java gives a field that is left out its zero.

use bytes::BufMut;
use ferrymq_message::codec::Put;

use super::tags::{
    ARRAY, BLOCK, CLASS, END_OF_BLOCK, FIRST_HANDLE, LONG_STRING, NULL, OBJECT, REFERENCE,
    SERIALIZABLE, STREAM_HEADER, STRING, WRITES_ITSELF,
};

const HASHTABLE: Class = Class { name: "java.util.Hashtable", version: 0x13bb_0f25_214a_e4b8 };
const PROPERTIES: Class = Class { name: "java.util.Properties", version: 0x3912_d07a_7036_3e98 };
const VECTOR: Class = Class { name: "java.util.Vector", version: 0xd997_7d5b_803b_af01 };
const OBJECTS: Class = Class { name: "[Ljava.lang.Object;", version: 0x90ce_589f_1073_296c };

#[derive(Clone, Copy)]
pub(crate) struct Class {
    pub name: &'static str,
    /// Its `serialVersionUID`.
    pub version: u64,
}

/// Every object of a class has the same fields, with the primitive ones first.
pub(crate) struct Object<'a> {
    pub class: Class,
    pub fields: Vec<(&'static str, Field<'a>)>,
}

pub(crate) enum Field<'a> {
    Bool(bool),
    Int(i32),
    Long(i64),
    Float(f32),
    Text(Option<&'a str>),
    Object(Object<'a>),
    Objects(Vec<Object<'a>>),
}

/// A `Vector` of these objects.
pub(crate) fn vector(objects: Vec<Object>) -> Vec<u8> {
    let count = Field::Int(objects.len() as i32);
    let fields = [("elementCount", count), ("elementData", Field::Objects(objects))];
    let mut writer = Writer::new();
    writer.out.put_u8(OBJECT);
    writer.start_class(VECTOR, WRITES_ITSELF, &fields);
    writer.out.put_u8(NULL);
    writer.values(&fields);
    writer.out.put_u8(END_OF_BLOCK);
    writer.out
}

/// A `Hashtable` of texts.
pub(crate) fn table(entries: &[(&str, &str)]) -> Vec<u8> {
    Writer::new().table(None, entries)
}

pub(crate) fn properties(entries: &[(&str, &str)]) -> Vec<u8> {
    Writer::new().table(Some(PROPERTIES), entries)
}

struct Writer {
    out: Vec<u8>,
    /// A reader numbers each class, object and text as it comes.
    next_handle: u32,
    described: Vec<(&'static str, u32)>,
}

impl Writer {
    fn new() -> Self {
        Self { out: STREAM_HEADER.to_vec(), next_handle: FIRST_HANDLE, described: Vec::new() }
    }

    fn table(mut self, subclass: Option<Class>, entries: &[(&str, &str)]) -> Vec<u8> {
        let fields = [("loadFactor", Field::Float(0.75)), ("threshold", Field::Int(8))];
        self.out.put_u8(OBJECT);
        if let Some(subclass) = subclass {
            self.start_class(subclass, 0, &[]);
        }
        self.start_class(HASHTABLE, WRITES_ITSELF, &fields);
        self.out.put_u8(NULL);
        self.values(&fields);
        // This is a block of the capacity and the count.
        self.out.put_slice(&[BLOCK, 8]);
        self.out.put_u32(11);
        self.out.put_u32(entries.len() as u32);
        for (key, value) in entries {
            self.text(key);
            self.text(value);
        }
        self.out.put_u8(END_OF_BLOCK);
        self.out
    }

    fn object(&mut self, Object { class, fields }: &Object) {
        self.out.put_u8(OBJECT);
        self.class(*class, fields);
        self.values(fields);
    }

    /// Describes a class with no parent, or refers to its earlier description.
    fn class(&mut self, class: Class, fields: &[(&str, Field)]) {
        match self.described.iter().find(|(name, _)| *name == class.name) {
            Some(&(_, handle)) => {
                self.out.put_u8(REFERENCE);
                self.out.put_u32(handle);
            }
            None => {
                self.start_class(class, 0, fields);
                self.out.put_u8(NULL);
            }
        }
    }

    /// Describes a class, up to where its parent follows.
    fn start_class(&mut self, class: Class, flags: u8, fields: &[(&str, Field)]) {
        self.described.push((class.name, self.next_handle));
        self.next_handle += 1;
        self.out.put_u8(CLASS);
        self.out.put_bytes16(class.name.as_bytes());
        self.out.put_u64(class.version);
        self.out.put_u8(SERIALIZABLE | flags);
        self.out.put_u16(fields.len() as u16);
        for (name, field) in fields {
            let signature = field.signature();
            self.out.put_u8(signature.as_bytes()[0]);
            self.out.put_bytes16(name.as_bytes());
            if signature.len() > 1 {
                self.text(&signature);
            }
        }
        self.out.put_u8(END_OF_BLOCK);
    }

    /// Writes what follows the class of an object.
    fn values(&mut self, fields: &[(&str, Field)]) {
        self.next_handle += 1;
        for (_, field) in fields {
            match field {
                Field::Bool(value) => self.out.put_u8((*value).into()),
                Field::Int(value) => self.out.put_i32(*value),
                Field::Long(value) => self.out.put_i64(*value),
                Field::Float(value) => self.out.put_f32(*value),
                Field::Text(None) => self.out.put_u8(NULL),
                Field::Text(Some(text)) => self.text(text),
                Field::Object(object) => self.object(object),
                Field::Objects(objects) => self.array(objects),
            }
        }
    }

    fn array(&mut self, objects: &[Object]) {
        self.out.put_u8(ARRAY);
        self.class(OBJECTS, &[]);
        self.next_handle += 1;
        self.out.put_u32(objects.len() as u32);
        for object in objects {
            self.object(object);
        }
    }

    fn text(&mut self, text: &str) {
        self.next_handle += 1;
        let bytes = cesu8::to_java_cesu8(text);
        match u16::try_from(bytes.len()) {
            Ok(len) => {
                self.out.put_u8(STRING);
                self.out.put_u16(len);
            }
            Err(_) => {
                self.out.put_u8(LONG_STRING);
                self.out.put_u64(bytes.len() as u64);
            }
        }
        self.out.put_slice(&bytes);
    }
}

impl Field<'_> {
    fn signature(&self) -> String {
        match self {
            Self::Bool(_) => "Z".to_owned(),
            Self::Int(_) => "I".to_owned(),
            Self::Long(_) => "J".to_owned(),
            Self::Float(_) => "F".to_owned(),
            Self::Text(_) => "Ljava/lang/String;".to_owned(),
            Self::Object(object) => format!("L{};", object.class.name.replace('.', "/")),
            Self::Objects(_) => OBJECTS.name.replace('.', "/"),
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;
    use crate::java::reader::{read_map, read_object};

    #[test]
    fn what_is_written_is_read_back() {
        let long = "\u{1f600}".repeat(20_000);
        let read = read_map(&table(&[("a", "b"), ("long", &long)]), usize::MAX);
        assert_eq!(read.map(Value::from), Ok(json!({"a": "b", "long": long})));

        let fields = vec![
            ("count", Field::Int(-1)),
            ("size", Field::Long(1 << 40)),
            ("is_on", Field::Bool(true)),
            ("name", Field::Text(Some("x"))),
            ("missing", Field::Text(None)),
        ];
        let mut writer = Writer::new();
        writer.object(&Object { class: Class { name: "Plain", version: 1 }, fields });
        let expected =
            json!({"count": -1, "size": 1_u64 << 40, "is_on": true, "name": "x", "missing": null});
        assert_eq!(read_object(&writer.out, "Plain").map(Value::from), Ok(expected));
        assert!(read_object(&writer.out, "Other").is_err());
    }
}
