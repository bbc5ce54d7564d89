//! What outlives a process: the ledger, threads and leases, in SQLite or PostgreSQL.
//!
//! Each operation is written once, as plain blocking code against `db::Db`, and runs off the async threads.

mod db;
mod error;
mod executions;
mod leases;
mod ledger;
mod records;
mod retention;
mod rollups;
mod rows;
mod schema;
mod search;
mod totals;
mod transfer;

use std::sync::Arc;

use db::{Access, Database, Db, Lane, values};
pub use error::Error;
use error::Result;
pub use executions::{Execution, Label, Text};
pub use retention::Removed;
pub use rollups::{DAY, HOUR};
pub use rows::*;
pub use search::Filter;
pub use totals::{CohortSums, Spend, SpendRow};

use crate::alarm::now;

/// A handle on the store. Clones share its connections.
#[derive(Clone)]
pub struct Store(Arc<Inner>);

struct Inner {
    database: Database,
    secret: [u8; 32],
    writer: Writer,
    /// Deleted text may still stand in SQLite's write-ahead log.
    needs_scrub: tokio::sync::Mutex<bool>,
}

/// One start of a serving process.
#[derive(Clone, Copy, Default)]
struct Writer {
    id: i64,
    node: u16,
}

impl Store {
    /// Opens `sqlite:PATH` or `postgres://…` for serving, and makes or upgrades its tables.
    pub async fn open(url: &str) -> Result<Self> {
        let database = Database::open(url, Access::Serve)?;
        let shared = database.is_shared();
        let (secret, writer) = database
            .run(Lane::Write, move |db| {
                let secret = schema::upgrade(db)?;
                if !shared {
                    ledger::cancel_running(db, "paused = ?1", 0)?;
                }
                Ok((secret, Writer::register(db)?))
            })
            .await?;
        Ok(Self::new(database, secret, writer))
    }

    /// Opens a store that exists, without changing it, whether or not a server is using it.
    pub async fn open_to_read(url: &str) -> Result<Self> {
        let database = Database::open(url, Access::Read)?;
        let secret = database.run(Lane::Report, schema::require_current).await?;
        Ok(Self::new(database, secret, Writer::default()))
    }

    fn new(database: Database, secret: [u8; 32], writer: Writer) -> Self {
        Self(Arc::new(Inner { database, secret, writer, needs_scrub: true.into() }))
    }

    /// Whether other processes may be serving from this store too.
    pub fn is_shared(&self) -> bool {
        self.0.database.is_shared()
    }

    /// Random bytes, made once with the store and the same for all its replicas.
    pub fn secret(&self) -> [u8; 32] {
        self.0.secret
    }

    /// This process's part of each [`Id`] that it makes.
    pub fn node(&self) -> u16 {
        self.0.writer.node
    }

    /// Succeeds if the store answers a query.
    pub async fn ping(&self) -> Result<()> {
        self.run(Lane::Lookup, |db| db.query("SELECT version FROM sublet", &[]).map(drop)).await
    }

    async fn run<T: Send + 'static>(
        &self,
        lane: Lane,
        work: impl FnOnce(&mut dyn Db) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        self.0.database.run(lane, work).await
    }
}

impl Writer {
    const NODES: i64 = 1024;

    fn register(db: &mut dyn Db) -> Result<Self> {
        let id = db.number("SELECT COALESCE(MAX(id) + 1, 0) FROM writers", &[])?;
        // Counting round and round would give a crashing replica the number of a healthy one.
        let node = match id {
            ..Self::NODES => id,
            _ => db.number("SELECT node FROM writers GROUP BY node ORDER BY MAX(seen_at) LIMIT 1", &[])?,
        };
        db.execute("INSERT INTO writers (id, node, batch, seen_at) VALUES (?1, ?2, -1, ?3)", values![id, node, now()])?;
        Ok(Self { id, node: node as u16 })
    }
}
