//! Writing executions to the ledger.

use std::collections::HashMap;
use std::sync::{Arc, LazyLock};

use super::db::{Db, Lane, Value, values};
use super::{Detail, Entry, Labels, Result, Status, Store, Trigger, rollups};
use crate::alarm::now;

pub(super) const LABEL_COLUMNS: &str = "id, agent, tier, model, provider, key_name, cause";
pub(super) const EXECUTION_COLUMNS: &str = "id, request_id, parent_id, end_user, user_tag, label, version, status, \
    paused, duration_ms, unpriced, estimated, cost, input, cached_input, cache_write, output";
pub(super) const DETAIL_COLUMNS: &str = "id, version, ended, phase, reason, task, result, briefing, tool_calls";

static MERGE_EXECUTION: LazyLock<String> = LazyLock::new(|| {
    let newest = ["label", "version", "status", "paused", "duration_ms"].map(|column| {
        format!(
            "{column} = CASE WHEN excluded.version >= executions.version THEN excluded.{column} \
             ELSE executions.{column} END"
        )
    });
    let sums = rollups::add_on_conflict("executions", "id", "cost, input, cached_input, cache_write, output");
    format!(
        "{sums}, {}, unpriced = executions.unpriced | excluded.unpriced, \
         estimated = executions.estimated | excluded.estimated",
        newest.join(", ")
    )
});

static MERGE_DETAIL: LazyLock<String> = LazyLock::new(|| {
    let newest = ["version", "phase", "reason", "task", "result", "briefing", "tool_calls"].map(|column| {
        format!(
            "{column} = CASE WHEN excluded.version >= details.version \
             THEN COALESCE(excluded.{column}, details.{column}) \
             ELSE COALESCE(details.{column}, excluded.{column}) END"
        )
    });
    format!("ON CONFLICT (id) DO UPDATE SET ended = details.ended | excluded.ended, {}", newest.join(", "))
});

/// An entry with the id of its row in `labels`.
pub(super) type Labelled<'a> = (&'a Entry, i64);

impl Store {
    /// Writes all the entries or none. `batch` must rise from one batch to the next: a number that was already
    /// written is skipped, so it is safe to repeat a call whose outcome is unknown.
    ///
    /// An execution is counted at its report of version 0. Like `cost`, each report's `tool_cost` adds to the totals.
    pub async fn write_entries(&self, entries: Arc<Vec<Entry>>, batch: u64) -> Result<()> {
        let writer = self.0.writer.id;
        self.run(Lane::Write, move |db| {
            let claim = "UPDATE writers SET batch = ?2, seen_at = ?3 WHERE id = ?1 AND batch < ?2";
            if db.execute(claim, values![writer, batch as i64, now()])? == 0 {
                return Ok(());
            }
            // Replicas take their row locks in one order, so they cannot deadlock.
            let mut labelled = write_labels(db, &entries)?;
            labelled.sort_by_key(|(entry, _)| (entry.id, entry.version));
            write_executions(db, &labelled)?;
            write_details(db, &labelled)?;
            rollups::add(db, &labelled)
        })
        .await
    }
}

fn write_labels<'a>(db: &mut dyn Db, entries: &'a [Entry]) -> Result<Vec<Labelled<'a>>> {
    let mut known = HashMap::new();
    let mut labelled = Vec::with_capacity(entries.len());
    for run in entries.chunk_by(|a, b| a.trigger == b.trigger && a.labels == b.labels) {
        let (labels, trigger) = (&*run[0].labels, run[0].trigger);
        let id = *known.entry((labels, trigger)).or_insert_with(|| digest(&label_fields(labels, trigger)));
        labelled.extend(run.iter().map(|entry| (entry, id)));
    }
    let mut known: Vec<_> = known.into_iter().collect();
    known.sort_unstable_by_key(|&(_, id)| id);
    let mut rows = Vec::new();
    for ((labels, trigger), id) in known {
        rows.push(id.into());
        rows.extend(label_fields(labels, trigger).map(Value::from));
    }
    db.insert("labels", LABEL_COLUMNS, &rows, "ON CONFLICT DO NOTHING")?;
    Ok(labelled)
}

fn label_fields(labels: &Labels, trigger: Trigger) -> [&str; 6] {
    [&labels.agent, labels.tier, &labels.model, &labels.provider, &labels.key, trigger.as_str()]
}

