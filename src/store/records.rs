//! The pieces of threads, by digest.

use bytes::Bytes;

use super::db::{Lane, values};
use super::{NewRecord, RecordKey, Result, Store};
use crate::alarm::now;

/// What a record takes beside its body, so that tombstones count towards the byte cap too.
const OVERHEAD: i64 = 128;

/// `sole` stays set in a tombstone, which is what keeps it one.
const PUT: &str = "INSERT INTO records (digest, hint, key_name, end_user, sole, written_at, size, body)
    VALUES (?1, ?2, ?3, ?4, ?5, ?6, ?7, ?8)
    ON CONFLICT (digest) DO UPDATE SET
        hint = excluded.hint,
        written_at = excluded.written_at,
        sole = records.sole | excluded.sole,
        size = CASE WHEN (records.sole | excluded.sole) = 0 THEN excluded.size ELSE ?9 END,
        body = CASE WHEN (records.sole | excluded.sole) = 0 THEN excluded.body END
    RETURNING CAST(CASE WHEN body IS NULL THEN 1 ELSE 0 END AS BIGINT)";

impl Store {
    /// The records that exist among `keys`, in no order.
    pub async fn get_records(&self, keys: &[RecordKey]) -> Result<Vec<(RecordKey, Bytes)>> {
        let mut keys = keys.to_vec();
        keys.sort_unstable();
        keys.dedup();
        self.run(Lane::Lookup, move |db| {
            let keys: Vec<&[u8]> = keys.iter().map(|key| &key[..]).collect();
            let rows = db.query_keys("SELECT digest, body FROM records WHERE body IS NOT NULL AND digest", &keys)?;
            let found =
                rows.into_iter().filter_map(|mut row| Some((row.blob(0).try_into().ok()?, row.take_blob(1).into())));
            Ok(found.collect())
        })
        .await
    }

    /// Writes all the records or none, and returns the keys among them that are now tombstones.
    pub async fn put_records(&self, mut records: Vec<NewRecord>) -> Result<Vec<RecordKey>> {
        // Replicas take their row locks in one order, so they cannot deadlock.
        records.sort_by_key(|record| record.key);
        self.run(Lane::Write, move |db| {
            let mut tombstones = Vec::new();
            for NewRecord { key, hint, owner, user, exclusive, body } in &records {
                let size = body.len() as i64 + OVERHEAD;
                let row =
                    values![&key[..], *hint, &**owner, user.as_deref(), *exclusive, now(), size, &body[..], OVERHEAD];
                if db.number(PUT, row)? == 1 {
                    tombstones.push(*key);
                }
            }
            tombstones.dedup();
            Ok(tombstones)
        })
        .await
    }

    /// Makes records as young as if they were written now, and returns the keys that have none.
    pub async fn renew_records(&self, mut keys: Vec<RecordKey>) -> Result<Vec<RecordKey>> {
        keys.sort_unstable();
        self.run(Lane::Write, move |db| {
            let mut missing = Vec::new();
            for key in &keys {
                if db.execute("UPDATE records SET written_at = ?1 WHERE digest = ?2", values![now(), &key[..]])? == 0 {
                    missing.push(*key);
                }
            }
            Ok(missing)
        })
        .await
    }

    /// Every record's hint that is not zero, once each.
    pub async fn thread_hints(&self) -> Result<Vec<i64>> {
        self.run(Lane::Report, |db| {
            let rows = db.query("SELECT DISTINCT hint FROM records WHERE hint <> 0", &[])?;
            Ok(rows.iter().map(|row| row.int(0)).collect())
        })
        .await
    }
}
