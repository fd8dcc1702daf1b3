//! Writes Parquet from JSON, and reads Parquet and Avro container files as JSON.
