//! Deleting text and threads, by age or on request. Small transactions let other writes in between.

use std::time::Duration;

use serde::Serialize;

use super::db::{Lane, Value, values};
use super::{Error, Id, Millis, Result, Retention, Store, ledger};

const ROWS_PER_TRANSACTION: usize = 32;
const ROWS_PER_SEARCH: usize = 4096;
const SCRUB_TRIES: usize = 30;

/// What a sweep or an erasure deleted.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
pub struct Removed {
    /// Executions that lost their text.
    pub texts: u64,
    /// Pieces of threads.
    pub records: u64,
}

/// How the rows to delete are found.
#[derive(Clone, Copy, PartialEq)]
enum Search {
    /// An index leads straight to them. An order by the key could make the database pass it over.
    Indexed,
    /// The whole table is read, so each search goes on from the key at which the last one stopped.
    Scan,
}

impl Store {
    /// Deletes what has outlived `retention`, and cancels executions whose threads have.
    pub async fn sweep(&self, now: Millis, retention: Retention) -> Result<Removed> {
        let ago = |age: Duration| now.saturating_sub(age.as_millis().try_into().unwrap_or(Millis::MAX));
        let threads_from = ago(retention.keep_threads);
        let records_from = threads_from.max(self.first_time_within(retention.max_thread_bytes).await?);
        let records =
            self.delete("records", "digest", "written_at < ?1", vec![records_from.into()], Search::Indexed).await?;
        let texts_from = Id::first_at(ago(retention.keep_text)).0;
        let texts = self.delete("details", "id", "id < ?1", vec![texts_from.into()], Search::Indexed).await?;
        self.run(Lane::Write, move |db| {
            db.execute("DELETE FROM leases WHERE expires_at <= ?1", values![now])?;
            ledger::cancel_running(db, "id < ?1", Id::first_at(threads_from).0)
        })
        .await?;
        self.scrub().await?;
        Ok(Removed { texts, records })
    }

    /// Deletes the text and threads of a key, of an end user, or of that end user under that key. Charges stay.
    pub async fn erase(&self, key: Option<&str>, user: Option<&str>) -> Result<Removed> {
        let named =
            [("key_name", key), ("end_user", user)].into_iter().filter_map(|(column, name)| Some((column, name?)));
        let (conditions, params): (Vec<_>, Vec<_>) = named
            .zip(1..)
            .map(|((column, name), position)| (format!("{column} = ?{position}"), Value::from(name).into_owned()))
            .unzip();
        if conditions.is_empty() {
            return Err(Error::Other("an erasure must name a key or an end user".into()));
        }
        let owned = conditions.join(" AND ");
        // In the order of their digests, SQLite would jump about the file for every row.
        let record_key = if self.is_shared() { "digest" } else { "rowid" };
        let records = self.delete("records", record_key, &owned, params.clone(), Search::Scan).await?;
        let of_owner = format!(
            "EXISTS (SELECT 1 FROM executions JOIN labels ON labels.id = label \
             WHERE executions.id = details.id AND {owned})"
        );
        let texts = self.delete("details", "id", &of_owner, params, Search::Scan).await?;
        for _ in 0..SCRUB_TRIES {
            if self.scrub().await? {
                return Ok(Removed { texts, records });
            }
        }
        Err(Error::Other("the rows are deleted, but a long read keeps copies in the log: try again".into()))
    }

    /// The time from which the records, newest first, fit in `max_bytes`.
    async fn first_time_within(&self, max_bytes: u64) -> Result<Millis> {
        let max_bytes = i64::try_from(max_bytes).unwrap_or(i64::MAX);
        self.run(Lane::Report, move |db| {
            let excess = db.number("SELECT CAST(SUM(size) AS BIGINT) FROM records", &[])? - max_bytes;
            if excess <= 0 {
                return Ok(Millis::MIN);
            }
            let sql = "SELECT written_at + 1 FROM (
                    SELECT written_at, CAST(SUM(size) OVER (ORDER BY written_at) AS BIGINT) AS freed FROM records
                ) AS oldest WHERE freed >= ?1 LIMIT 1";
            db.number(sql, values![excess])
        })
        .await
    }

    /// Finds rows on a reader, so that the search holds up no write, and checks each again as it is deleted.
    async fn delete(
        &self,
        table: &str,
        key: &str,
        condition: &str,
        params: Vec<Value<'static>>,
        search: Search,
    ) -> Result<u64> {
        let place = params.len() + 1;
        let order = if search == Search::Scan { format!("ORDER BY {key}") } else { String::new() };
        let remove = format!("DELETE FROM {table} WHERE {condition} AND {key} = ?{place}");
        let (mut deleted, mut last_key) = (0, None);
        loop {
            let after = if last_key.is_some() { format!("AND {key} > ?{place}") } else { String::new() };
            let sql = format!("SELECT {key} FROM {table} WHERE {condition} {after} {order} LIMIT {ROWS_PER_SEARCH}");
            let bound = [&params[..], last_key.as_slice()].concat();
            let found = self.run(Lane::Report, move |db| db.query(&sql, &bound)).await?;
            for chunk in found.chunks(ROWS_PER_TRANSACTION) {
                let each: Vec<_> = chunk.iter().map(|row| [&params[..], &row.0[..]].concat()).collect();
                let sql = remove.clone();
                let work =
                    self.run(Lane::Write, move |db| each.iter().map(|row| db.execute(&sql, row)).sum::<Result<u64>>());
                deleted += work.await?;
                *self.0.needs_scrub.lock().await = true;
            }
            if found.len() < ROWS_PER_SEARCH {
                return Ok(deleted);
            }
            last_key = found.last().filter(|_| search == Search::Scan).map(|row| row.0[0].clone());
        }
    }

    /// Returns whether the log is now free of deleted rows.
    async fn scrub(&self) -> Result<bool> {
        let mut needs_scrub = self.0.needs_scrub.lock().await;
        if *needs_scrub {
            *needs_scrub = !self.0.database.scrub().await?;
        }
        Ok(!*needs_scrub)
    }
}
