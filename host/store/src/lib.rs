//! The data directory: state, durable queues, blobs, failures and provenance.
