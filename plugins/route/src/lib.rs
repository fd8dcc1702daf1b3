//! The bundled `route` plugin.

use headrace_filter::{Document, Filter, Format};
use headrace_sdk::{Context, Map, Processor, Record, Refusal, Relationship, Result, Setup};

headrace_sdk::choices! {
    enum Match {
        First = "first",
        All = "all",
    }
}

headrace_sdk::properties! {
    /// Sends each record, unchanged, to the relationship whose jq condition holds.
    ///
    /// A condition holds if it gives a value other than `false` and `null`. A record for which none does goes to
    /// `unmatched`. A tombstone is routed as `null`.
    ///
    /// ```yaml
    /// plugin: route
    /// with:
    ///   routes:
    ///     large: .amount >= 1000
    ///     foreign: .country != "DE"
    /// drop: [unmatched]
    /// ```
    struct Config {
        /// The name of each relationship, and its condition. At least one is needed.
        routes: Map,
        /// Whether a record takes the first route that it matches, or all of them.
        r#match: Match = "first",
        /// With `text`, the content is one string, and need not be JSON.
        input: Format = "json",
    }
}

struct Route {
    routes: Vec<(String, Filter, Relationship)>,
    unmatched: Relationship,
    first_only: bool,
    input: Format,
    document: Document,
}

impl Processor for Route {
    type Config = Config;
    const TOMBSTONES: bool = true;

    fn new(config: Config, setup: &mut Setup) -> Result<Self, Refusal> {
        if config.routes.0.is_empty() {
            return Err(
                "`routes` needs at least one name and condition, such as {large: .amount > 100}"
                    .into(),
            );
        }
        setup.omit_success();
        let mut routes = Vec::new();
        for (name, condition) in Filter::of_map("routes", config.routes)? {
            if name == "failure" || name == "unmatched" {
                return Err(
                    format!("`routes` cannot name `{name}`, which the node has already").into()
                );
            }
            let relationship = setup.relationship(&name);
            routes.push((name, condition, relationship));
        }
        Ok(Self {
            document: Document::new(routes.iter().map(|(_, condition, _)| condition)),
            routes,
            unmatched: setup.relationship("unmatched"),
            first_only: config.r#match == Match::First,
            input: config.input,
        })
    }

    fn process(&mut self, record: Record) -> Result {
        let input = self.document.load(record, self.input)?;
        let mut matched = false;
        for (name, condition, relationship) in &self.routes {
            if condition
                .holds(&mut self.document, input)
                .or_invalid(format_args!("route {name}"))?
            {
                record.transfer(*relationship);
                matched = true;
                if self.first_only {
                    break;
                }
            }
        }
        if !matched {
            record.transfer(self.unmatched);
        }
        Ok(())
    }
}

headrace_sdk::export!(Route as "route");
