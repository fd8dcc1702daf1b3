//! Taking secrets out of what connectors say, before the flow passes it on. The sandbox does the same
//! for plugins.

use std::collections::BTreeSet;

use headrace_core::attribute::{ERROR_KIND, ERROR_PROCESSOR};
use headrace_core::{Arrival, Batch, Origin, Report, Sensitivity};
use headrace_sandbox::{Secrets, mask_quoted};

/// Stands for a part of a sensitive record in a message that is otherwise shown.
const HIDDEN_VALUE: &str = "<sensitive>";

/// Masks secrets and sensitive attributes in the report of a sink that was given `batch`.
pub(super) fn mask_report(secrets: &Secrets, node: &str, batch: &Batch, report: &mut Report) {
    for message in report.messages_mut() {
        *message = secrets.mask(Some(node), message).into();
    }
    if let Some(reason) = report.reason_mut() {
        *reason = secrets.mask(Some(node), reason).into();
        if batch.has_sensitive() {
            *reason = without_attributes(reason, batch).into();
        }
    }
}

/// Masks secrets in the errors that a source reports for input that it could not read.
pub(super) fn mask_arrival(secrets: &Secrets, node: &str, arrival: &mut Arrival) {
    for (_, error) in &mut arrival.failed {
        error.message = secrets.mask(Some(node), &error.message).into();
    }
}

/// Hides the attribute values of the batch's sensitive records in the reason for a sink's outage.
/// The reason is shown because it quotes no record, but it may name a file, a table or a topic that
/// a template made from those attributes.
fn without_attributes(reason: &str, batch: &Batch) -> String {
    let mut quoted = BTreeSet::new();
    for record in batch.iter().filter(|record| record.is_sensitive()) {
        let shows_origin = record.sensitivity() < Sensitivity::ContentAndOrigin;
        record.for_each_attribute(|name, value| {
            let is_shown = [ERROR_KIND, ERROR_PROCESSOR].contains(&name)
                || (shows_origin && Origin::shown_attributes().any(|shown| shown == name));
            if !is_shown && reason.contains(value) {
                quoted.insert(value.to_owned());
            }
        });
    }
    mask_quoted(reason, quoted.iter().map(String::as_str), HIDDEN_VALUE)
}
