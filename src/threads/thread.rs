//! One conversation's records, as one request finds them and adds to them.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use parking_lot::Mutex;

use super::Threads;
use super::batch::{End, ends_in};
use super::record::*;
use super::scope::{Fold, Scope, Tenant};
use crate::alarm::now;
use crate::store::{self, Id, NewRecord, Status};
use crate::wire::{Message, Request, Role};

/// A shorter result takes hardly more room in a record than a piece's key.
const MIN_PIECE_BYTES: usize = 256;

/// Whose conversation it is.
pub struct Owner {
    pub tenant: Tenant,
    /// As the ledger names them, for erasing.
    pub key: Arc<str>,
    pub user: Option<Arc<str>>,
    pub keep: Duration,
}

pub struct Thread<'a> {
    pub(super) threads: &'a Threads,
    request: &'a Request,
    pub(super) owner: Owner,
    scope: std::sync::OnceLock<Scope>,
    /// The digest of the first `folded` messages. Most requests never need more than the first exchange's.
    fold: Option<Fold>,
    folded: usize,
    /// Marks the conversation in the filter: the first reply's key, or the last reference's, which outlasts trimming.
    hint: Option<Key>,
    loaded: Mutex<HashMap<Key, Arc<Record>>>,
    /// The newest record in the conversation.
    pub(super) latest: Option<Link>,
}

/// A record, and the reply in the request that it belongs to. `None` stands for the reply that the request continues.
#[derive(Clone)]
pub(super) struct Found {
    pub index: Option<usize>,
    pub key: Key,
    pub record: Arc<Record>,
}

impl<'a> Thread<'a> {
    pub fn new(threads: &'a Threads, request: &'a Request, owner: Owner) -> Self {
        let (scope, loaded) = Default::default();
        Self { threads, request, owner, scope, fold: None, folded: 0, hint: None, loaded, latest: None }
    }

