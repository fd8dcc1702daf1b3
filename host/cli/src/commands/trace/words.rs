//! What the command and the console both say of a trace.

use headrace_store::{End, Ending, Provenance, Wanted};

use crate::stored::timestamp;

/// Completes a sentence that begins with a number of records.
pub fn ending(ending: &Ending) -> String {
    let Ending { end, node, relationship, failed, pieces, failed_pieces, .. } = ending;
    let end = match (end, node, relationship) {
        (End::Written, Some(node), _) => format!("written by {node}"),
        (End::Dropped, Some(node), Some(name)) => format!("dropped by {node} as {name}"),
        (End::Dropped, Some(node), None) => format!("dropped by {node}"),
        (End::Dropped, None, _) => "dropped from the failure store".into(),
        (End::InState, Some(node), _) => format!("taken into the state of {node}"),
        (End::InFailureStore, ..) => "kept as a failure".into(),
        (End::LeftFailureStore, ..) => "no longer in the failure store".into(),
        (End::InDurableQueue, Some(node), _) => format!("waiting on disk for {node}"),
        (End::Crossed, Some(node), _) => {
            format!("sent to another lane of {node}, and not seen on this host since")
        }
        (_, Some(node), _) => format!("not finished in {node}"),
        (_, None, _) => "not finished in the failure store".into(),
    };
    let failed = failed.as_ref().map(|(node, kind)| match kind {
        Some(kind) => format!("failed in {node} ({kind})"),
        None => format!("failed in {node}"),
    });
    let end = match failed {
        Some(failed) if failed_pieces == pieces => format!("{failed}, and {end}"),
        Some(failed) => format!("{end}; {failed_pieces} of the pieces had {failed}"),
        None => end,
    };
    match ending.is_uncertain {
        true => format!("{end}, split from a merge that also held other records"),
        false => end,
    }
}

pub fn why_not_found(provenance: &Provenance, wanted: &Wanted) -> anyhow::Result<String> {
    let Some(since) = provenance.since()?.map(timestamp) else {
        return Ok("provenance is empty: all of it has passed its limit on size or age".into());
    };
    let provenance_has = |what| format!("provenance, which goes back to {since}, has {what}");
    let origin = match wanted {
        Wanted::Origin(origin) => origin,
        Wanted::FlowFile(id) => return Ok(provenance_has(format!("no flowfile {}", id.0))),
        Wanted::Tick { node } => {
            return Ok(provenance_has(format!("nothing from the ticks of `{node}`")));
        }
    };
    let (place, unit) = (origin.place(), origin.scheme.unit);
    Ok(match provenance.known(origin)? {
        None => provenance_has(format!("nothing from {place}")),
        Some((_, 0)) if origin.scheme.needs_only_name => {
            format!("{place} was read whole, so give no {unit}")
        }
        Some((low, high)) if origin.number.is_none() => {
            let first = headrace_core::Origin { number: Some(low), ..origin.clone() };
            format!("give a {unit} of {place}, from {low} to {high}, as in {first}")
        }
        Some((low, high)) => provenance_has(format!(
            "no record that starts at that {unit}. It has {unit}s {low} to {high} of {place}"
        )),
    })
}
