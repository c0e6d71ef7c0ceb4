//! Reads the parts of a request. Unlike axum's own, these refuse with a problem document.

use axum::extract::{self, FromRequestParts};
use axum::http::request::Parts;
use kernq_jobs::api::{DEFAULT_PAGE_ITEMS, MAX_PAGE_ITEMS, Page};
use serde::de::DeserializeOwned;

use super::refusal::{Refused, Result};

pub struct Path<T>(pub T);

impl<T: DeserializeOwned + Send, S: Send + Sync> FromRequestParts<S> for Path<T> {
    type Rejection = Refused;

    async fn from_request_parts(parts: &mut Parts, state: &S) -> Result<Self> {
        let path = extract::Path::from_request_parts(parts, state).await;
        path.map(|path| Self(path.0)).map_err(|error| Refused::bad_request(error.body_text()))
    }
}

pub struct Query<T>(pub T);

impl<T: DeserializeOwned, S: Sync> FromRequestParts<S> for Query<T> {
    type Rejection = Refused;

    async fn from_request_parts(parts: &mut Parts, _: &S) -> Result<Self> {
        let query = extract::Query::try_from_uri(&parts.uri);
        query.map(|query| Self(query.0)).map_err(|error| Refused::bad_request(error.body_text()))
    }
}

/// The size of a page.
#[derive(Clone, Copy)]
pub struct Limit(usize);

impl Limit {
    pub fn new(limit: Option<u32>) -> Result<Self> {
        match limit.unwrap_or(DEFAULT_PAGE_ITEMS) {
            limit @ 1..=MAX_PAGE_ITEMS => Ok(Self(limit as usize)),
            _ => Err(Refused::bad_request(format!("`limit` is 1 to {MAX_PAGE_ITEMS}"))),
        }
    }

    pub fn items(self) -> usize {
        self.0
    }

    pub fn is_reached(self, items: usize) -> bool {
        items >= self.0
    }

    /// How many items to fetch: one more than fit, which tells whether another page follows.
    pub fn to_fetch(self) -> usize {
        self.0 + 1
    }

    /// A cursor is the key of the last item of the page before.
    pub fn page<T, K: ToString>(self, mut items: Vec<T>, key: impl Fn(&T) -> K) -> Page<T> {
        let has_more = items.len() > self.0;
        items.truncate(self.0);
        let next = items.last().filter(|_| has_more).map(|last| key(last).to_string());
        Page { items, next }
    }
}

pub fn numeric_cursor(cursor: Option<&str>) -> Result<Option<u64>> {
    cursor.map(|cursor| cursor.parse().map_err(|_| bad_cursor())).transpose()
}

pub fn bad_cursor() -> Refused {
    Refused::bad_request("`cursor` is not the `next` of an earlier page")
}
