//! The connection to one provider.

use std::pin::Pin;
use std::sync::{Arc, OnceLock};
use std::task::{Context, Poll};
use std::time::Duration;

use bytes::Bytes;
use http::{HeaderMap, HeaderName, HeaderValue, Method, Response, Uri, header};
use hyper::body::{Body, Frame, SizeHint};
use hyper_util::client::proxy::matcher::Matcher;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use url::{Host, Position, Url};

use super::direct::{self, Pool};
use super::failure::{Cause, Failure};
use crate::config::{Api, Provider};
use crate::wire::Rope;

pub(super) const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
/// Under the minute after which load balancers usually close an idle connection.
pub(super) const KEEP_IDLE: Duration = Duration::from_secs(50);
const BETAS: HeaderName = HeaderName::from_static("anthropic-beta");

pub struct Route {
    pub provider: Arc<Provider>,
    /// Built at first use, since loading the system's certificates is slow.
    client: OnceLock<Result<reqwest::Client, String>>,
    /// For calls to models, unless they need HTTP/2 or a proxy. With the path of each `Api`.
    direct: OnceLock<Option<(Arc<Pool>, [Uri; 3])>>,
    slots: Option<Arc<Semaphore>>,
}

impl Route {
    /// `before` is the provider's route under the last config, whose calls still count against an unchanged cap.
    pub fn new(provider: &Arc<Provider>, before: Option<&Self>) -> Self {
        let kept = before.filter(|route| route.provider.max_concurrent == provider.max_concurrent);
        let fresh = || provider.max_concurrent.map(|slots| Arc::new(Semaphore::new(slots as usize)));
        Self {
            provider: provider.clone(),
            client: OnceLock::new(),
            direct: OnceLock::new(),
            slots: kept.map_or_else(fresh, |route| route.slots.clone()),
        }
    }

    /// Calls a model.
    pub(super) async fn post(&self, api: Api, headers: HeaderMap, body: Rope) -> Result<Response<Reply>, Failure> {
        if let Some((pool, paths)) = self.direct.get_or_init(|| direct(&self.provider)) {
            let response = pool.post(&paths[api as usize], headers, body).await;
            return Ok(response.map_err(|error| self.unreachable(&innermost(&error)))?.map(Reply::Direct));
        }
        let response = Box::pin(self.send(Method::POST, self.provider.url(api.path()), headers, body)?).await;
        Ok(Response::from(response.map_err(|error| self.unreachable(&describe(error)))?).map(Reply::Reqwest))
    }

    pub(super) fn sweep(&self) {
        if let Some(Some((pool, _))) = self.direct.get() {
            pool.sweep();
        }
    }

    /// Waits for room under the provider's cap on concurrent calls.
    pub async fn slot(&self) -> Option<OwnedSemaphorePermit> {
        self.slots.clone()?.acquire_owned().await.ok()
    }

    /// Adds the provider's headers and `key`, which must be one that belongs to it.
    pub fn sign(&self, api: Api, key: Option<&str>, headers: &mut HeaderMap) {
        for (name, value) in self.provider.headers.iter().filter(|(name, _)| *name != BETAS) {
            headers.insert(name, value.clone());
        }
        // The body may rest on a beta that the client or the encoder named, so the operator's only add to the list.
        let betas = headers.get_all(BETAS).iter().chain(self.provider.headers.get(BETAS));
        let betas = betas.map(HeaderValue::as_bytes).collect::<Vec<_>>().join(&b',');
        if let Some(betas) = HeaderValue::try_from(betas).ok().filter(|betas| !betas.is_empty()) {
            headers.insert(BETAS, betas);
        }
        let Some(key) = key else { return };
        let own_header = match api {
            Api::Anthropic => Some("x-api-key"),
            _ if self.provider.apis[0] == Api::Anthropic => None,
            // Azure takes its own keys in `api-key`, and Entra's tokens as bearers.
            _ => self.provider.flavor.key_header.as_deref().filter(|_| !key.starts_with("eyJ")),
        };
        let (name, value) = match own_header.and_then(|name| HeaderName::try_from(name).ok()) {
            Some(name) => (name, HeaderValue::try_from(key)),
            None => (header::AUTHORIZATION, HeaderValue::try_from(["Bearer ", key].concat())),
        };
        if let Ok(mut value) = value {
            value.set_sensitive(true);
            headers.insert(name, value);
        }
    }

