//! The flow file's JSON Schema, made from the types that read it.

use headrace_connectors::{SinkConfig, SourceConfig};
use headrace_sandbox::Allow;
use schemars::generate::SchemaSettings;
use schemars::transform::transform_subschemas;
use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde_json::{Map, Value, json};

use super::keying::KeyingKeys;
use super::syntax::{
    FlowKeys, GuestKeys, NodeKeys, ProcessorKeys, ReaderKeys, SettingKeys, SinkKeys, StorageKeys,
    TableKeys,
};
use crate::bundled_plugins;

type Keys = Map<String, Value>;

/// In draft 7, which is what editors know best.
pub fn schema() -> Value {
    let settings = SchemaSettings::draft07().with(|settings| settings.inline_subschemas = true);
    let types = &mut settings.into_generator();

    let allow = Keys::from_iter([("allow".into(), lenient::<Allow>(types))]);
    let settings = join([keys::<SettingKeys>(types), keys::<GuestKeys>(types), allow]);
    let (node, reader) = (keys::<NodeKeys>(types), keys::<ReaderKeys>(types));
    let (sources, sinks) = (keys::<SourceConfig>(types), keys::<SinkConfig>(types));

    let mut source = mapping(join([sources.clone(), node.clone()]));
    source["oneOf"] = one_of(&sources);

    let own = join([keys::<ProcessorKeys>(types), keys::<KeyingKeys>(types)]);
    let mut processor = mapping(join([reader.clone(), own, node.clone(), settings.clone()]));
    processor["required"] = json!(["plugin"]);
    processor["properties"]["plugin"]["examples"] = json!(bundled_plugins());
    processor["properties"]["with"] = json!({
        "description": "The plugin's properties, which `headrace inspect PLUGIN` lists.",
        "type": ["object", "null"],
    });

    let mut table = mapping(join([reader.clone(), keys::<TableKeys>(types), node.clone()]));
    table["required"] = json!(["from"]);

    let own = join([keys::<SinkKeys>(types), keys::<SettingKeys>(types)]);
    let mut sink = mapping(join([reader, sinks.clone(), node, own]));
    sink["oneOf"] = one_of(&sinks);

    let mut flow = mapping(join([keys::<FlowKeys>(types), keys::<StorageKeys>(types)]));
    let top = &mut flow["properties"];
    top["sources"] = section("Where records come from, by name.", source);
    top["tables"] = section("The latest record for each key, for processors to look up.", table);
    top["processors"] = section("What is done to records, by name.", processor);
    top["sinks"] = section("Where records are written, by name.", sink);
    top["defaults"] = mapping(settings);
    top["defaults"]["description"] = json!("Settings for every processor and sink.");
    top["provenance"]["type"] = json!(["object", "boolean", "string", "null"]);
    flow["title"] = json!("Headrace flow");
    flow["$schema"] = json!(types.settings().meta_schema);
    flow
}

fn section(description: &str, node: Value) -> Value {
    json!({"description": description, "type": ["object", "null"], "additionalProperties": node})
}

fn mapping(keys: Keys) -> Value {
    json!({"type": "object", "properties": keys, "additionalProperties": false})
}

fn one_of(connectors: &Keys) -> Value {
    connectors.keys().map(|key| json!({"required": [key]})).collect()
}

fn join(parts: impl IntoIterator<Item = Keys>) -> Keys {
    parts.into_iter().flatten().collect()
}

/// The schema of each field of a struct, or of each variant of an enum.
fn keys<T: JsonSchema>(types: &mut SchemaGenerator) -> Keys {
    let schema = lenient::<T>(types);
    let variants = schema["oneOf"].as_array().map_or(std::slice::from_ref(&schema), Vec::as_slice);
    join(variants.iter().filter_map(|variant| variant["properties"].as_object().cloned()))
}

fn lenient<T: JsonSchema>(types: &mut SchemaGenerator) -> Value {
    let mut schema = T::json_schema(types);
    widen(&mut schema);
    schema.to_value()
}

/// Admits what the reader does: any scalar as text, `${...}` for any scalar, and one value for a
/// list.
fn widen(schema: &mut Schema) {
    transform_subschemas(&mut widen, schema);
    let has_type = |name: &str| match schema.get("type") {
        Some(Value::Array(types)) => types.contains(&json!(name)),
        own => own == Some(&json!(name)),
    };
    let is_choice = schema.get("enum").or(schema.get("const")).is_some();
    let other_form = if is_choice || ["integer", "number", "boolean"].into_iter().any(has_type) {
        json!({"type": "string", "pattern": "\\$\\{"})
    } else if has_type("string") && schema.get("examples").is_none() {
        // Durations and sizes have examples, and refuse a bare number.
        json!({"type": ["number", "boolean"]})
    } else if let Some(item) = schema.get("items") {
        item.clone()
    } else {
        // A reference fits every choice of a documented enum, which `oneOf` would refuse.
        let is_text = |choices: &Value| choices[0]["anyOf"][0]["type"] == "string";
        if schema.get("oneOf").is_some_and(is_text) {
            let choices = schema.remove("oneOf");
            schema.insert("anyOf".into(), json!(choices));
        }
        return;
    };
    let description = schema.remove("description");
    *schema = json_schema!({"anyOf": [schema, other_form]});
    schema.ensure_object().extend(description.map(|text| ("description".into(), text)));
}
