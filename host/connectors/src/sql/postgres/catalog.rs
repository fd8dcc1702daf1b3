//! What PostgreSQL's catalog says about a table and the types of its columns.

use std::collections::HashMap;

use tokio_postgres::types::{Oid, Type};
use tokio_postgres::{Client, Row};

use crate::sql::Fault;
use crate::sql::table::{Column, Description, Kind, TableName};

/// A name as it is written wins over its lower-case form, which is what an unquoted name becomes.
///
/// A row that outlives its `DELETE` was kept by a policy, unless a `BEFORE DELETE` trigger (bits 2
/// and 8 of `tgtype`) may have kept it on purpose.
const COLUMNS: &str = "
    WITH found AS (
        SELECT c.oid, format('%I.%I', n.nspname, c.relname) AS quoted
        FROM pg_class c JOIN pg_namespace n ON n.oid = c.relnamespace
        WHERE c.relname IN ($1::name, lower($1)::name) AND c.relname::text IN ($1, lower($1))
          AND c.relkind IN ('r', 'p', 'v', 'f')
          AND n.nspname NOT IN ('pg_catalog', 'information_schema')
          AND coalesce(n.nspname::text IN ($2, lower($2)), pg_table_is_visible(c.oid))
        ORDER BY c.relname::text = $1 DESC, n.nspname::text = $2 DESC LIMIT 1
    )
    SELECT quoted, attname::text, format_type(atttypid, atttypmod), atttypid,
           row_security_active(found.oid) AND NOT EXISTS (
               SELECT FROM pg_trigger WHERE tgrelid = found.oid AND tgtype & 10 = 10
           ) AS policy_limits_deletes
    FROM found JOIN pg_attribute ON attrelid = found.oid
    WHERE attnum > 0 AND NOT attisdropped ORDER BY attnum";

/// The given types, and all that they are made of: a domain's base, an array's element and a
/// composite's fields.
const TYPES: &str = "
    WITH RECURSIVE reached(oid) AS (
        SELECT unnest($1)
        UNION
        SELECT unnest(ARRAY[typbasetype, typelem] || ARRAY(
            SELECT atttypid FROM pg_attribute WHERE attrelid = typrelid AND attnum > 0
        ))
        FROM reached JOIN pg_type USING (oid)
    )
    SELECT t.oid, typname::text, typcategory::text, typbasetype, typelem, names, types,
           EXISTS (SELECT FROM pg_enum WHERE enumtypid = t.oid AND enumlabel = '') AS has_empty_label
    FROM pg_type t, LATERAL (
        SELECT array_agg(attname::text) AS names, array_agg(atttypid) AS types
        FROM pg_attribute WHERE attrelid = typrelid AND attnum > 0 AND NOT attisdropped
    ) fields
    WHERE t.oid = ANY (ARRAY(SELECT oid FROM reached))";

/// Types outside the category of strings for which the empty string is a value.
const TEXT_LIKE: [&str; 6] = ["char", "ltree", "tsquery", "tsvector", "varbit", "xml"];

pub async fn describe(client: &Client, name: &TableName) -> Result<Description, Fault> {
    let (table, schema) = (&name.table, &name.schema);
    let rows = client.query_typed(COLUMNS, &[(table, Type::TEXT), (schema, Type::TEXT)]).await?;
    let first =
        rows.first().ok_or_else(|| Fault::Unavailable(format!("there is no table `{name}`")))?;

    let oids: Vec<Oid> = rows.iter().map(|row| row.get("atttypid")).collect();
    let types = client.query_typed(TYPES, &[(&oids, Type::OID_ARRAY)]).await?;
    let types = types.iter().map(|row| (row.get("oid"), row)).collect();
    let columns = rows.iter().zip(oids).map(|(row, oid)| Column {
        name: row.get("attname"),
        declared_type: row.get("format_type"),
        kind: kind(oid, &types),
    });
    Ok(Description {
        quoted: first.get("quoted"),
        columns: columns.collect(),
        policy_limits_deletes: first.get("policy_limits_deletes"),
    })
}

fn kind(oid: Oid, types: &HashMap<Oid, &Row>) -> Kind {
    // The type was dropped between the two queries, so the statement that names it will fail.
    let Some(row) = types.get(&oid) else { return Kind::Other };
    if let base @ 1.. = row.get::<_, Oid>("typbasetype") {
        return kind(base, types);
    }
    match (row.get("typcategory"), row.get("typname")) {
        ("A", _) => Kind::Array(Box::new(kind(row.get("typelem"), types))),
        ("C", _) => {
            let names: Option<Vec<String>> = row.get("names");
            let oids: Option<Vec<Oid>> = row.get("types");
            let kinds = oids.into_iter().flatten().map(|oid| kind(oid, types));
            Kind::Composite(names.into_iter().flatten().zip(kinds).collect())
        }
        ("D" | "T", _) => Kind::Time,
        ("S", _) => Kind::Text,
        (_, "json" | "jsonb") => Kind::Json,
        (_, "bytea") => Kind::Bytes,
        (_, "hstore") => Kind::Hstore,
        (_, name) if TEXT_LIKE.contains(&name) || row.get("has_empty_label") => Kind::Text,
        _ => Kind::Other,
    }
}
