//! Money: prices, budgets, rate limits, the ledger and the metrics.
//!
//! A request has a [`Tab`]. Each agent that works on it has an [`Execution`], and each call to a model a [`Meter`].

mod account;
mod execution;
mod ledger;
mod meter;
mod metrics;
mod price;
mod rate;
mod reservation;
mod tab;
mod wallet;

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
use std::sync::{Arc, Weak};

use http::StatusCode;
use moka::policy::EvictionPolicy;
use parking_lot::Mutex;

use account::Account;
pub use execution::{Execution, Parent, Tally, Worker};
pub use ledger::Ledger;
pub use meter::{Demand, MIN_OUTPUT, Meter, OutputLimit, cautious_tokens, room_for_output};
pub use metrics::Metrics;
pub use price::{Rates, require_price};
pub use tab::{Payer, Tab};
pub use wallet::Wallet;

use crate::alarm::now;
use crate::config::Per;
use crate::store::{Id, Store};
use crate::wire::Refusal;

/// What all requests of a process share, whatever config they began under.
pub struct Credits {
    pub metrics: Arc<Metrics>,
    pub ledger: Ledger,
    pub store: Store,
    /// Every account that may hold a lease, by name and limit. A twin would be refused what the first has in hand.
    accounts: Mutex<BTreeMap<(String, i64), Arc<Account>>>,
    /// The tokens of replies that a provider keeps, for the worst case and the estimate of a call that continues one.
    /// Those under a budget have the second to themselves, since losing one means reserving a whole context window.
    kept_replies: [moka::sync::Cache<blake3::Hash, i64>; 2],
    ids: AtomicU32,
}

impl Credits {
    pub fn new(store: Store, max_backlog: usize) -> Self {
        let metrics = Arc::<Metrics>::default();
        let ledger = Ledger::new(store.clone(), metrics.clone(), max_backlog);
        let kept_replies = [(); 2].map(|()| {
            moka::sync::Cache::builder().max_capacity(100_000).eviction_policy(EvictionPolicy::lru()).build()
        });
        Self { metrics, ledger, store, accounts: Mutex::default(), kept_replies, ids: AtomicU32::new(0) }
    }

    pub fn next_id(&self) -> Id {
        Id::new(now(), self.store.node(), self.ids.fetch_add(1, Relaxed))
    }

    /// `reply` is the provider's id.
    pub fn kept_tokens(&self, reply: &str) -> Option<i64> {
        let key = blake3::hash(reply.as_bytes());
        self.kept_replies.iter().find_map(|replies| replies.get(&key))
    }

    fn account(&self, name: String, limit: i64, per: Per) -> Arc<Account> {
        let mut accounts = self.accounts.lock();
        let namesakes = accounts.range((name.clone(), i64::MIN)..=(name.clone(), i64::MAX)).map(|(_, account)| account);
        let in_use = namesakes.max_by_key(|account| Arc::strong_count(account)).map_or_else(Weak::new, Arc::downgrade);
        let entry = accounts.entry((name.clone(), limit));
        entry.or_insert_with(|| Account::leased(self.store.clone(), name, limit, per, in_use)).clone()
    }

    /// Gives back what leases hold beyond their needs, and the whole lease of an account that nothing uses any more.
    pub async fn return_leases(&self, everything: bool) {
        let is_unused = |account: &Arc<Account>| Arc::strong_count(account) == 1;
        let all: Vec<_> = self.accounts.lock().values().map(|account| (is_unused(account), account.clone())).collect();
        for (unused, account) in all {
            if (everything || !account.is_settled())
                && let Err(error) = account.trim(everything || unused).await
            {
                return self.metrics.store_failed("returning a lease", &error);
            }
        }
        self.accounts.lock().retain(|_, account| !(is_unused(account) && account.is_settled()));
    }
}

pub fn store_is_down() -> Refusal {
    let message = "Sublet's store is unavailable, and this request cannot be served without it.";
    Refusal::new(StatusCode::SERVICE_UNAVAILABLE, "store_unavailable", message)
}
