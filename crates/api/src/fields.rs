//! Lets tests check the field names that code spells as text, such as the columns of a table.

use schemars::generate::SchemaSettings;
use schemars::{JsonSchema, Schema};
use serde_json::Value;

/// Whether the JSON of `T` can have the field at `path`, in which a dot leads into an object.
pub fn has_field<T: JsonSchema>(path: &str) -> bool {
    let settings = SchemaSettings::default().with(|it| it.inline_subschemas = true);
    let schema: Schema = settings.into_generator().into_root_schema_for::<T>();
    describes(schema.as_value(), path)
}

fn describes(schema: &Value, path: &str) -> bool {
    let is_own = match path.split_once('.') {
        Some((name, rest)) => schema["properties"].get(name).is_some_and(|it| describes(it, rest)),
        None => schema["properties"].get(path).is_some(),
    };
    let alternatives = ["allOf", "anyOf", "oneOf"].map(|it| schema[it].as_array());
    is_own || alternatives.into_iter().flatten().flatten().any(|it| describes(it, path))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::QueueDetails;

    #[test]
    fn fields_are_found_through_renames_options_and_flattening() {
        for path in ["type", "owner_pid_details.name", "message_stats.publish_details.rate"] {
            assert!(has_field::<QueueDetails>(path), "{path}");
        }
        for path in ["kind", "definition", "message_stats.rate", "name.name", ""] {
            assert!(!has_field::<QueueDetails>(path), "{path}");
        }
    }
}
