//! What an operator can do to a gateway beside sending it requests.

use rusqlite::types::FromSql;
use rusqlite::{Connection, OpenFlags};

use super::{Gateway, PATIENCE, eventually};

impl Gateway {
    /// Merges settings into the config, sends SIGHUP, and returns whether the gateway took them.
    #[track_caller]
    pub fn reload(&mut self, settings: &str) -> bool {
        let start = self.log().len();
        self.reconfigure(settings);
        self.signal("HUP");
        eventually("the reload", || {
            let log = self.log().split_off(start);
            let is_taken = log.contains("reloaded the config");
            (is_taken || log.contains("kept the old config")).then_some(is_taken)
        })
    }

    /// The API's host and port.
    pub fn address(&self) -> String {
        self.url("").split('/').nth(2).unwrap().to_owned()
    }

    /// Its SQLite file.
    pub fn database(&self) -> Connection {
        let database = Connection::open_with_flags(self.path("sublet.db"), OpenFlags::SQLITE_OPEN_READ_WRITE).unwrap();
        database.busy_timeout(PATIENCE).unwrap();
        database
    }

    /// While `during` runs, a lookup fails if it reads a thread's piece of over `bytes`.
    pub fn with_unreadable_pieces(&self, bytes: usize, during: impl FnOnce()) {
        // A size with a letter before it is no JSON.
        let spoil = format!(
            "ALTER TABLE records RENAME TO kept; CREATE VIEW records AS
             SELECT digest, hint, IIF(hint = 0 AND size > {bytes}, json('x' || size), body) AS body FROM kept"
        );
        self.database().execute_batch(&spoil).unwrap();
        during();
        self.database().execute_batch("DROP VIEW records; ALTER TABLE kept RENAME TO records").unwrap();
    }

    /// The first column of each row.
    pub fn query<T: FromSql>(&self, sql: &str) -> Vec<T> {
        self.database().prepare(sql).unwrap().query_map([], |row| row.get(0)).unwrap().map(Result::unwrap).collect()
    }
}

/// A number from the environment, which makes a short test a long one.
pub fn setting(variable: &str, default: u64) -> u64 {
    std::env::var(variable).map_or(default, |value| value.parse().expect("a whole number"))
}
