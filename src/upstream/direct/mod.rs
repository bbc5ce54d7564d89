//! HTTP/1.1 calls to models, made within the caller's own task.
//!
//! reqwest gives each connection a task and two buffers, and hands over one HTTP chunk at a time. That was over half
//! of the cost of a stream, so model calls use it only for HTTP/2 and proxies. Here `ureq-proto` speaks the protocol,
//! and one read yields every chunk that has arrived.

mod exchange;
mod pool;
mod sending;

use std::collections::VecDeque;
use std::io;
use std::sync::Arc;
use std::task::{Context, Poll, ready};
use std::time::{Duration, Instant};

use bytes::Bytes;
use http::{HeaderMap, Method, Request, Response, Uri, header};
use ureq_proto::BodyMode;
use ureq_proto::client::state::{RecvBody, RecvResponse};
use ureq_proto::client::{Call, RecvBodyResult, RecvResponseResult, SendRequestResult};

use crate::wire::Rope;
use exchange::Exchange;
pub use pool::Pool;

/// A kept connection that ends this soon with no reply was closed before the provider saw the call.
const CLOSED_MEANWHILE: Duration = Duration::from_millis(500);
/// After this much, the bytes go on to the client before more are read, which is how a slow reader slows the provider.
const BATCH_BYTES: usize = 128 << 10;

impl Pool {
    pub async fn post(self: &Arc<Self>, path: &Uri, mut headers: HeaderMap, body: Rope) -> io::Result<Response<Body>> {
        headers.entry(header::HOST).or_insert_with(|| self.host.clone());
        headers.insert(header::CONTENT_LENGTH, body.len().into());
        let mut request = Request::new(());
        *request.method_mut() = Method::POST;
        *request.uri_mut() = path.clone();
        *request.headers_mut() = headers;
        let (mut call, message) = prepare(request, body).map_err(io::Error::other)?;

        let (mut kept, began) = (self.take(), Instant::now());
        let (head, exchange) = loop {
            let was_kept = kept.is_some();
            let link = match kept.take() {
                Some(link) => link,
                None => Box::pin(self.connect()).await?,
            };
            let mut exchange = Exchange::new(link, message.clone());
            match read_head(&mut exchange, &mut call).await {
                Err(_) if was_kept && exchange.is_untouched() && began.elapsed() < CLOSED_MEANWHILE => {}
                head => break (head?, exchange),
            }
        };
        let reading = match call.proceed() {
            Some(RecvResponseResult::RecvBody(call)) => Some(Box::new(Reading { call, exchange, pool: self.clone() })),
            _ => None,
        };
        Ok(head.map(|()| Body { reading, unyielded: 0 }))
    }
}

/// The call, ready for its reply, and the bytes to send.
fn prepare(
    request: Request<()>,
    mut body: Rope,
) -> Result<(Box<Call<RecvResponse>>, VecDeque<Bytes>), ureq_proto::Error> {
    let header_bytes =
        request.headers().iter().map(|(name, value)| name.as_str().len() + value.len() + 4).sum::<usize>();
    let mut head = vec![0; header_bytes + request.uri().path_and_query().map_or(0, |path| path.as_str().len()) + 32];
    let mut call = Call::new(request)?.proceed();
    let written = call.write(&mut head)?;
    head.truncate(written);
    let Some(SendRequestResult::SendBody(mut call)) = call.proceed()? else {
        return Err(ureq_proto::Error::OutputOverflow);
    };
    call.consume_direct_write(body.len())?;
    let call = call.proceed().ok_or(ureq_proto::Error::OutputOverflow)?;
    Ok((Box::new(call), [head.into()].into_iter().chain(std::iter::from_fn(|| body.pop())).collect()))
}

async fn read_head(exchange: &mut Exchange, call: &mut Call<RecvResponse>) -> io::Result<Response<()>> {
    std::future::poll_fn(|context| {
        loop {
            let head = ready!(exchange.poll_consume(context, |bytes| call.try_response(bytes, false)))?;
            if let Some(head) = head.ok_or_else(|| closed("before it answered"))? {
                return Poll::Ready(Ok(head));
            }
        }
    })
    .await
}

fn closed(when: &str) -> io::Error {
    io::Error::new(io::ErrorKind::UnexpectedEof, format!("the connection closed {when}"))
}

/// A reply's body. Read to its end, it gives its connection back. Dropped before that, it closes it.
#[derive(Default)]
pub struct Body {
    reading: Option<Box<Reading>>,
    /// Bytes read since the task last waited.
    unyielded: usize,
}

struct Reading {
    call: Call<RecvBody>,
    exchange: Exchange,
    pool: Arc<Pool>,
}

impl Body {
    pub fn has_ended(&self) -> bool {
        self.reading.is_none()
    }

    /// The task has waited for something else, so the next read need not yield first.
    pub fn note_wait(&mut self) {
        self.unyielded = 0;
    }

    /// All that has arrived, or `None` at the end.
    pub fn poll_next(&mut self, context: &mut Context<'_>) -> Poll<io::Result<Option<Bytes>>> {
        let mut decoded = Vec::new();
        self.poll_replace(context, &mut decoded).map_ok(|has_more| has_more.then(|| decoded.into()))
    }

    /// Puts all that has arrived in place of `decoded`. False at the end.
    pub fn poll_replace(&mut self, context: &mut Context<'_>, decoded: &mut Vec<u8>) -> Poll<io::Result<bool>> {
        while let Some(Reading { call, exchange, .. }) = self.reading.as_deref_mut() {
            let unyielded = std::mem::take(&mut self.unyielded);
            if unyielded >= BATCH_BYTES {
                context.waker().wake_by_ref();
                return Poll::Pending;
            }
            let read = ready!(exchange.poll_consume(context, |bytes| {
                decoded.resize(bytes.len(), 0);
                let (used, written) = call.read(bytes, decoded)?;
                decoded.truncate(written);
                Ok((used, ()))
            }));
            let ends_with_connection = call.body_mode() == BodyMode::CloseDelimited;
            if read?.is_none() {
                self.reading = None;
                return Poll::Ready(if ends_with_connection { Ok(false) } else { Err(closed("in the middle of it")) });
            }
            if call.can_proceed() && !ends_with_connection {
                self.finish();
            }
            self.unyielded = unyielded + decoded.len();
            if !decoded.is_empty() {
                return Poll::Ready(Ok(true));
            }
        }
        Poll::Ready(Ok(false))
    }

    fn finish(&mut self) {
        let Some(Reading { call, exchange, pool }) = self.reading.take().map(|reading| *reading) else { return };
        let may_stay_open =
            matches!(call.proceed(), Some(RecvBodyResult::Cleanup(call)) if !call.must_close_connection());
        if let Some(link) = exchange.into_reusable().filter(|_| may_stay_open) {
            pool.put(link);
        }
    }
}

#[cfg(test)]
mod tests;
