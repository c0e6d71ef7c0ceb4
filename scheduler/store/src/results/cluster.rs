//! What is kept about the cluster itself: its nodes, policy, learned run times, timeline and admin log.

use std::collections::BTreeMap;
use std::time::Duration;

use jiff::Timestamp;
use kernq_jobs::api::AdminAction;
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::damage;
use super::node::NodeRecord;
use crate::database::ago;
use crate::database::commit::WhenFull;
use crate::database::record::{decode_record, encode_record};
use crate::database::sql::{Sql, row, sql, text};
use crate::{Commit, Result, Store};

impl Store {
    pub async fn nodes(&self) -> Result<Vec<NodeRecord>> {
        let query = sql("SELECT [name], {record} FROM nodes ORDER BY name");
        let rows = self.0.database.all::<(Vec<u8>, Vec<u8>)>(query).await?;
        let read = |(name, record): &(Vec<u8>, Vec<u8>)| {
            decode_record(record).unwrap_or_else(|why| damage::node(text(name), &why))
        };
        Ok(rows.iter().map(read).collect())
    }

    pub fn save_node(&self, record: &NodeRecord) -> Commit<()> {
        let rows = vec![row![record.node.name.as_str(), encode_record(record)]];
        let update = "ON CONFLICT (name) DO UPDATE SET record = excluded.record";
        self.write(WhenFull::Refuse, Sql::insert("nodes", rows, update))
    }

    pub fn forget_node(&self, name: &str) -> Commit<()> {
        self.write(WhenFull::UseReserve, [sql("DELETE FROM nodes WHERE name = ?").bind(name)])
    }

    /// The text of the policy that was last applied through the API.
    pub async fn policy(&self) -> Result<Option<String>> {
        let query = sql("SELECT {policy} FROM store WHERE policy IS NOT NULL");
        let Some((policy,)) = self.0.database.first::<(Vec<u8>,)>(query).await? else {
            return Ok(None);
        };
        Ok(Some(decode_record(&policy).unwrap_or_else(|why| {
            tracing::error!("the policy is set aside, since {why}; jobs wait until one is applied");
            damage::POLICY.into()
        })))
    }

    pub fn save_policy(&self, text: &str) -> Commit<()> {
        self.write(
            WhenFull::Refuse,
            [sql("UPDATE store SET policy = ?").bind(encode_record(&text))],
        )
    }

    /// What can't be read is left out: it will be learned again.
    pub async fn learned<T: DeserializeOwned>(&self) -> Result<Vec<T>> {
        let query = sql("SELECT {record} FROM learned ORDER BY saved_us, name");
        let rows = self.0.database.all::<(Vec<u8>,)>(query).await?;
        Ok(rows.iter().filter_map(|(record,)| decode_record(record).ok()).collect())
    }

    /// Each value replaces the one that was saved under its name.
    pub fn save_learned<T: Serialize>(
        &self,
        learned: impl IntoIterator<Item = (String, T)>,
    ) -> Commit<()> {
        let now = Timestamp::now();
        // PostgreSQL refuses a statement that changes one row twice.
        let learned = BTreeMap::from_iter(learned);
        let rows =
            learned.iter().map(|(name, value)| row![name.as_str(), now, encode_record(value)]);
        let update = "ON CONFLICT (name) DO UPDATE
            SET saved_us = excluded.saved_us, record = excluded.record";
        self.write(WhenFull::Refuse, Sql::insert("learned", rows.collect(), update))
    }

    /// The oldest first. What can't be read is left out.
    pub async fn spans<T: DeserializeOwned>(&self) -> Result<Vec<T>> {
        let rows = self
            .0
            .database
            .all::<(Vec<u8>,)>(sql("SELECT {record} FROM spans ORDER BY saved_us"))
            .await?;
        Ok(rows.iter().flat_map(|(record,)| decode_record::<Vec<T>>(record)).flatten().collect())
    }

    pub fn add_spans<T: Serialize>(&self, spans: &[T], kept_for: Duration) -> Commit<()> {
        let add = sql("INSERT INTO spans VALUES (?, ?) ON CONFLICT DO NOTHING")
            .bind(Timestamp::now())
            .bind(encode_record(&spans));
        self.write(
            WhenFull::Refuse,
            [add, sql("DELETE FROM spans WHERE saved_us < ?").bind(ago(kept_for))],
        )
    }

    pub fn log_admin(&self, user: &str, action: &str) -> Commit<()> {
        let insert =
            sql("INSERT INTO admin_log SELECT COALESCE(MAX(id), 0) + 1, ?, ?, ? FROM admin_log");
        self.write(WhenFull::UseReserve, [insert.bind(Timestamp::now()).bind(user).bind(action)])
    }

    /// Newest first, from below the id `before`.
    pub async fn admin_log(&self, before: Option<u64>, limit: u32) -> Result<Vec<AdminAction>> {
        let query = sql("SELECT id, CAST(at_us AS BIGINT), [user_name], [action] FROM admin_log
                         WHERE id < ? ORDER BY id DESC LIMIT ?");
        let query = query.bind(before.unwrap_or(u64::MAX)).bind(limit);
        let rows = self.0.database.all::<(i64, i64, Vec<u8>, Vec<u8>)>(query).await?;
        let actions = rows.into_iter().map(|(id, at_us, user, action)| AdminAction {
            id: id.cast_unsigned(),
            at: Timestamp::from_microsecond(at_us).unwrap_or_default(),
            user: text(&user),
            action: text(&action),
        });
        Ok(actions.collect())
    }
}
