//! Blobs and result segments.
