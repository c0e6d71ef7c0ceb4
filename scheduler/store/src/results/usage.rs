//! What users have held, by the hour.

use jiff::Timestamp;
use kernq_jobs::api::{Spent, UsageKey};

use super::Store;
use crate::database::commit::{Commit, WhenFull};
use crate::database::sql::{sql, text};
use crate::error::Result;

fn hour_of(time: Timestamp) -> u64 {
    time.as_second().max(0).cast_unsigned() / 3600
}

impl Store {
    /// Each has all of its three names.
    pub fn add_usage(&self, now: Timestamp, all: impl Iterator<Item = Spent>) -> Commit<()> {
        let add = |spent: Spent| {
            let add = sql("INSERT INTO spent VALUES (?, ?, ?, ?, ?, ?, ?) ON CONFLICT (hour, user_name, queue, model) DO UPDATE
                           SET device_us = spent.device_us + excluded.device_us, cpu_us = spent.cpu_us + excluded.cpu_us,
                               tasks = spent.tasks + excluded.tasks");
            let names = [spent.user, spent.queue, spent.model].into_iter().flatten();
            let add = names.fold(add.bind(hour_of(now)), |add, name| add.bind(name.as_str()));
            add.bind((spent.device_seconds * 1e6) as u64)
                .bind((spent.cpu_seconds * 1e6) as u64)
                .bind(spent.tasks)
        };
        self.write(WhenFull::UseReserve, Vec::from_iter(all.map(add)))
    }

    /// The largest first.
    pub async fn usage(
        &self,
        since: Timestamp,
        by: UsageKey,
        of_user: Option<&str>,
    ) -> Result<Vec<Spent>> {
        let key = sql(match by {
            UsageKey::User => "SELECT [user_name]",
            UsageKey::Queue => "SELECT [queue]",
            UsageKey::Model => "SELECT [model]",
        });
        let sums = sql(
            ", CAST(SUM(device_us) AS BIGINT), CAST(SUM(cpu_us) AS BIGINT), CAST(SUM(tasks) AS BIGINT) FROM spent WHERE hour >= ?",
        );
        let only = of_user.map_or(sql(""), |user| sql(" AND user_name = ?").bind(user));
        let query = key
            .then(sums.bind(hour_of(since)))
            .then(only)
            .then(sql(" GROUP BY 1 ORDER BY 2 DESC, 3 DESC, 1"));
        let spent = |(name, device_us, cpu_us, tasks): (Vec<u8>, i64, i64, i64)| {
            let [user, queue, model] = [UsageKey::User, UsageKey::Queue, UsageKey::Model]
                .map(|key| (key == by).then(|| text(&name)));
            Spent {
                user,
                queue,
                model,
                device_seconds: device_us as f64 / 1e6,
                cpu_seconds: cpu_us as f64 / 1e6,
                tasks: tasks.cast_unsigned(),
            }
        };
        Ok(self.0.database.all(query).await?.into_iter().map(spent).collect())
    }
}