    pub fn request(&self) -> &'a Request {
        self.request
    }

    pub fn scope(&self) -> Scope {
        *self.scope.get_or_init(|| self.owner.tenant.scope(self.owner.user.as_deref()))
    }

    /// The records of the replies in the request, oldest first.
    pub(super) async fn find(&mut self) -> Result<Vec<Found>, store::Error> {
        let request = self.request;
        let replies = || (0..request.messages.len()).filter(|index| request.messages[*index].role == Role::Assistant);
        let mut wanted = Vec::new();
        // A digest cannot be unfolded, so a second search starts over.
        (self.fold, self.folded) = (None, 0);
        if let Some(id) = &request.previous_reply {
            wanted.push((None, self.scope().key("continued", id.as_bytes()), false));
        }
        if let Some(first) = replies().next() {
            let (scope, hint) = (self.scope(), self.key_through(first));
            let is_minted = |index| request.calls_of(index).any(|id| scope.minted_for(&id).is_some());
            let references = replies().filter_map(|index| request.api.reference(request, &request.messages[index]));
            let mut referenced = references.map(|id| scope.item(&id));
            if self.threads.may_have(hint.number())
                || replies().any(is_minted)
                || request.has_references && referenced.any(|key| self.threads.may_have(key.number()))
            {
                wanted.extend(replies().map(|index| (Some(index), self.key_through(index), !is_minted(index))));
            }
        }
        if wanted.is_empty() {
            return Ok(Vec::new());
        }
        Box::pin(self.load(wanted.iter().map(|(_, key, can_change)| (*key, *can_change)).collect())).await?;
        Ok(wanted
            .into_iter()
            .filter_map(|(index, key, _)| Some(Found { index, key, record: self.record(key)? }))
            .collect())
    }

    fn key_through(&mut self, index: usize) -> Key {
        let (scope, request) = (self.scope(), self.request);
        let fold = self.fold.get_or_insert_with(|| Fold::new(scope, request.previous_reply.as_deref()));
        while self.folded < request.messages.len().min(index + 1) {
            let (seen, message) = (&request.messages[self.folded], request.message(self.folded));
            fold.add(&message);
            if seen.role == Role::System
                && seen.content.is_empty()
                && let Some(encrypted) = request.api.encrypted(request, seen)
            {
                fold.add(&Message::System(encrypted));
            }
            if seen.role == Role::Assistant {
                if let Some(key) = request.api.reference(request, seen).and_then(|id| scope.referenced(&id, &message)) {
                    fold.restart(key);
                    self.hint = Some(key);
                }
                self.hint.get_or_insert_with(|| fold.key());
            }
            self.folded += 1;
        }
        if index < request.messages.len() { fold.key() } else { Key::default() }
    }

    async fn load(&self, mut keys: Vec<(Key, bool)>) -> Result<(), store::Error> {
        keys.retain(|(key, _)| self.record(*key).is_none());
        let oldest = now() - self.owner.keep.as_millis() as i64;
        let found = self.threads.get(&keys).await?;
        // A piece has no time of its own: the records that name it expire.
        self.loaded
            .lock()
            .extend(found.into_iter().filter(|(_, record)| record.written_at == 0 || record.written_at > oldest));
        Ok(())
    }

    fn record(&self, key: Key) -> Option<Arc<Record>> {
        self.loaded.lock().get(&key).cloned()
    }

    /// For a caller that can go on without the records, whether they are gone or the store is.
    pub(super) async fn search<T>(&self, from: Option<Link>, visit: impl FnMut(&Record) -> Option<T>) -> Option<T> {
        self.try_search(from, visit).await.ok()?
    }

    /// Walks back from `from` until `visit` gives an answer, fetching records that the client has trimmed away.
    pub(super) async fn try_search<T>(
        &self,
        from: Option<Link>,
        mut visit: impl FnMut(&Record) -> Option<T>,
    ) -> Result<Option<T>, store::Error> {
        let mut next = from;
        while let Some(link) = next {
            if self.record(link.key).is_none() {
                self.load(vec![(link.key, false)]).await?;
            }
            let Some(record) = self.record(link.key).filter(|record| record.nonce == link.nonce) else { break };
            if let Some(answer) = visit(&record) {
                return Ok(Some(answer));
            }
            next = record.previous;
        }
        Ok(None)
    }

    /// What an earlier sub-agent of this conversation read and wrote, if all of it is still kept.
    pub async fn transcript(&self, handle: Id) -> Option<Transcript> {
        let mut pages = Vec::new();
        let stored = self.search(self.latest, |record| {
            let page = record.pages.iter().find(|page| page.handle == handle)?;
            pages.push(page.clone());
            page.opening.clone()
        });
        let stored = stored.await?;
        let pieces = self.pieces(&stored.pieces).await.ok()??;
        let opening = Opening {
            agent: stored.agent,
            tools: pieces.iter().flat_map(|piece| piece.tools.clone()).collect(),
            messages: pieces.iter().flat_map(|piece| piece.messages.clone()).collect(),
        };
        let mut transcript = Transcript::new(Arc::new(opening));
        for page in pages.into_iter().rev() {
            transcript.messages.extend(page.messages);
            transcript.amendments.extend(page.amendments);
        }
        (transcript.stored, transcript.stored_amendments) = (transcript.messages.len(), transcript.amendments.len());
        Some(transcript)
    }

    pub(super) async fn pieces(&self, keys: &[Key]) -> Result<Option<Vec<Arc<Record>>>, store::Error> {
        self.load(keys.iter().map(|key| (*key, false)).collect()).await?;
        Ok(keys.iter().map(|key| self.record(*key)).collect())
    }

    /// Puts back the results that a pause stored as pieces.
    pub(super) async fn load_results(&self, paused: &mut Paused) -> Result<(), store::Error> {
        let ends: Vec<_> = ends_in(&mut paused.batches).into_iter().filter_map(|end| Some((end.piece?, end))).collect();
        self.load(ends.iter().map(|(key, _)| (*key, false)).collect()).await?;
        for (key, end) in ends {
            match self.record(key).and_then(|piece| piece.messages.first().map(Message::text)) {
                Some(text) => end.text = Some(text),
                None => *end = End { text: end.text.take(), ..End::new(Status::Failed, "Its result has expired.") },
            }
        }
        Ok(())
    }

    /// Stores what a reply hid, under the digest of `shown` and under the ids by which it can come back. `documents`
    /// are those that its continuation does not name yet.
    pub async fn save(
        &mut self,
        shown: &Message,
        continued_by: Option<&str>,
        referenced_by: Option<&str>,
        mut record: Record,
        transcripts: Vec<(Id, Transcript)>,
        documents: &[Message],
    ) {
        self.key_through(self.request.messages.len());
        let mut fold = self.fold.take().expect("the messages were just folded");
        fold.add(shown);
        let mut pieces = Pieces { scope: self.scope(), bodies: HashMap::new(), openings: Vec::new() };
        for (handle, transcript) in transcripts.into_iter().filter(|(_, all)| all.messages.len() > all.stored) {
            let opening = (transcript.stored == 0).then(|| pieces.opening(&transcript.opening));
            let messages = transcript.messages[transcript.stored..].to_vec();
            let amendments = transcript.amendments[transcript.stored_amendments..].to_vec();
            record.pages.push(Page { handle, opening, messages, amendments });
        }
        for end in record.paused.iter_mut().flat_map(|paused| ends_in(&mut paused.batches)) {
            pieces.result(end);
        }
        if let Some(continuation) = &mut record.continuation {
            for lost in self.threads.renew(&continuation.documents).await {
                pieces.bodies.extend(self.record(lost).map(|piece| (lost, body_of(&piece))));
            }
            continuation.documents.extend(documents.iter().map(|document| pieces.message(document)));
        }
        (record.written_at, record.previous) = (now(), self.latest);

        let (key, body) = (fold.key(), body_of(&record));
        let mut all = vec![(key, self.hint.unwrap_or(key).number(), record.exclusive, body.clone())];
        let referenced = referenced_by.and_then(|id| self.scope().referenced(id, shown));
        all.extend(referenced.map(|key| (key, key.number(), false, body.clone())));
        all.extend(continued_by.map(|id| (self.scope().key("continued", id.as_bytes()), 0, false, body)));
        all.extend(pieces.bodies.into_iter().map(|(key, body)| (key, 0, false, body)));
        let new = |(key, hint, exclusive, body)| NewRecord { hint, exclusive, ..self.owned(key, body) };
        self.threads.put(all.into_iter().map(new).collect()).await;
    }

    pub(super) fn save_pieces_later(&self, pieces: Vec<(Key, Record)>) {
        let remembered = |(key, piece)| {
            let body = body_of(&piece);
            self.threads.remember(key, Arc::new(piece), &body);
            self.owned(key, body)
        };
        self.threads.put_later(pieces.into_iter().map(remembered).collect());
    }

    fn owned(&self, key: Key, body: Bytes) -> NewRecord {
        let Owner { key: owner, user, .. } = &self.owner;
        NewRecord { key: key.0, hint: 0, owner: owner.clone(), user: user.clone(), exclusive: false, body }
    }
}

