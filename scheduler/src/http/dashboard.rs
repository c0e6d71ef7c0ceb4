//! Serves the dashboard: static files, built into the binary, that use the same API as any client.

use axum::Router;
use axum::http::header::{
    CACHE_CONTROL, CONTENT_SECURITY_POLICY, CONTENT_TYPE, X_CONTENT_TYPE_OPTIONS,
};
use axum::routing::{MethodRouter, get};

/// Nothing inline, nothing from elsewhere and no markup from strings, so users' text can't run.
const CONTENT_POLICY: &str = "default-src 'self'; img-src 'self' data:; base-uri 'none'; \
    form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'";

macro_rules! files {
    ($($name:literal),+) => {
        [$(($name, include_str!(concat!("../../dashboard/", $name)))),+]
    };
}

pub fn router<S: Clone + Send + Sync + 'static>() -> Router<S> {
    let scripts = files![
        "api.js",
        "app.js",
        "charts.js",
        "codemirror.js",
        "compare.js",
        "editor.js",
        "dom.js",
        "fleet.js",
        "format.js",
        "job.js",
        "jobs.js",
        "parts.js",
        "outputs.js",
        "policy.js",
        "source.js",
        "submit.js",
        "task.js",
        "tuning.js",
        "usage.js"
    ];
    let pages = Router::new()
        .route("/", serve("text/html; charset=utf-8", include_str!("../../dashboard/index.html")))
        .route("/dashboard/style.css", serve("text/css", include_str!("../../dashboard/style.css")))
        .route(
            "/dashboard/icon.svg",
            serve("image/svg+xml", include_str!("../../dashboard/icon.svg")),
        );
    scripts.into_iter().fold(pages, |router, (name, text)| {
        router.route(&format!("/dashboard/{name}"), serve("text/javascript", text))
    })
}

fn serve<S: Clone + Send + Sync + 'static>(
    kind: &'static str,
    text: &'static str,
) -> MethodRouter<S> {
    let headers = [
        (CONTENT_TYPE, kind),
        (CONTENT_SECURITY_POLICY, CONTENT_POLICY),
        (X_CONTENT_TYPE_OPTIONS, "nosniff"),
        (CACHE_CONTROL, "no-cache"),
    ];
    get(async move || (headers, text))
}
