//! The archive sink and source, in a folder or on S3.
