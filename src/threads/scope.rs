//! Names for what is hidden, which only one key's one end user can make or check.

use bytes::Bytes;

use super::record::Key;
use super::rules::HeldRules;
use crate::wire::{Message, Part};

const MINTED_PREFIX: &str = "call_";
/// After the prefix, in hex: the reply's nonce, the call's place in it, and a MAC. 36 in all, where 40 are allowed.
const MINTED_PARTS: [usize; 3] = [16, 3, 12];
const SEALED_PREFIX: &str = "resp_";

/// A key of Sublet's, or a client's own provider key.
#[derive(Clone, Copy)]
pub struct Tenant([u8; 32]);

impl Tenant {
    pub fn new(store_secret: &[u8; 32], kind: &str, name: &[u8]) -> Self {
        Self(keyed(store_secret, &[kind.as_bytes(), name]))
    }

    /// Stable, and reveals nothing.
    pub fn public_name(&self) -> String {
        hex::encode(&keyed(&self.0, &[b"name"])[..16])
    }

    pub fn scope(&self, user: Option<&str>) -> Scope {
        Scope(keyed(&self.0, &[b"user", user.unwrap_or_default().as_bytes()]))
    }

    /// The id for a client to continue a reply by, which no other tenant can use.
    pub fn seal(&self, providers_id: &str, conversation: Conversation) -> String {
        let content = format!("{:016x}{}_{providers_id}", conversation.number, conversation.rules.to_hex());
        format!("{SEALED_PREFIX}{}{content}", hex::encode(&keyed(&self.0, &[b"seal", content.as_bytes()])[..10]))
    }

    /// The provider's id and the conversation, if this tenant was given `id`.
    pub fn unseal<'a>(&self, id: &'a str) -> Option<(&'a str, Conversation)> {
        let (conversation, providers_id) = id.strip_prefix(SEALED_PREFIX)?.get(20..)?.split_once('_')?;
        let (number, rules) = conversation.split_at_checked(16)?;
        let conversation =
            Conversation { number: u64::from_str_radix(number, 16).ok()? as i64, rules: HeldRules::from_hex(rules) };
        same(&self.seal(providers_id, conversation), id).then_some((providers_id, conversation))
    }
}

/// What a reply's id tells the request that continues it.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Conversation {
    /// Names it in a holdout, and is zero otherwise.
    pub number: i64,
    pub rules: HeldRules,
}

impl Conversation {
    /// One that began without Sublet.
    pub const FOREIGN: Self = Self { number: 0, rules: HeldRules::Unknown };
}

#[derive(Clone, Copy)]
pub struct Scope([u8; 32]);

impl Scope {
    pub fn key(&self, kind: &str, name: &[u8]) -> Key {
        Key(*keyed(&self.0, &[kind.as_bytes(), name]).first_chunk().expect("a digest is longer than a key"))
    }

    /// The id of a reply's `index`th lent call.
    pub fn mint(&self, nonce: u64, index: usize) -> String {
        let content = format!("{nonce:016x}{index:03x}");
        format!(
            "{MINTED_PREFIX}{content}{}",
            hex::encode(&self.key("mint", content.as_bytes()).0[..MINTED_PARTS[2] / 2])
        )
    }

    /// The nonce of the reply that carried `id`, if Sublet minted it for this scope.
    pub fn minted_for(&self, id: &str) -> Option<u64> {
        let rest = id.strip_prefix(MINTED_PREFIX).filter(|rest| rest.len() == MINTED_PARTS.iter().sum::<usize>())?;
        let (nonce, rest) = rest.split_at_checked(MINTED_PARTS[0])?;
        let (nonce, index) =
            (u64::from_str_radix(nonce, 16).ok()?, usize::from_str_radix(rest.get(..MINTED_PARTS[1])?, 16).ok()?);
        same(&self.mint(nonce, index), id).then_some(nonce)
    }

    /// The key of a reply that comes back as a reference to this item. `None` if it has a minted id to be known by.
    pub fn referenced(&self, item: &str, reply: &Message) -> Option<Key> {
        let Message::Assistant(answer) = reply else { return None };
        answer.calls.iter().all(|call| self.minted_for(&call.id).is_none()).then(|| self.item(item))
    }

    pub fn item(&self, id: &str) -> Key {
        self.key("item", id.as_bytes())
    }

    /// The same for every request of a conversation, as long as it keeps its first message from the user.
    pub fn conversation(&self, first: &Message) -> i64 {
        let mut fold = Fold::new(*self, None);
        fold.add(first);
        fold.key().number()
    }
}

