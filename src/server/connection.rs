//! One client's connection, from its first request to its close.

use std::convert::Infallible;
use std::future::poll_fn;
use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::task::{Context, Poll, Waker, ready};
use std::time::Duration;

use futures_util::FutureExt;
use http::{Request, Version};
use hyper::body::Incoming;
use hyper_util::rt::{TokioIo, TokioTimer};
use tokio::io::{AsyncRead, AsyncWrite};

use super::App;
use super::body::Body;
use super::line::Line;
use super::listener::{Closing, Handler};
use super::wake::{self, Bell};
use crate::upstream::Lane;

pub async fn serve<S>(socket: S, app: Arc<App>, handler: impl Handler, patience: Duration, closing: Arc<Closing>)
where
    S: AsyncRead + AsyncWrite + Unpin + Send + 'static,
{
    let (line, lane) = (Line::new(socket), &Arc::<Lane>::default());
    let service = hyper::service::service_fn(move |request: Request<Incoming>| {
        let is_chunked = request.version() == Version::HTTP_11;
        handler(app.clone(), request).map(move |response| {
            if let (Body::Stream(stream), true) = (response.body(), is_chunked) {
                stream.offer(lane.clone());
            }
            Ok::<_, Infallible>(response)
        })
    });
    let mut builder = hyper::server::conn::http1::Builder::new();
    // Copying a chunk next to its framing costs less than a vectored write of three parts.
    builder.timer(TokioTimer::new()).header_read_timeout(patience).writev(false);
    let mut connection = pin!(builder.serve_connection(TokioIo::new(&line), service));
    let (mut alert, mut is_listening, mut is_draining) = (pin!(closing.alert.notified()), false, false);
    let mut poll_connection = |context: &mut Context<'_>| {
        if !std::mem::replace(&mut is_listening, true) {
            _ = alert.as_mut().poll(context);
        }
        if closing.has_begun.load(SeqCst) && !std::mem::replace(&mut is_draining, true) {
            connection.as_mut().graceful_shutdown();
        }
        wake::begin();
        connection.as_mut().poll(context)
    };

    let bell = poll_fn(|context| Poll::Ready(Bell::for_task(context.waker().clone()))).await;
    let (waker, mut is_clear) = (Waker::from(bell.clone()), false);
    poll_fn(|context| {
        // After hyper it comes round to the lane, which has to register its own waker.
        loop {
            if !bell.take_ring() {
                let send = |context: &mut Context<'_>, events: &[u8]| line.send_chunk(context, events);
                ready!(if is_clear { lane.poll_forward(context, send) } else { Poll::Pending });
            }
            if poll_connection(&mut Context::from_waker(&waker)).is_ready() {
                return Poll::Ready(());
            }
            // hyper holds bytes back only while it waits for room, or when it has yielded and so rung the bell.
            is_clear = !line.has_waited();
            if bell.is_ringing() {
                return Poll::Pending;
            }
        }
    })
    .await;
}
