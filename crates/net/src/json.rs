//! The limit on JSON that its parser has no setting for, and JSON as a table.

use ferrymq_message::{ArrayBuf, MAX_NAME_LEN, Table, TableBuf, Value};
use serde_json::{Map, Value as Json};

#[derive(Debug, PartialEq, thiserror::Error)]
#[error("JSON may be nested {0} deep")]
pub struct TooDeep(usize);

/// Whether `json` is well formed is left to the parser.
pub fn check_nesting(json: &[u8], max: usize) -> Result<(), TooDeep> {
    let mut depth = 0_usize;
    let mut is_in_string = false;
    let mut bytes = json.iter();
    while let Some(byte) = bytes.next() {
        match (byte, is_in_string) {
            (b'"', _) => is_in_string = !is_in_string,
            (b'\\', true) => _ = bytes.next(),
            (b'[' | b'{', false) if depth == max => return Err(TooDeep(max)),
            (b'[' | b'{', false) => depth += 1,
            (b']' | b'}', false) => depth = depth.saturating_sub(1),
            _ => {}
        }
    }
    Ok(())
}

/// The error says what no table can hold.
pub fn to_table(object: &Map<String, Json>) -> Result<TableBuf, String> {
    let table = unchecked_table(object)?;
    Table::parse(table.as_table().as_bytes()).map_err(|_| "a table is nested too deep")?;
    Ok(table)
}

fn unchecked_table(object: &Map<String, Json>) -> Result<TableBuf, String> {
    let mut table = TableBuf::default();
    for (name, json) in object {
        if name.len() > MAX_NAME_LEN {
            return Err(format!("a name in a table may have {MAX_NAME_LEN} bytes"));
        }
        convert(json, &mut |value| table.push(name, value))?;
    }
    Ok(table)
}

fn convert(json: &Json, take: &mut dyn FnMut(Value)) -> Result<(), String> {
    match json {
        Json::Null => take(Value::Void),
        Json::Bool(value) => take(Value::Bool(*value)),
        Json::Number(number) if number.is_u64() && !number.is_i64() => {
            return Err(format!(
                "{number} is more than a table's whole numbers hold; put it in quotes"
            ));
        }
        Json::Number(number) => {
            take(
                number
                    .as_i64()
                    .map_or(Value::Float(number.as_f64().unwrap_or_default()), Value::Integer),
            );
        }
        Json::String(text) => take(Value::text(text)),
        Json::Array(items) => {
            let mut array = ArrayBuf::default();
            items.iter().try_for_each(|item| convert(item, &mut |value| array.push(value)))?;
            take(array.as_value());
        }
        Json::Object(object) => take(Value::Table(unchecked_table(object)?.as_table())),
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_brackets_outside_strings_count() {
        assert_eq!(check_nesting(br#"[{"[[": "\"[{"}, ["\\"], []]"#, 2), Ok(()));
        assert_eq!(check_nesting(br#"["]]\\", [{}]]"#, 2), Err(TooDeep(2)));
    }
}
