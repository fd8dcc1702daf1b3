//! Pushes plugins to OCI registries, and pulls and caches them.