    pub fn send(
        &self,
        method: Method,
        url: Url,
        headers: HeaderMap,
        body: Rope,
    ) -> Result<impl Future<Output = Result<reqwest::Response, reqwest::Error>> + Unpin + use<>, Failure> {
        let client = self.client.get_or_init(|| client(&self.provider).map_err(describe));
        let client = client.as_ref().map_err(|problem| self.unreachable(problem))?;
        let mut request = reqwest::Request::new(method, url);
        *request.headers_mut() = headers;
        *request.body_mut() =
            Some(if body.is_contiguous() { body.into_bytes().into() } else { reqwest::Body::wrap(Parts(body)) });
        Ok(client.execute(request))
    }

    pub fn unreachable(&self, problem: &str) -> Failure {
        Failure::new(
            Cause::Unreachable,
            format!("The provider `{}` could not be reached: {problem}.", self.provider.name),
        )
    }
}

/// The innermost cause, which unlike reqwest's own message names no URL.
pub fn describe(error: reqwest::Error) -> String {
    innermost(&error.without_url())
}

fn innermost(error: &dyn std::error::Error) -> String {
    std::iter::successors(Some(error), |error| error.source()).last().map(ToString::to_string).unwrap_or_default()
}

/// The body of a model's reply.
pub(super) enum Reply {
    Direct(direct::Body),
    Reqwest(reqwest::Body),
}

/// One that has ended.
impl Default for Reply {
    fn default() -> Self {
        Self::Direct(direct::Body::default())
    }
}

impl Reply {
    pub fn has_ended(&self) -> bool {
        match self {
            Self::Direct(body) => body.has_ended(),
            Self::Reqwest(body) => body.is_end_stream(),
        }
    }

    pub fn poll_next(&mut self, context: &mut Context<'_>) -> Poll<Result<Option<Bytes>, String>> {
        match self {
            Self::Direct(body) => body.poll_next(context).map_err(|error| innermost(&error)),
            Self::Reqwest(body) => Pin::new(body).poll_frame(context).map(|frame| {
                Ok(frame.transpose().map_err(describe)?.map(|frame| frame.into_data().unwrap_or_default()))
            }),
        }
    }

    /// Like `poll_next`, but reuses a buffer. False at the end.
    pub fn poll_replace(&mut self, context: &mut Context<'_>, buffer: &mut Vec<u8>) -> Poll<Result<bool, String>> {
        match self {
            Self::Direct(body) => body.poll_replace(context, buffer).map_err(|error| innermost(&error)),
            Self::Reqwest(_) => self.poll_next(context).map_ok(|next| next.map(|next| *buffer = next.into()).is_some()),
        }
    }
}

/// `None` leaves the calls to reqwest, which also reports whatever is wrong with the certificates.
fn direct(provider: &Provider) -> Option<(Arc<Pool>, [Uri; 3])> {
    let origin: Uri = provider.base_url.origin().ascii_serialization().parse().ok()?;
    if provider.http2 || !is_local(provider) && Matcher::from_system().intercept(&origin).is_some() {
        return None;
    }
    let [chat, responses, anthropic] =
        Api::ALL.map(|api| provider.url(api.path())[Position::BeforePath..Position::AfterQuery].parse().ok());
    Some((Pool::new(origin, provider.ca_pem.as_deref()).ok()?.into(), [chat?, responses?, anthropic?]))
}

fn is_local(provider: &Provider) -> bool {
    match provider.base_url.host() {
        Some(Host::Ipv4(address)) => address.is_loopback(),
        Some(Host::Ipv6(address)) => address.is_loopback(),
        name => name == Some(Host::Domain("localhost")),
    }
}

pub(super) fn client(provider: &Provider) -> reqwest::Result<reqwest::Client> {
    // A redirect could carry the key to another host.
    let mut builder = reqwest::Client::builder().redirect(reqwest::redirect::Policy::none());
    builder = builder.connect_timeout(CONNECT_TIMEOUT).pool_idle_timeout(KEEP_IDLE);
    let private =
        provider.ca_pem.as_ref().map(|pem| reqwest::Certificate::from_pem_bundle(pem.as_bytes())).transpose()?;
    if private.is_some() || provider.base_url.scheme() == "http" {
        builder = builder.tls_certs_only(private.unwrap_or_default());
    }
    if !provider.http2 {
        builder = builder.http1_only();
    }
    if is_local(provider) { builder.no_proxy() } else { builder }.build()
}

/// Sends a rope's parts without joining them.
struct Parts(Rope);

impl Body for Parts {
    type Data = Bytes;
    type Error = std::convert::Infallible;

    fn poll_frame(mut self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<Option<Result<Frame<Bytes>, Self::Error>>> {
        Poll::Ready(self.0.pop().map(|part| Ok(Frame::data(part))))
    }

    fn is_end_stream(&self) -> bool {
        self.0.is_empty()
    }

    fn size_hint(&self) -> SizeHint {
        SizeHint::with_exact(self.0.len() as u64)
    }
}
