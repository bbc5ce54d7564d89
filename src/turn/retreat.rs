//! A request that works against the provider must work through Sublet. So when a first round is refused, what Sublet
//! changed is taken back step by step, and what worked is remembered.

use std::hash::{DefaultHasher, Hash, Hasher};

use super::Job;
use crate::config::{Api, Flavor, Model};
use crate::upstream::{Cause, Failure, Form, Memory};
use crate::wire::Request;

/// What Sublet has taken back.
#[derive(Clone, Copy, Default, PartialEq)]
pub struct Concessions {
    /// Its tools, and the hidden rounds.
    pub adds_nothing: bool,
    /// The move from the chat endpoint to another API.
    pub as_chat: bool,
    pub omits_usage: bool,
}

/// By tenant, model and reasoning effort.
pub type Lessons = Memory<Lesson>;

#[derive(Clone, Copy)]
pub struct Lesson {
    concessions: Concessions,
    /// Until then the refusal may have been chance.
    is_sure: bool,
    /// It holds only for requests with this `shape`.
    only_for: Option<u64>,
}

pub struct Retreat<'a> {
    job: &'a Job,
    request: &'a Request,
    model: &'a Model,
    pub concessions: Concessions,
    /// What the last request needed, for no reason that the provider named.
    suspected: Option<Concessions>,
    /// Whether what happens to this request says anything about others.
    is_typical: bool,
    last_refusal: Option<Box<(Failure, Api)>>,
}

impl<'a> Retreat<'a> {
    /// A conversation that has delegated is proof that it can, and may have sub-agents waiting.
    pub fn new(job: &'a Job, request: &'a Request, model: &'a Model, has_thread: bool, has_delegated: bool) -> Self {
        let (concessions, is_typical) = (Concessions::default(), !has_thread);
        let mut retreat = Self { job, request, model, concessions, suspected: None, is_typical, last_refusal: None };
        let lesson = job.gateway.lessons.recall(|| retreat.key()).filter(|_| !has_delegated);
        match lesson.filter(|lesson| lesson.only_for.is_none_or(|only| only == shape(request))) {
            Some(lesson) if lesson.is_sure => retreat.concessions = lesson.concessions,
            lesson => retreat.suspected = lesson.map(|lesson| lesson.concessions),
        }
        retreat
    }

    /// Some models take tools only without reasoning, so the effort is part of what was refused.
    fn key(&self) -> impl Hash + use<'a> {
        (&self.job.passport.cache_key, &self.request.model, &self.model.name, self.request.effort())
    }

    /// Concedes one more thing that may be why `model` refused a call. With none left, gives the client's failure.
    pub fn give_way(&mut self, failure: Failure, form: Form, model: &Model, has_added: bool) -> Result<(), Failure> {
        let now = self.concessions;
        let to_chat = Concessions { adds_nothing: true, as_chat: true, ..now };
        let can_go_back = !now.as_chat && self.request.api.kind() == Api::Chat && was_moved(model, form.api);
        let is_refused = failure.is_refusal()
            || failure.cause == Cause::Status
                && matches!(failure.refusal.status.as_u16(), 404 | 500 | 501)
                && failure.mentions(&["tool"]);
        let is_about_form = is_refused && !is_about_size(&failure) && !failure.is_malformed_call();
        // A guess, for a server that does not say what it refuses. Those of the other flavors take `stream_options` or
        // refuse it by name, and `upstream::mending` has dealt with that already, as it does for any call.
        let may_refuse_usage =
            form.asked_for_usage && model.provider.flavor_name == Flavor::GENERIC && !is_about_tools(&failure);
        self.concessions = match () {
            _ if failure.is_untranslatable() && !now.as_chat && model.serves(Api::Chat) => to_chat,
            _ if can_go_back && is_closed_door(&failure) => to_chat,
            _ if is_refused && has_added => Concessions { adds_nothing: true, ..now },
            _ if is_about_form && can_go_back => to_chat,
            _ if is_about_form && may_refuse_usage => Concessions { omits_usage: true, ..now },
            _ => return Err(self.more_telling(failure, form.api)),
        };
        let is_about_this_request = failure.is_untranslatable() || is_refused && !is_about_form;
        self.is_typical &= !is_about_this_request && model.name == self.model.name;
        self.last_refusal = Some(Box::new((self.more_telling(failure, form.api), form.api)));
        Ok(())
    }

    /// The last refusal is of the request as the client sent it, and so usually the one to mend. But a chat endpoint
    /// may turn down the model or its tools outright, which is why the request was moved, and not what is wrong with it.
    fn more_telling(&mut self, failure: Failure, api: Api) -> Failure {
        let Some((earlier, earlier_api)) = self.last_refusal.take().map(|last| *last) else { return failure };
        let is_outright = is_closed_door(&failure) || failure.is_refusal() && is_about_tools(&failure);
        let was_moved_back = api == Api::Chat && earlier_api != Api::Chat;
        if was_moved_back && is_outright && earlier.is_refusal() { earlier } else { failure }
    }

    /// For a first round that `model` has answered.
    pub fn learn(&mut self, model: &Model) {
        let (lessons, concessions) = (&self.job.gateway.lessons, self.concessions);
        let is_typical = self.is_typical && model.name == self.model.name;
        match self.last_refusal.take().as_deref() {
            None if self.suspected.is_some() => lessons.forget(self.key()),
            Some((refusal, _)) if is_typical => {
                // Local servers answer 500 when the model garbles a call, which is chance.
                let blames_tools = is_about_tools(refusal) && !refusal.refusal.status.is_server_error();
                let is_sure = is_closed_door(refusal) || blames_tools || self.suspected == Some(concessions);
                // One application's schemas must not cost the key's others their prompt cache and their sub-agents.
                let only_for = (concessions.as_chat && refusal.is_refusal()).then(|| shape(self.request));
                lessons.keep(self.key(), Lesson { concessions, is_sure, only_for });
            }
            _ => {}
        }
    }
}

/// Whether `api` is Sublet's choice for a model that the provider's chat endpoint serves too, and not the operator's.
fn was_moved(model: &Model, api: Api) -> bool {
    let provider = &model.provider;
    let is_default = api == provider.apis[0] || model.entry.is_some_and(|entry| entry.api == Some(api));
    api != Api::Chat && is_default && !provider.api_is_set && provider.apis.contains(&Api::Chat)
}

/// The key may not use the endpoint, or there is none.
fn is_closed_door(failure: &Failure) -> bool {
    failure.cause == Cause::Status && matches!(failure.refusal.status.as_u16(), 401 | 403..=405)
}

fn is_about_tools(failure: &Failure) -> bool {
    failure.mentions(&["tool", "function"])
}

fn is_about_size(failure: &Failure) -> bool {
    failure.refusal.status == http::StatusCode::PAYLOAD_TOO_LARGE
        || failure.mentions(&["context", "too long", "too large", "too many tokens"])
}

/// Stands for the schemas in a request.
fn shape(request: &Request) -> u64 {
    let mut hasher = DefaultHasher::new();
    request.schemas().hash(&mut hasher);
    hasher.finish()
}
