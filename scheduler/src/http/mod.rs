//! The scheduler as an HTTP server: the listener, the routes and the dashboard.

pub mod api;
mod dashboard;
pub mod listener;
mod metrics;
