//! The one flow that all scenarios run, without its sources and its sink.

use serde_json::{Value, json};

/// Every relationship that the oracle predicts, besides the failures.
pub const OUTPUTS: [&str; 19] = [
    "hours",
    "hours.late",
    "hops",
    "hops.late",
    "days",
    "days.late",
    "sessions",
    "sessions.late",
    "trips",
    "trips.late",
    "shifts",
    "shifts.late",
    "paid",
    "paid.late",
    "paid.unmatched",
    "outcomes",
    "outcomes.late",
    "openers",
    "openers.late",
];

/// A flow that reads orders and payments from these two `from` entries, and writes all that comes of
/// them to the sinks `out` and `dead`. The header `output` names the relationship. A lane is idle after `idle`.
pub fn flow(orders: &str, payments: &str, idle: &str) -> Value {
    let yaml = include_str!("processors.yaml").replace("${IDLE}", idle);
    let mut processors: Value = serde_saphyr::from_str(&yaml).unwrap();
    for (name, from) in [("orders", orders), ("payments", payments)] {
        // Other records overtake a penalized one here, and must be put back in order.
        let with = json!({"action": "transient", "match": "flaky", "times": 1});
        processors[name] = json!({"from": from, "plugin": "fault", "with": with, "penalty": "20ms", "order": "any"});
    }
    let labellers = OUTPUTS.map(|output| {
        let name = format!("label-{}", output.replace('.', "-"));
        let with = json!({"headers": {"output": json!(output).to_string()}});
        processors[&name] = json!({"from": output, "plugin": "jq", "with": with});
        name
    });
    json!({"processors": processors, "sinks": {"out": {"from": labellers}, "dead": {}}, "failures": "dead"})
}
