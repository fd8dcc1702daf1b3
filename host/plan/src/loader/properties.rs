//! Checks a node's `with` against what its plugin describes, and gives each value its type.

use headrace_connector::units::{Size, Span};
use headrace_sandbox::{Description, Properties, Property, PropertyKind, sanitize};
use indexmap::IndexMap;
use serde_json::value::RawValue;
use serde_json::{Number, Value as Json, json};

use crate::yaml::{Document, Entry, Node, Problem, Value};

/// The properties as the plugin is given them, with its defaults filled in.
pub fn properties(description: &Description, with: &Node) -> Result<Properties, Problem> {
    for entry in with.entries()? {
        described(description, &entry.key).map_err(|problem| problem.at(&entry.key_span))?;
    }
    let mut properties = Vec::new();
    for property in &description.properties {
        let name = &property.name;
        let value =
            match (with.get(name).filter(|node| is_given(property, node)), &property.default) {
                (Some(node), _) => value(property, node)?,
                (None, Some(default)) => value(property, &from_json(&default.to_string()))
                    .map_err(|problem| {
                        let cause = sanitize(&problem.message);
                        with.problem(format!(
                            "`{}` has a faulty default: {cause}",
                            description.name
                        ))
                    })?,
                (None, None) if property.required => {
                    let message = format!("`{}` needs the property `{name}`", description.name);
                    let help = Some(property.description.clone()).filter(|text| !text.is_empty());
                    return Err(Problem { help, ..with.problem(message) });
                }
                (None, None) => continue,
            };
        properties.push((name.clone(), value));
    }
    Ok(Properties(properties))
}

/// Turns `--with key=value` arguments into what `with:` would hold. A list's key may be repeated.
pub fn with_arguments(description: &Description, arguments: &[String]) -> Result<Node, Problem> {
    let mut entries: IndexMap<&str, Node> = IndexMap::new();
    for argument in arguments {
        let (key, text) = split_argument(argument, "--with")?;
        let kind = described(description, key)?.kind;
        let is_structure =
            matches!(kind, PropertyKind::List | PropertyKind::Map | PropertyKind::Json);
        let node = match kind {
            _ if is_structure && text.starts_with(['[', '{']) => yaml_argument(key, text)?,
            PropertyKind::Map => yaml_argument(key, text)?,
            _ => Node::detached(Value::Plain(text.to_owned())),
        };
        let node = match entries.get(key) {
            Some(earlier) if kind == PropertyKind::List => {
                Node::detached(Value::List([earlier.items(), node.items()].concat()))
            }
            Some(_) => return Err(Problem::new(format!("the property `{key}` is given twice"))),
            None => node,
        };
        entries.insert(key, node);
    }
    Ok(Node::map(entries.into_iter().map(|(key, node)| Entry::detached(key, node))))
}

/// Turns `--set key=value` arguments into a layer of settings.
pub fn set_arguments(arguments: &[String]) -> Result<Node, Problem> {
    let entries = arguments.iter().map(|argument| {
        let (key, text) = split_argument(argument, "--set")?;
        Ok(Entry::detached(key, yaml_argument(key, text)?))
    });
    let entries = entries.collect::<Result<Vec<_>, Problem>>()?;
    Ok(entries.into_iter().fold(Node::map([]), |all, entry| all.overlay(&Node::map([entry]))))
}

fn split_argument<'a>(argument: &'a str, flag: &str) -> Result<(&'a str, &'a str), Problem> {
    argument.split_once('=').ok_or_else(|| Problem::new(format!("`{flag}` takes KEY=VALUE")))
}

fn yaml_argument(key: &str, text: &str) -> Result<Node, Problem> {
    let invalid = |_| Problem::new(format!("the value of `{key}` is not valid YAML or JSON"));
    Document::parse(key, text).map(|(_, node)| node).map_err(invalid)
}

fn described<'a>(description: &'a Description, name: &str) -> Result<&'a Property, Problem> {
    let all = &description.properties;
    all.iter().find(|property| property.name == name).ok_or_else(|| {
        let names: Vec<_> = all.iter().map(|property| &property.name).collect();
        Problem::new(format!("`{}` has no property `{name}`", description.name))
            .suggest(name, &names)
    })
}

/// Null leaves a property out, except where it is a value: in JSON, or as the text `null`.
fn is_given(property: &Property, node: &Node) -> bool {
    let Value::Null(spelling) = &node.value else { return true };
    !spelling.is_empty() && matches!(property.kind, PropertyKind::String | PropertyKind::Json)
}

fn value(property: &Property, node: &Node) -> Result<String, Problem> {
    let Property { name, kind, choices, .. } = property;
    let checked = node.items().iter().try_for_each(|item| match item.text() {
        Ok(text) if !choices.is_empty() && !choices.iter().any(|choice| choice == text) => {
            Err(Problem::unknown("value", text, choices).at(&item.span))
        }
        _ => Ok(()),
    });
    checked.and_then(|()| typed(*kind, node)).map_err(|problem| match property.secret {
        true => node.problem(format!("the secret property `{name}` is not a valid {kind}")),
        false => problem.about(format!("the property `{name}`")),
    })
}

