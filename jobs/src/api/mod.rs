//! The objects of the HTTP API.
