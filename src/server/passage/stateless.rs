//! Endpoints such as embeddings: routed by their model, bound by the key, and charged like any other call.

use std::sync::Arc;

use http::{HeaderMap, HeaderValue, Method, header};

use super::piped::{Inlet, Piped};
use crate::config::Model;
use crate::credits::{Demand, Execution, OutputLimit, Tally, Worker};
use crate::server::api::Visit;
use crate::store::{Status, Trigger};
use crate::turn::{Job, model_named};
use crate::upstream::{Cause, Failure};
use crate::wire::other::{Output, Scanned, Stateless, UsageFinder};
use crate::wire::{Refusal, UNNAMED_MODEL};

pub async fn pass(
    visit: Visit,
    endpoint: &'static Stateless,
    clients: &HeaderMap,
    headers: &mut HeaderMap,
) -> Result<Piped, Failure> {
    let content_type = clients.get(header::CONTENT_TYPE).and_then(|kind| kind.to_str().ok());
    let mut request = Scanned::new(endpoint, content_type.unwrap_or_default(), &visit.body)?;
    let model = model_for(&visit, request.model.as_deref())?;
    let user = request.user.as_deref().map(Into::into);
    let mut job = visit.into_job(user, request.size.likely_tokens(), headers).await?;
    super::check(&job, endpoint.path, endpoint.writes_text)?;
    if request.names_conversation {
        job.require_conversations()?;
    }
    if let Some(id) = &mut request.previous_reply {
        (*id, _) = job.continued(id)?;
    }
    job.tab.trigger = Trigger::Api;
    job.passport.addressed = Some(model.provider.clone());
    job.passport.check_own_key()?;
    Piped::start(headers, async move |inlet| {
        let worker = Worker { agent: endpoint.path.into(), tier: "none", model: Some(model.clone()), task: None };
        let mut tally = Tally::root(&job.tab);
        let mut execution = Execution::open(&job.tab, &mut tally, worker, &job.tab.span);
        let outcome = call(&job, endpoint, &request, &model, &mut execution, &inlet).await;
        match &outcome {
            Ok(()) => execution.end(Status::Ok, None),
            Err(failure) if failure.cause == Cause::Refused && execution.is_blank() => execution.discard(),
            Err(failure) => {
                failure.report(&job.tab, &model.provider, &model.label);
                // The provider's own words could quote the request.
                execution.end(Status::Failed, Some(&format!("The call failed with {}.", failure.refusal.status)));
            }
        }
        outcome
    })
    .await
}

fn model_for(visit: &Visit, name: Option<&str>) -> Result<Arc<Model>, Refusal> {
    let model = model_named(name.unwrap_or(UNNAMED_MODEL), &visit.gateway.config, &visit.caller.key);
    model.map_err(|refusal| if name.is_some() { refusal } else { Refusal::invalid_field("model", "is needed here") })
}

async fn call(
    job: &Job,
    endpoint: &Stateless,
    request: &Scanned,
    model: &Arc<Model>,
    execution: &mut Execution<'_>,
    inlet: &Inlet,
) -> Result<(), Failure> {
    let relay = job.gateway.upstream.relay(&model.provider, &job.gateway.config, &job.passport).await?;
    let content_type = HeaderValue::try_from(&request.content_type).expect("it came from a header");
    let (url, headers) =
        (model.provider.url(endpoint.path), HeaderMap::from_iter([(header::CONTENT_TYPE, content_type)]));
    let output = match endpoint.output {
        Output::Free => {
            return inlet
                .pour(&relay, relay.send(Method::POST, url, headers, request.encode(None)).await?, |_| {})
                .await;
        }
        Output::Within(tokens) => OutputLimit::Fixed(tokens),
        Output::Limited => request.max_output.map_or(OutputLimit::Open, OutputLimit::Fixed),
    };
    let Scanned { size: prompt, has_unseen_history, choices, .. } = *request;
    // The window bounds each of a request's inputs, not their sum.
    let context_window = if has_unseen_history { model.context_window } else { Some(u32::MAX) };
    let model = Arc::new(Model { context_window, ..Model::clone(model) });
    let kept_tokens = request.previous_reply.as_deref().and_then(|id| job.tab.credits.kept_tokens(id)).unwrap_or(0);
    let demand =
        Demand { prompt, kept_tokens, has_unseen_history, is_kept: false, wants_long_cache: false, output, choices };
    let mut meter = execution.meter(&model, demand).await?;
    meter.billable = true;
    let sent = relay.send(Method::POST, url, headers, request.encode(meter.max_output)).await;
    let reply = sent.inspect_err(|failure| meter.billable = failure.cause == Cause::Silent)?;

    let kind = reply.0.headers.get(header::CONTENT_TYPE).and_then(|kind| kind.to_str().ok()).unwrap_or_default();
    let mut finder = (kind.contains("json") || kind.contains("event-stream")).then(UsageFinder::default);
    let is_plain_text = finder.is_none() && kind.starts_with("text/");
    let watch = |bytes: &[u8]| match &mut finder {
        Some(finder) => finder.push(bytes, &mut meter.draft),
        None if is_plain_text => meter.draft.other_bytes += bytes.len(),
        None => {}
    };
    inlet.pour(&relay, reply, watch).await?;
    meter.draft.usage_is_final = meter.draft.usage.is_some();
    Ok(())
}