fn digest(fields: &[&str]) -> i64 {
    let mut hasher = blake3::Hasher::new();
    for field in fields {
        // No UTF-8 text holds this byte.
        hasher.update(field.as_bytes()).update(&[0xff]);
    }
    let mut head = [0; 8];
    hasher.finalize_xof().fill(&mut head);
    i64::from_le_bytes(head)
}

/// A short hash by which the index finds a user's rows. Users may share one, so queries compare the name too.
pub(super) fn user_tag(user: &str) -> i64 {
    let hash = user.bytes().fold(0x811c_9dc5_u32, |hash, byte| (hash ^ u32::from(byte)).wrapping_mul(0x0100_0193));
    i64::from(hash >> 9)
}

/// The reports on each execution, oldest first. One statement may not write a row twice, so they are folded.
fn by_execution<'a, 'b>(labelled: &'b [Labelled<'a>]) -> impl Iterator<Item = &'b [Labelled<'a>]> {
    labelled.chunk_by(|a, b| a.0.id == b.0.id)
}

fn write_executions(db: &mut dyn Db, labelled: &[Labelled]) -> Result<()> {
    let mut rows: Vec<Value> = Vec::with_capacity(labelled.len() * EXECUTION_COLUMNS.split(',').count());
    for reports in by_execution(labelled) {
        let (last, label) = reports[reports.len() - 1];
        let sum = |part: fn(&Entry) -> i64| reports.iter().map(|(entry, _)| rollups::bounded(part(entry))).sum::<i64>();
        rows.extend([
            last.id.0.into(),
            (last.request_id != last.id).then_some(last.request_id.0).into(),
            last.parent_id.map(|id| id.0).into(),
            last.user.as_deref().into(),
            last.user.as_deref().map(user_tag).into(),
            label.into(),
            i64::from(last.version).into(),
            (last.status as i64).into(),
            last.paused.into(),
            last.duration_ms.into(),
            reports.iter().any(|(entry, _)| !entry.priced).into(),
            reports.iter().any(|(entry, _)| entry.estimated).into(),
            sum(|entry| entry.cost).into(),
            sum(|entry| entry.tokens.input).into(),
            sum(|entry| entry.tokens.cached_input).into(),
            sum(|entry| entry.tokens.cache_write).into(),
            sum(|entry| entry.tokens.output).into(),
        ]);
    }
    db.insert("executions", EXECUTION_COLUMNS, &rows, &MERGE_EXECUTION).map(drop)
}

fn write_details(db: &mut dyn Db, labelled: &[Labelled]) -> Result<()> {
    let mut rows: Vec<Value> = Vec::new();
    for reports in by_execution(labelled) {
        let (last, _) = reports[reports.len() - 1];
        let ended = last.status != Status::Running;
        let newest_first = || reports.iter().rev().filter_map(|&(entry, _)| entry.detail.as_deref());
        if newest_first().next().is_some() {
            let fields: [fn(&Detail) -> &Option<String>; 6] =
                [|d| &d.phase, |d| &d.reason, |d| &d.task, |d| &d.result, |d| &d.briefing, |d| &d.tool_calls];
            rows.extend([last.id.0.into(), i64::from(last.version).into(), ended.into()]);
            rows.extend(fields.map(|field| newest_first().find_map(|detail| field(detail).as_deref()).into()));
        } else if ended && reports[0].0.version > 0 && &*last.labels.agent != "main" {
            db.execute("UPDATE details SET ended = 1 WHERE id = ?1 AND ended = 0", values![last.id.0])?;
        }
    }
    db.insert("details", DETAIL_COLUMNS, &rows, &MERGE_DETAIL).map(drop)
}

/// Marks as cancelled the running executions that meet `condition`, in which `?1` is `param`. Returns how many.
pub(super) fn cancel_running(db: &mut dyn Db, condition: &str, param: i64) -> Result<u64> {
    // Only a query that says `status <> 1` may use the index on status.
    let running = format!("status <> 1 AND status = 0 AND {condition}");
    let end_text = format!("UPDATE details SET ended = 1 WHERE id IN (SELECT id FROM executions WHERE {running})");
    db.execute(&end_text, values![param])?;
    db.execute(&format!("UPDATE executions SET status = 5, paused = 0 WHERE {running}"), values![param])
}
