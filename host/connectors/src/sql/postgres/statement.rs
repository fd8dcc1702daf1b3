//! A run of like changes is one statement with one JSON parameter, from which the server reads each
//! value as its column's type.

use std::collections::HashSet;

use super::value::Rewriter;
use crate::sql::change::Change;
use crate::sql::table::{Kind, quote};

/// One statement cannot change a row twice, so a key that comes again starts another.
pub fn runs<'a>(changes: &'a [&'a Change]) -> Vec<&'a [&'a Change]> {
    let mut keys = HashSet::new();
    let joins = |before: &&'a Change, next: &&'a Change| {
        keys.insert(before.key());
        let joins =
            before.is_like(next) && (next.table.key.is_empty() || !keys.contains(&next.key()));
        if !joins {
            keys.clear();
        }
        joins
    };
    changes.chunk_by(joins).collect()
}

/// The parameter: an object for each change. A field is named for its column's number, such as `c0`,
/// so that no name has to be escaped for JSON too.
pub fn parameter(run: &[&Change], rewriter: Rewriter) -> Result<String, String> {
    let mut json = String::new();
    for change in run {
        json.push_str(if json.is_empty() { "[" } else { "}," });
        for (index, (at, value)) in change.values.iter().enumerate() {
            let column = &change.table.columns[*at];
            let value =
                rewriter.column(value.get(), &column.kind).map_err(|why| column.blame(why))?;
            let opening = if index == 0 { "{\"c" } else { ",\"c" };
            json.extend([opening, itoa::Buffer::new().format(*at), "\":", &value]);
        }
    }
    Ok(json + "}]")
}

/// A query that reads the parameter's rows as the columns' types, and touches no table.
pub fn given_rows(change: &Change) -> String {
    let (mut fields, mut values) = (Vec::new(), Vec::new());
    for at in change.columns() {
        let column = &change.table.columns[at];
        let declared = &column.declared_type;
        if column.kind == Kind::Json {
            fields.push(format!("c{at} text"));
            values.push(format!("c{at}::{declared}"));
        } else {
            fields.push(format!("c{at} {declared}"));
            values.push(format!("c{at}"));
        }
    }
    let (fields, values) = (fields.join(", "), values.join(", "));
    format!("SELECT {values} FROM json_to_recordset($1::json) AS fields({fields})")
}

/// The statement for changes like this one. It returns a row only if a policy has kept one that was
/// to be deleted.
pub fn statement(change: &Change) -> String {
    if change.deletes {
        delete(change)
    } else if change.is_partial() {
        partial_upsert(change)
    } else {
        change.table.upsert(change.columns(), &given_rows(change))
    }
}

fn delete(change: &Change) -> String {
    let (table, given) = (&change.table, given_rows(change));
    let key = table.join(change.columns(), ", ", |name, _| name);
    let named = format!("FROM {} WHERE ({key}) IN ({given})", table.quoted);
    if !table.policy_limits_deletes {
        return format!("DELETE {named}");
    }
    // The outer query sees the table as it was before the statement.
    format!(
        "WITH deleted AS (DELETE {named} RETURNING {key}) \
         SELECT {named} AND ({key}) NOT IN (SELECT * FROM deleted)"
    )
}

/// Updates the rows that exist, and inserts the others. The insert is still an upsert, in case
/// another client adds the row meanwhile, or two keys of the run are spelled differently but equal.
fn partial_upsert(change: &Change) -> String {
    let table = &change.table;
    let name = |at: usize| quote(&table.columns[at].name);
    let matches = table.key.iter().map(|&at| format!("stored.{} = given.c{at}", name(at)));
    let matches = matches.collect::<Vec<_>>().join(" AND ");
    let others = change.columns().filter(|at| !table.key.contains(at));
    let updates: Vec<_> = others.map(|at| format!("{} = given.c{at}", name(at))).collect();
    let found = match updates.join(", ") {
        none if none.is_empty() => {
            format!("SELECT given.place FROM given JOIN {} stored ON {matches}", table.quoted)
        }
        updates => format!(
            "UPDATE {} stored SET {updates} FROM given WHERE {matches} RETURNING given.place",
            table.quoted
        ),
    };
    let fields: Vec<_> = change.columns().map(|at| format!("c{at}")).collect();
    let missing = format!(
        "SELECT {} FROM given WHERE place NOT IN (SELECT place FROM found)",
        fields.join(", ")
    );
    format!(
        "WITH given AS (SELECT *, row_number() OVER () AS place FROM ({}) AS typed), \
         found AS ({found}) {}",
        given_rows(change),
        table.upsert(change.columns(), &missing)
    )
}
