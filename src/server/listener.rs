//! Accepts connections on one port, and owns their tasks.

use std::net::SocketAddr;
use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::time::Duration;

use anyhow::Context;
use http::{Request, Response};
use hyper::body::Incoming;
use tokio::net::{TcpListener, TcpSocket};
use tokio::sync::Notify;
use tokio::task::{JoinHandle, JoinSet};

use super::App;
use super::body::Body;
use super::connection::serve;
use super::socket::Socket;

pub trait Handler: Fn(Arc<App>, Request<Incoming>) -> Self::Reply + Copy + Send + Sync + 'static {
    type Reply: Future<Output = Response<Body>> + Send + 'static;
}

impl<H, F> Handler for H
where
    H: Fn(Arc<App>, Request<Incoming>) -> F + Copy + Send + Sync + 'static,
    F: Future<Output = Response<Body>> + Send + 'static,
{
    type Reply = F;
}

pub fn bind(address: SocketAddr) -> anyhow::Result<TcpListener> {
    let bound = if address.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }.and_then(|socket| {
        socket.set_reuseaddr(true)?;
        socket.bind(address)?;
        socket.listen(4096)
    });
    bound.with_context(|| format!("cannot listen on {address}"))
}

/// A flag and a signal, since polling a cancellation token takes two locks, and would do so for every chunk.
#[derive(Default)]
pub struct Closing {
    pub has_begun: AtomicBool,
    pub alert: Notify,
}

pub struct Listener {
    closing: Arc<Closing>,
    accepting: JoinHandle<JoinSet<()>>,
}

impl Listener {
    pub fn start(listener: TcpListener, app: Arc<App>, handler: impl Handler) -> Self {
        let closing = Arc::<Closing>::default();
        Self { accepting: tokio::spawn(accept(listener, app, handler, closing.clone())), closing }
    }

    /// Accepts no more, and waits for the open requests until `cut_off`.
    pub async fn stop(self, cut_off: impl Future) {
        self.closing.has_begun.store(true, SeqCst);
        self.closing.alert.notify_waiters();
        let Ok(mut connections) = self.accepting.await else { return };
        tokio::select! {
            () = async { while connections.join_next().await.is_some() {} } => {}
            _ = cut_off => {}
        }
        connections.shutdown().await;
    }
}

async fn accept(listener: TcpListener, app: Arc<App>, handler: impl Handler, closing: Arc<Closing>) -> JoinSet<()> {
    let (mut connections, mut alert) = (JoinSet::new(), pin!(closing.alert.notified()));
    while !closing.has_begun.load(SeqCst) {
        let accepted = tokio::select! {
            accepted = listener.accept() => accepted,
            Some(_) = connections.join_next() => continue,
            () = &mut alert => break,
        };
        let stream = match accepted {
            Ok((stream, _)) => stream,
            Err(error) => {
                // Usually the limit on open files, which an immediate retry would only spin on.
                tracing::warn!(%error, "cannot accept a connection");
                tokio::time::sleep(Duration::from_millis(100)).await;
                continue;
            }
        };
        let settings = &app.gateway.load().config.server;
        let (socket, patience) = (Socket::new(stream, settings.stall_timeout.0), settings.header_timeout.0);
        let (app, closing) = (app.clone(), closing.clone());
        match Option::clone(&app.tls.load()) {
            None => connections.spawn(serve(socket, app, handler, patience, closing)),
            Some(tls) => connections.spawn(async move {
                if let Ok(Ok(socket)) = tokio::time::timeout(patience, tls.accept(socket)).await {
                    serve(socket, app, handler, patience, closing).await;
                }
            }),
        };
    }
    connections
}