/// Tools, rules and material recur in many sub-agents' prompts, so each is stored once, under its own digest.
struct Pieces {
    scope: Scope,
    bodies: HashMap<Key, Bytes>,
    openings: Vec<(Arc<Opening>, StoredOpening)>,
}

impl Pieces {
    fn opening(&mut self, opening: &Arc<Opening>) -> StoredOpening {
        if let Some((_, stored)) = self.openings.iter().find(|(known, _)| Arc::ptr_eq(known, opening)) {
            return stored.clone();
        }
        let tools = (!opening.tools.is_empty())
            .then(|| self.add(&Record { tools: opening.tools.clone(), ..Record::default() }));
        let pieces = tools.into_iter().chain(opening.messages.iter().map(|message| self.message(message))).collect();
        self.openings.push_mut((opening.clone(), StoredOpening { agent: opening.agent.clone(), pieces })).1.clone()
    }

    /// A result waits through every pause of its siblings, and so would be in each of their records.
    fn result(&mut self, end: &mut End) {
        let Some(text) = end.text.as_mut().filter(|text| text.len() >= MIN_PIECE_BYTES) else { return };
        // Left empty and not `None`, which would stand for the transcript's text, unchecked by guardrails.
        let text = std::mem::take(text);
        end.piece.get_or_insert_with(|| self.message(&Message::user(text)));
    }

    fn message(&mut self, message: &Message) -> Key {
        self.add(&Record { messages: vec![message.clone()], ..Record::default() })
    }

    fn add(&mut self, piece: &Record) -> Key {
        let body = body_of(piece);
        let key = self.scope.key("piece", blake3::hash(&body).as_bytes());
        self.bodies.insert(key, body);
        key
    }
}

fn body_of(record: &Record) -> Bytes {
    serde_json::to_vec(record).expect("plain data always serialises").into()
}