/// The value as JSON text.
fn typed(kind: PropertyKind, node: &Node) -> Result<String, Problem> {
    let json = match kind {
        PropertyKind::String => json!(node.text()?),
        PropertyKind::Integer => json!(node.parse::<i64>()?),
        PropertyKind::Number => match Number::from_f64(node.parse()?) {
            Some(number) => Json::Number(number),
            None => return Err(node.problem("expected a finite number")),
        },
        PropertyKind::Boolean => json!(node.parse::<bool>()?),
        PropertyKind::Duration => {
            json!(u64::try_from(node.parse::<Span>()?.0.as_millis()).unwrap_or(u64::MAX))
        }
        PropertyKind::Size => json!(node.parse::<Size>()?.0),
        PropertyKind::List => json!(node.parse::<Vec<String>>()?),
        PropertyKind::Map => json!(node.parse::<IndexMap<String, String>>()?),
        PropertyKind::Json => match node.text() {
            // JSON as text, which is what `${file:schema.json}` gives.
            Ok(text) if text.trim_start().starts_with(['{', '[']) => match text.parse::<Json>() {
                Ok(_) => return to_json(&from_json(text)),
                Err(_) => json!(text),
            },
            _ => return to_json(node),
        },
    };
    Ok(json.to_string())
}

/// Compact JSON in which each number is spelled as it was written, so that none is rounded.
fn to_json(node: &Node) -> Result<String, Problem> {
    Ok(match &node.value {
        Value::Plain(text) if text.parse::<Number>().is_ok() => text.clone(),
        Value::List(items) => {
            format!("[{}]", items.iter().map(to_json).collect::<Result<Vec<_>, _>>()?.join(","))
        }
        Value::Map(entries) => {
            let member = |entry: &Entry| {
                to_json(&entry.node).map(|json| format!("{}:{json}", json!(entry.key)))
            };
            format!("{{{}}}", entries.iter().map(member).collect::<Result<Vec<_>, _>>()?.join(","))
        }
        _ => node.parse::<Json>()?.to_string(),
    })
}

/// `json` must be valid.
fn from_json(json: &str) -> Node {
    let json = json.trim();
    Node::detached(if let Ok(members) = serde_json::from_str::<IndexMap<String, &RawValue>>(json) {
        let entries = members.iter().map(|(key, it)| Entry::detached(key, from_json(it.get())));
        Value::Map(entries.collect())
    } else if let Ok(items) = serde_json::from_str::<Vec<&RawValue>>(json) {
        Value::List(items.iter().map(|item| from_json(item.get())).collect())
    } else if let Ok(text) = serde_json::from_str::<String>(json) {
        Value::Quoted(text)
    } else if json == "null" {
        Value::Null(json.to_owned())
    } else {
        Value::Plain(json.to_owned())
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn description() -> Description {
        let typed = ["integer", "number", "boolean", "duration", "size", "list", "map", "json"];
        let mut properties = typed.map(|kind| json!({"name": kind, "type": kind})).to_vec();
        properties.extend([
            json!({"name": "text"}),
            json!({"name": "window", "type": "duration", "default": "1h"}),
            json!({"name": "case", "choices": ["upper", "lower"]}),
            json!({"name": "pin", "type": "integer", "secret": true}),
        ]);
        serde_json::from_value(json!({"name": "demo", "properties": properties})).unwrap()
    }

    fn read(yaml: &str) -> Result<Json, String> {
        read_as_text(yaml).map(|json| json.parse().unwrap())
    }

    fn read_as_text(yaml: &str) -> Result<String, String> {
        let (document, with) = Document::parse("flow.yaml", yaml).unwrap();
        let read = properties(&description(), &with);
        read.map(|it| it.to_json()).map_err(|problem| document.explain(&problem).to_string())
    }

    #[test]
    fn text_stays_as_typed() {
        for text in ["007", "no", "1.10", "0x1F", "True", "null", "1e3", "1_000", ".inf"] {
            assert_eq!(read(&format!("text: {text}")).unwrap()["text"], text);
        }
    }

    #[test]
    fn each_type_arrives_as_the_interface_says() {
        let yaml = "{integer: '-5', number: 1.5, boolean: no, duration: 1.5 sec, size: 1KiB, \
            list: 007, map: {b: 1, a: no}, json: {a: [1, '2', 007, true, null]}, text: }";
        let expected = r#"{"integer":-5,"number":1.5,"boolean":false,"duration":1500,"size":1024,
            "list":["007"],"map":{"b":"1","a":"no"},"json":{"a":[1,"2","007",true,null]},
            "window":3600000}"#;
        assert_eq!(read(yaml).unwrap().to_string(), expected.replace(char::is_whitespace, ""));
        assert_eq!(read(r#"json: '{"a": 1}'"#).unwrap()["json"], json!({"a": 1}));
    }

    #[test]
    fn a_number_in_json_keeps_every_digit() {
        let json = r#"{"a": [18446744073709551617, 0.10000000000000000001, "1", true, null]}"#;
        let expected = format!(r#"{{"json":{},"window":3600000}}"#, json.replace(' ', ""));
        for yaml in [format!("json: {json}"), format!("json: ' {json} '")] {
            assert_eq!(read_as_text(&yaml).unwrap(), expected);
        }
    }

    #[test]
    fn arguments_mean_what_the_flow_file_would() {
        let arguments = ["text={a: b}=c", "list=x", "list=[y, z]", "map={k: v}", "json=[1]"];
        let with = with_arguments(&description(), &arguments.map(String::from)).unwrap();
        let yaml = "{text: '{a: b}=c', list: [x, y, z], map: {k: v}, json: [1]}";
        assert_eq!(Ok(properties(&description(), &with).unwrap().to_json()), read_as_text(yaml));
    }

    #[test]
    fn a_bad_property_is_named_with_a_hint() {
        assert!(read("windw: 1h").unwrap_err().contains("did you mean `window`?"));
        assert!(read("window: 60").unwrap_err().contains("`60` needs a unit"));
        assert!(read("case: uper").unwrap_err().contains("did you mean `upper`?"));
        assert!(read("text: {a}").unwrap_err().contains("needs quotes"));
    }

    #[test]
    fn a_bad_secret_is_not_shown() {
        let message = read("pin: hunter2").unwrap_err();
        assert!(message.contains("`pin` is not a valid integer") && !message.contains("hunter2"));
    }
}
