//! What the black-box tests stand on: a scripted provider, the real binary, and checking clients.
//!
//! Tests are plain blocking functions:
//!
//! ```ignore
//! use crate::support::*;
//!
//! #[test]
//! fn a_sub_agent_borrows_a_tool() {
//!     for route in Route::ALL {
//!         let provider = Provider::new(delegating(delegate(["look"]), reader(2)));
//!         let gateway = route.serve(&provider, "delegation.max_steps = 5");
//!         let mut chat = ask("go").tools(["read"]);
//!         assert_eq!(gateway.turn(&mut chat, read_file).text, "final");
//!         assert!(!provider.last().text().contains("contents of"));
//!     }
//! }
//! ```
//!
//! Nothing here uses the crate's own wire code, so a misreading of an API cannot hide on both sides.
#![allow(dead_code, unused_imports)]

mod client;
mod gateway;
mod http;
mod metrics;
mod operator;
mod provider;
mod route;
mod scripts;
mod tls;
mod wait;

pub use client::{Answer, Ask, Asking, Client, Entry, Usage, ask};
pub use gateway::{BLUE_SECRET, Gateway, KEYS, Outcome, PROVIDER_SECRET, RED_SECRET};
pub use http::{Pending, Request, Response, get, post};
pub use metrics::Metrics;
pub use operator::setting;
pub use provider::{
    At, Call, DEEP, EMBEDDER, FAST, MAIN, MINI, Message, Provider, Reply, SECOND, Tokens, ToolCall, call_tool, fail,
    say,
};
pub use route::{Api, Route};
pub use scripts::*;
pub use serde_json::{Value, json};
pub use tls::TLS;
pub use wait::{PATIENCE, RUNTIME, eventually, output_of, until};

/// Reading JSON where a missing member is as good as an empty one.
pub trait Loose {
    fn str(&self) -> &str;
    fn list(&self) -> &[Value];
    fn count(&self) -> u64;
}

impl Loose for Value {
    fn str(&self) -> &str {
        self.as_str().unwrap_or_default()
    }

    fn list(&self) -> &[Value] {
        self.as_array().map_or(&[], Vec::as_slice)
    }

    fn count(&self) -> u64 {
        self.as_u64().unwrap_or_default()
    }
}

/// `base` with the members of the object `more` added or replaced.
pub fn with(mut base: Value, more: Value) -> Value {
    if let (Value::Object(base), Value::Object(more)) = (&mut base, more) {
        base.extend(more);
    }
    base
}
