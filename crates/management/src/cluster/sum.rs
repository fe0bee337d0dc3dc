//! Adding up what several nodes say of one thing.

use serde_json::Value;

use crate::json::rounded;

/// A dot in a field leads into an object.
pub(super) fn add_fields(whole: &mut Value, mut more: Value, fields: &[&str]) {
    for field in fields {
        if let Some(value) = more.pointer_mut(&format!("/{}", field.replace('.', "/"))) {
            add(field.split('.').fold(&mut *whole, |object, name| &mut object[name]), value.take());
        }
    }
}

/// Numbers are summed and lists joined, also within objects. Of anything else the first counts.
pub(super) fn add(whole: &mut Value, more: Value) {
    match (whole, more) {
        (Value::Object(whole), Value::Object(more)) => {
            more.into_iter()
                .for_each(|(name, it)| add(whole.entry(name).or_insert(Value::Null), it));
        }
        (Value::Array(whole), Value::Array(more)) => whole.extend(more),
        (whole @ Value::Number(_), more) => {
            *whole = match whole.as_u64().zip(more.as_u64()) {
                Some((one, other)) => one.saturating_add(other).into(),
                None => {
                    rounded([&*whole, &more].into_iter().filter_map(Value::as_f64).sum()).into()
                }
            }
        }
        (whole @ Value::Null, more) => *whole = more,
        _ => {}
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn only_the_named_fields_are_added() {
        let mut whole = json!({"a": {"n": 1, "rate": 0.1}, "b": {"own": 1, "all": 1}, "c": [1]});
        let more =
            json!({"a": {"n": 2, "rate": 0.2, "new": 5}, "b": {"own": 7, "all": 7}, "c": [2]});
        add_fields(&mut whole, more, &["a", "b.all", "c", "absent"]);
        assert_eq!(
            whole,
            json!({"a": {"n": 3, "rate": 0.3, "new": 5}, "b": {"own": 1, "all": 8}, "c": [1, 2]})
        );
    }
}
