//! From the catalog's types to the ways in which values are written.

use serde::Deserialize;
use tokio_postgres::types::Type;

use super::value::Kind;
use crate::client::Connection;
use crate::config::JsonForm;
use crate::halt::Result;

#[derive(Deserialize)]
struct Described {
    oid: u32,
    /// The type that a domain restricts.
    base: Option<u32>,
    /// Some types have an element but a syntax of their own, such as `point`. They have none here.
    element: Option<u32>,
    delimiter: char,
}

pub fn kinds(catalog: &mut Connection, oids: Vec<u32>, json: JsonForm) -> Result<Vec<Kind>> {
    let types: Vec<Described> = catalog.select(&format!(
        "WITH RECURSIVE reached (oid) AS (
             SELECT unnest(ARRAY{oids:?}::oid[])
             UNION SELECT unnest(ARRAY[typbasetype, typelem]) FROM reached JOIN pg_type USING (oid)
         )
         SELECT oid::int8, nullif(typbasetype, 0)::int8 AS base, typdelim AS delimiter,
                CASE WHEN typoutput = 'array_out'::regproc THEN typelem::int8 END AS element
         FROM reached JOIN pg_type USING (oid)"
    ))?;
    Ok(oids.into_iter().map(|oid| kind(oid, &types, json)).collect())
}

fn kind(oid: u32, types: &[Described], json: JsonForm) -> Kind {
    match types.iter().find(|described| described.oid == oid) {
        Some(&Described { base: Some(base), .. }) => kind(base, types, json),
        Some(&Described { element: Some(element), delimiter, .. }) => {
            let element = match kind(element, types, json) {
                // An element that is itself an array, by way of a domain, is no further dimension.
                Kind::Array { .. } => Kind::Text,
                element => element,
            };
            Kind::Array { element: Box::new(element), delimiter: delimiter as u8 }
        }
        _ => match Type::from_oid(oid).unwrap_or(Type::TEXT) {
            Type::BOOL => Kind::Boolean,
            Type::INT2 | Type::INT4 | Type::INT8 | Type::OID => Kind::Number,
            Type::FLOAT4 | Type::FLOAT8 | Type::NUMERIC => Kind::Number,
            Type::TIMESTAMP | Type::TIMESTAMPTZ => Kind::Timestamp,
            Type::BYTEA => Kind::Bytes,
            Type::JSON | Type::JSONB => Kind::Json(json),
            _ => Kind::Text,
        },
    }
}
