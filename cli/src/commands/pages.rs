//! Lists that come in pages.

use anyhow::Result;
use kernq::Client;
use kernq_jobs::api::{MAX_PAGE_ITEMS, Page};
use serde::de::DeserializeOwned;

/// A list at `path`, narrowed by the `filters` that have a value.
pub struct List<'a> {
    pub path: &'a str,
    pub filters: &'a [(&'a str, Option<String>)],
    pub limit: Option<u64>,
}

impl<'a> List<'a> {
    pub fn whole(path: &'a str) -> Self {
        Self { path, filters: &[], limit: None }
    }

    /// Hands over one page at a time, and returns the cursor at which the limit stopped it.
    pub fn each_page<T: DeserializeOwned>(
        &self,
        client: &Client,
        mut take: impl FnMut(Vec<T>) -> Result<()>,
    ) -> Result<Option<String>> {
        let mut wanted = self.limit.unwrap_or(u64::MAX);
        let mut cursor = None;
        loop {
            let limit = wanted.min(MAX_PAGE_ITEMS.into()).to_string();
            let query = [self.filters, &[("limit", Some(limit)), ("cursor", cursor)]].concat();
            let page: Page<T> = client.get(self.path, &query)?;
            wanted = wanted.saturating_sub(page.items.len() as u64);
            take(page.items)?;
            cursor = page.next;
            if cursor.is_none() || wanted == 0 {
                return Ok(cursor);
            }
        }
    }

    pub fn collect<T: DeserializeOwned>(&self, client: &Client) -> Result<Page<T>> {
        let mut items = Vec::new();
        let next = self.each_page(client, |page| {
            items.extend(page);
            Ok(())
        })?;
        Ok(Page { items, next })
    }
}