impl Key {
    pub fn number(self) -> i64 {
        i64::from_le_bytes(*self.0.first_chunk().expect("a key is longer than a number"))
    }
}

/// A digest of the visible messages so far. It ignores what clients change when they save a conversation: the shape
/// of the content, escapes, outer white space and extra fields.
#[derive(Clone)]
pub struct Fold {
    scope: Scope,
    state: Key,
    /// Hashed at the next reply, since BLAKE3 is fastest on long inputs.
    pending: Vec<u8>,
}

impl Fold {
    pub fn new(scope: Scope, previous_reply: Option<&str>) -> Self {
        Self { scope, state: scope.key("start", previous_reply.unwrap_or_default().as_bytes()), pending: Vec::new() }
    }

    pub fn add(&mut self, message: &Message) {
        let (role, ids) = match message {
            Message::System(_) => (b's', Vec::new()),
            Message::User(_) => (b'u', Vec::new()),
            Message::Result { call_id, .. } => (b'r', vec![call_id]),
            Message::Assistant(answer) => (b'a', answer.calls.iter().map(|call| &call.id).collect()),
        };
        // Holding a minted id proves the conversation, whatever the client has done to what came before.
        if let Some(nonce) = ids.iter().filter(|_| role == b'a').find_map(|id| self.scope.minted_for(id)) {
            return self.restart(self.scope.key("reply", &nonce.to_le_bytes()));
        }
        self.field(role, &message.text().canonical());
        ids.into_iter().for_each(|id| self.field(b'c', id.as_bytes()));
        for part in message.parts() {
            let attached: Bytes = match part {
                Part::Text(_) => continue,
                Part::Image { url: data, .. } | Part::File { data, .. } => data.canonical(),
                Part::Native { json, .. } => json.0.clone(),
            };
            self.field(b'f', blake3::hash(&attached).as_bytes());
        }
        if role == b'a' {
            self.key();
        }
    }

    /// Goes on from a reply that is known by an id alone.
    pub fn restart(&mut self, reply: Key) {
        self.pending.clear();
        self.state = reply;
    }

    /// After a reply, the key of its record.
    pub fn key(&mut self) -> Key {
        if !self.pending.is_empty() {
            self.pending.extend_from_slice(&self.state.0);
            self.state =
                Key(*blake3::keyed_hash(&self.scope.0, &self.pending).as_bytes().first_chunk().expect("it is longer"));
            self.pending.clear();
        }
        self.state
    }

    fn field(&mut self, tag: u8, bytes: &[u8]) {
        self.pending.push(tag);
        self.pending.extend_from_slice(&(bytes.len() as u64).to_le_bytes());
        self.pending.extend_from_slice(bytes);
    }
}

/// The first field is one of this file's own words, which a zero ends.
fn keyed(key: &[u8; 32], fields: &[&[u8]]) -> [u8; 32] {
    *blake3::keyed_hash(key, &fields.join(&0)).as_bytes()
}

/// Takes the same time wherever they differ.
fn same(a: &str, b: &str) -> bool {
    aws_lc_rs::constant_time::verify_slices_are_equal(a.as_bytes(), b.as_bytes()).is_ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn tenant(name: &str) -> Tenant {
        Tenant::new(&[7; 32], "key", name.as_bytes())
    }

    #[test]
    fn a_minted_id_is_known_only_in_its_own_scope() {
        let id = tenant("a").scope(Some("kim")).mint(42, 3);
        assert!(id.len() <= 40);
        let readers = [tenant("a").scope(Some("kim")), tenant("a").scope(None), tenant("b").scope(Some("kim"))];
        assert_eq!(readers.map(|scope| scope.minted_for(&id)), [Some(42), None, None]);
        assert_eq!(readers[0].minted_for(&id.replacen("2a", "2b", 1)), None);
    }

    #[test]
    fn a_sealed_id_opens_only_for_its_tenant() {
        for rules in [HeldRules::None, HeldRules::Stored(Key([9; 16])), HeldRules::Unknown] {
            let conversation = Conversation { number: -5, rules };
            let id = tenant("a").seal("resp_x_1", conversation);
            assert_eq!([tenant("a").unseal(&id), tenant("b").unseal(&id)], [Some(("resp_x_1", conversation)), None]);
            assert_eq!(tenant("a").unseal(&id.replace("x_1", "x_2")), None);
        }
    }
}
