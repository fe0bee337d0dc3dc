//! The OpenAPI description, made from the table of routes.

use ferrymq_api::ErrorBody;
use schemars::generate::SchemaSettings;
use schemars::{Schema, SchemaGenerator};
use serde_json::{Value, json};

use crate::answer::JSON;
use crate::routes::{RequiredAccess, Route};
use crate::{Settings, VERSION};

const LIST_OPTIONS: &[&str] =
    &["columns", "sort", "sort_reverse", "page", "page_size", "name", "use_regex", "search"];

pub(crate) fn describe(routes: &[Route], settings: &Settings) -> Value {
    let mut schemas = SchemaSettings::draft2020_12()
        .with(|it| it.definitions_path = "/components/schemas".into())
        .into_generator();
    let refusal = content("The cause", schemas.subschema_for::<ErrorBody>());
    let mut paths = json!({});
    for route in routes {
        if let RequiredAccess::Tagged(role) = route.required_access {
            paths[route.path][route.method.to_lowercase()] =
                operation(route, role.tag(), &mut schemas);
        }
    }
    json!({
        "openapi": "3.1.0",
        "info": {"title": "FerryMQ management API", "version": VERSION},
        "servers": [{"url": format!("{}/", settings.path_prefix)}],
        "security": [{"password": []}, {"token": []}],
        "paths": paths,
        "components": {
            "schemas": schemas.take_definitions(true),
            "securitySchemes": {
                "password": {"type": "http", "scheme": "basic"},
                "token": {"type": "http", "scheme": "bearer"},
            },
            "responses": {"Refusal": refusal},
        },
    })
}

fn operation(route: &Route, tag: &str, schemas: &mut SchemaGenerator) -> Value {
    let in_path = route.path.split('/').filter_map(|it| it.strip_prefix('{')?.strip_suffix('}'));
    let in_query = route.options.iter().chain(LIST_OPTIONS.iter().filter(|_| route.is_list));
    let parameters =
        in_path.map(|it| parameter(it, "path")).chain(in_query.map(|it| parameter(it, "query")));
    let outcome = match route.method {
        "GET" => "What was asked for. With `columns`, it has only those fields",
        _ => "Done, and synced to disk",
    };
    let success = match route.handler.schema(schemas) {
        Some(schema) => content(outcome, schema),
        None => json!({"description": outcome}),
    };
    let mut operation = json!({
        "summary": route.summary,
        "description": format!("Needs the tag `{tag}`, or one that includes it."),
        "tags": [route.path.split('/').nth(2)],
        "parameters": parameters.collect::<Value>(),
        "responses": {"2XX": success, "default": {"$ref": "#/components/responses/Refusal"}},
    });
    if let Some(schema) = route.body {
        operation["requestBody"] = json!({"content": {JSON: {"schema": schema(schemas)}}});
    }
    operation
}

fn parameter(name: &str, place: &str) -> Value {
    json!({"name": name, "in": place, "required": place == "path", "schema": {"type": "string"}})
}

fn content(description: &str, schema: Schema) -> Value {
    json!({"description": description, "content": {JSON: {"schema": schema}}})
}
