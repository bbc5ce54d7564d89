//! Hidden history. Clients resend only what they saw, so Sublet recognises its earlier replies and puts the rest back.

mod batch;
mod filter;
mod history;
mod record;
mod restore;
mod rules;
mod scope;
mod thread;

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use arc_swap::ArcSwap;
use bytes::Bytes;
use tokio::sync::Semaphore;

pub use batch::{Batch, Brief, ChannelUse, End, Lent, Run, State};
use filter::Filter;
pub use history::History;
pub use record::*;
pub use restore::{Lens, Restored, View, Waiting, is_note};
pub use rules::HeldRules;
pub use scope::{Conversation, Scope, Tenant};
pub use thread::{Owner, Thread};

use crate::credits::Metrics;
use crate::store::{self, NewRecord, Store};

const CACHE_BYTES: u64 = 128 << 20;
/// Also how long another replica may remember what was erased.
const CACHE_LIFE: Duration = Duration::from_secs(600);
/// For records that no request waits for.
const BACKLOG_BYTES: usize = 32 << 20;

/// The store's records, behind a cache and a filter.
pub struct Threads {
    store: Store,
    metrics: Arc<Metrics>,
    cache: moka::sync::Cache<Key, (Arc<Record>, u32)>,
    filter: ArcSwap<Filter>,
    /// A permit for each byte.
    backlog: Arc<Semaphore>,
}

impl Threads {
    pub fn new(store: Store, metrics: Arc<Metrics>) -> Self {
        let cache = moka::sync::Cache::builder().max_capacity(CACHE_BYTES).weigher(|_, (_, bytes): &(_, u32)| *bytes);
        let cache = cache.eviction_policy(moka::policy::EvictionPolicy::lru()).time_to_live(CACHE_LIFE).build();
        let backlog = Arc::new(Semaphore::new(BACKLOG_BYTES));
        Self { store, metrics, cache, filter: ArcSwap::from_pointee(Filter::default()), backlog }
    }

    /// Learns which conversations have records, so that the others need no lookup. Replicas cannot know that.
    pub async fn rebuild_filter(&self) {
        if self.store.is_shared() {
            return;
        }
        // In place before the store is read, so that it misses no record written meanwhile.
        let filter = Arc::<Filter>::default();
        self.filter.store(filter.clone());
        match self.store.thread_hints().await {
            Ok(hints) => {
                hints.into_iter().for_each(|hint| filter.add(hint));
                filter.mark_complete();
            }
            Err(error) => self.metrics.store_failed("listing threads", &error),
        }
    }

    pub fn forget_all(&self) {
        self.cache.invalidate_all();
    }

    fn may_have(&self, hint: i64) -> bool {
        self.filter.load().may_have(hint)
    }

    /// Looks up keys, each with whether another replica could have replaced its record. Takes one query at most.
    async fn get(&self, keys: &[(Key, bool)]) -> Result<HashMap<Key, Arc<Record>>, store::Error> {
        let (mut found, mut missing) = (HashMap::new(), Vec::new());
        for &(key, can_change) in keys {
            match self.cache.get(&key).filter(|_| !(can_change && self.store.is_shared())) {
                Some((record, _)) => drop(found.insert(key, record)),
                None => missing.push(key.0),
            }
        }
        if missing.is_empty() {
            return Ok(found);
        }
        let stored = self.store.get_records(&missing).await;
        for (key, body) in stored.inspect_err(|error| self.metrics.store_failed("reading a thread", error))? {
            match serde_json::from_slice(&body) {
                Ok(record) => drop(found.insert(Key(key), self.remember(Key(key), Arc::new(record), &body))),
                Err(error) => {
                    tracing::error!(line = error.line(), column = error.column(), "a stored record is unreadable")
                }
            }
        }
        Ok(found)
    }

    /// A reply is still sent if this fails, since a conversation can go on without its thread.
    async fn put(&self, records: Vec<NewRecord>) {
        let written: Vec<_> = records
            .iter()
            .map(|record| (Key(record.key), record.hint, record.exclusive, record.body.clone()))
            .collect();
        let outcome = self.store.put_records(records).await;
        for (key, hint, exclusive, body) in written {
            self.filter.load().add(hint);
            // Read back from its bytes: the record as it was built holds slices of whole request bodies.
            match serde_json::from_slice(&body) {
                Ok(record) if outcome.as_ref().map_or(!exclusive, |tombstones| !tombstones.contains(&key.0)) => {
                    self.remember(key, Arc::new(record), &body);
                }
                _ => self.cache.invalidate(&key),
            }
        }
        if let Err(error) = outcome {
            self.metrics.store_failed("writing a thread", &error);
        }
    }

    /// Keeps records from expiring. Returns the keys of those that the store has lost, though the cache had them.
    async fn renew(&self, keys: &[Key]) -> Vec<Key> {
        if keys.is_empty() {
            return Vec::new();
        }
        let missing = self.store.renew_records(keys.iter().map(|key| key.0).collect()).await;
        let missing = missing.inspect_err(|error| self.metrics.store_failed("writing a thread", error));
        missing.unwrap_or_default().into_iter().map(Key).collect()
    }

    /// The store gets them soon, unless it is too far behind.
    fn put_later(&self, records: Vec<NewRecord>) {
        let weight = records.iter().map(|record| weight_of(&record.body)).fold(0, u32::saturating_add);
        let Ok(room) = self.backlog.clone().try_acquire_many_owned(weight) else { return };
        let (store, metrics) = (self.store.clone(), self.metrics.clone());
        tokio::spawn(async move {
            if let Err(error) = store.put_records(records).await {
                metrics.store_failed("writing a thread", &error);
            }
            drop(room);
        });
    }

    fn remembers(&self, key: Key) -> bool {
        self.cache.contains_key(&key)
    }

    fn remember(&self, key: Key, record: Arc<Record>, body: &Bytes) -> Arc<Record> {
        // An equal reply could erase it at any moment, and a copy put here just after that would go to the wrong one.
        if !record.exclusive || record.paused.is_some() {
            self.cache.insert(key, (record.clone(), weight_of(body)));
        }
        record
    }
}

fn weight_of(body: &Bytes) -> u32 {
    (body.len() + 1024).try_into().unwrap_or(u32::MAX)
}
