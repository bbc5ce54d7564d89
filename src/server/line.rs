//! A client's socket, shared by hyper and the connection's lane, which writes between two of hyper's body chunks.

use std::cell::RefCell;
use std::io;
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use parking_lot::Mutex;
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};

thread_local! {
    static FRAMED: RefCell<Vec<u8>> = const { RefCell::new(Vec::new()) };
}

/// Both run in one task, so the lock is never contended.
pub struct Line<S>(Mutex<State<S>>);

struct State<S> {
    socket: S,
    /// The end of a chunk that the socket had no room for. It goes before anything else.
    unsent: Vec<u8>,
    has_waited: bool,
}

impl<S: AsyncWrite + Unpin> Line<S> {
    pub fn new(socket: S) -> Self {
        Self(Mutex::new(State { socket, unsent: Vec::new(), has_waited: false }))
    }

    /// Whether hyper has had to wait for room since this was last asked.
    pub fn has_waited(&self) -> bool {
        std::mem::take(&mut self.0.lock().has_waited)
    }

    /// Writes one chunk of a chunked body, and returns whether all of it has gone. If not, hyper's next flush goes on
    /// with it, and meets any error.
    pub fn send_chunk(&self, context: &mut Context<'_>, data: &[u8]) -> bool {
        let State { socket, unsent, .. } = &mut *self.0.lock();
        FRAMED.with_borrow_mut(|framed| {
            frame(data, framed);
            let written = match Pin::new(&mut *socket).poll_write(context, framed) {
                Poll::Ready(Ok(written)) => written,
                _ => 0,
            };
            unsent.extend_from_slice(&framed[written..]);
        });
        unsent.is_empty() && matches!(Pin::new(socket).poll_flush(context), Poll::Ready(Ok(())))
    }

    fn poll_after_unsent<T>(
        &self,
        context: &mut Context<'_>,
        write: impl FnOnce(Pin<&mut S>, &mut Context<'_>) -> Poll<io::Result<T>>,
    ) -> Poll<io::Result<T>> {
        let state = &mut *self.0.lock();
        let outcome = match state.poll_unsent(context)? {
            Poll::Ready(()) => write(Pin::new(&mut state.socket), context),
            Poll::Pending => Poll::Pending,
        };
        state.has_waited |= outcome.is_pending();
        outcome
    }
}

impl<S: AsyncWrite + Unpin> State<S> {
    fn poll_unsent(&mut self, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        while !self.unsent.is_empty() {
            match ready!(Pin::new(&mut self.socket).poll_write(context, &self.unsent))? {
                0 => return Poll::Ready(Err(io::ErrorKind::WriteZero.into())),
                written => self.unsent = self.unsent.split_off(written),
            }
        }
        Poll::Ready(Ok(()))
    }
}

/// `data` is never empty, as that would end the body.
fn frame(data: &[u8], framed: &mut Vec<u8>) {
    let digit = |place: u32| b"0123456789ABCDEF"[data.len() >> (4 * place) & 15];
    framed.clear();
    framed.extend((0..=data.len().ilog(16)).rev().map(digit));
    framed.extend_from_slice(b"\r\n");
    framed.extend_from_slice(data);
    framed.extend_from_slice(b"\r\n");
}

impl<S: AsyncRead + Unpin> AsyncRead for &Line<S> {
    fn poll_read(self: Pin<&mut Self>, context: &mut Context<'_>, buffer: &mut ReadBuf<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.0.lock().socket).poll_read(context, buffer)
    }
}

impl<S: AsyncWrite + Unpin> AsyncWrite for &Line<S> {
    fn poll_write(self: Pin<&mut Self>, context: &mut Context<'_>, bytes: &[u8]) -> Poll<io::Result<usize>> {
        self.poll_after_unsent(context, |socket, context| socket.poll_write(context, bytes))
    }

    fn poll_flush(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.poll_after_unsent(context, S::poll_flush)
    }

    fn poll_shutdown(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.poll_after_unsent(context, S::poll_shutdown)
    }
}

#[cfg(test)]
mod tests {
    use std::task::Waker;

    use tokio::io::{AsyncReadExt, AsyncWriteExt, duplex};

    use super::*;

    #[test]
    fn a_chunk_starts_with_its_length() {
        let mut framed = Vec::new();
        for length in [1, 15, 16, 255, 256, 0xABCD, 65_536] {
            let data = "x".repeat(length);
            frame(data.as_bytes(), &mut framed);
            assert_eq!(framed, format!("{length:X}\r\n{data}\r\n").as_bytes());
        }
    }

    #[tokio::test]
    async fn a_chunk_that_did_not_fit_goes_whole_before_the_next_write() {
        for room in 1..12 {
            let (socket, mut client) = duplex(room);
            let (line, mut arrived) = (Line::new(socket), String::new());
            assert_eq!(line.send_chunk(&mut Context::from_waker(Waker::noop()), b"first"), room >= 10);
            let write = async {
                (&line).write_all(b"second").await.unwrap();
                (&line).shutdown().await.unwrap();
            };
            tokio::join!(write, client.read_to_string(&mut arrived)).1.unwrap();
            assert_eq!(arrived, "5\r\nfirst\r\nsecond");
            assert_eq!([line.has_waited(), line.has_waited()], [true, false]);
        }
    }
}
