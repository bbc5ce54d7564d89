use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};

use super::*;

const CHUNKED: &str = "HTTP/1.1 103 Early Hints\r\n\r\nHTTP/1.1 200 OK\r\ntransfer-encoding: chunked\r\n\r\n\
    3\r\none\r\n4;x=y\r\n two\r\n0\r\ntrailer: yes\r\n\r\n";
const SIZED: &str = "HTTP/1.1 200 OK\r\ncontent-length: 5\r\n\r\nsized";

async fn server() -> (TcpListener, Arc<Pool>) {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let pool = Pool::new(format!("http://{}", listener.local_addr().unwrap()).parse().unwrap(), None).unwrap();
    (listener, pool.into())
}

async fn accept(listener: &TcpListener) -> TcpStream {
    let (stream, _) = listener.accept().await.unwrap();
    stream.set_nodelay(true).unwrap();
    stream
}

/// Reads a request whose body is `{}`, and sends each part as a write of its own.
async fn answer(stream: &mut TcpStream, parts: &[&str]) {
    let mut request = Vec::new();
    while !request.ends_with(b"\r\n\r\n{}") {
        assert_ne!(stream.read_buf(&mut request).await.unwrap(), 0);
    }
    for part in parts {
        stream.write_all(part.as_bytes()).await.unwrap();
        tokio::task::yield_now().await;
        tokio::task::yield_now().await;
    }
}

async fn post(pool: &Arc<Pool>, body: impl Into<Bytes>) -> io::Result<(u16, String)> {
    let mut response = pool.post(&Uri::from_static("/v1"), HeaderMap::new(), body.into().into()).await?;
    let mut text = Vec::new();
    while let Some(bytes) = std::future::poll_fn(|context| response.body_mut().poll_next(context)).await? {
        text.extend_from_slice(&bytes);
    }
    Ok((response.status().as_u16(), String::from_utf8(text).unwrap()))
}

#[tokio::test]
async fn a_reply_cut_at_any_byte_reads_the_same_and_keeps_its_connection() {
    let (listener, pool) = server().await;
    let serve = async {
        let mut only = accept(&listener).await;
        for cut in 1..CHUNKED.len() {
            answer(&mut only, &[&CHUNKED[..cut], &CHUNKED[cut..]]).await;
        }
    };
    let call = async {
        for _ in 1..CHUNKED.len() {
            assert_eq!(post(&pool, "{}").await.unwrap(), (200, "one two".into()));
        }
    };
    tokio::join!(serve, call);
}

#[tokio::test]
async fn only_a_reply_without_framing_may_end_with_its_connection() {
    for (reply, expected) in
        [("HTTP/1.0 200 OK\r\n\r\nall", Some("all")), (&SIZED[..40], None), (&CHUNKED[..85], None), ("", None)]
    {
        let (listener, pool) = server().await;
        let serve = async { answer(&mut accept(&listener).await, &[reply]).await };
        let ((), got) = tokio::join!(serve, post(&pool, "{}"));
        assert_eq!(got.ok().map(|(_, text)| text).as_deref(), expected, "{reply}");
    }
}

#[tokio::test]
async fn bytes_past_a_reply_never_reach_the_next_call() {
    let (listener, pool) = server().await;
    let serve = async {
        let mut first = accept(&listener).await;
        answer(&mut first, &[&format!("{SIZED}{CHUNKED}")]).await;
        answer(&mut accept(&listener).await, &[SIZED]).await;
    };
    let ((), got) = tokio::join!(serve, async { [post(&pool, "{}").await.unwrap(), post(&pool, "{}").await.unwrap()] });
    assert_eq!(got.map(|(_, text)| text), ["sized", "sized"]);
}

#[tokio::test]
async fn a_kept_connection_that_was_closed_costs_no_call() {
    let (listener, pool) = server().await;
    let (kept, _) = tokio::join!(
        async {
            let mut kept = accept(&listener).await;
            answer(&mut kept, &[SIZED]).await;
            kept
        },
        post(&pool, "{}")
    );
    // The runtime has not heard of this yet, so the pool cannot know.
    drop(kept);
    let (got, ()) =
        tokio::join!(biased; post(&pool, "{}"), async { answer(&mut accept(&listener).await, &[SIZED]).await });
    assert_eq!(got.unwrap(), (200, "sized".into()));
}

#[tokio::test]
async fn a_refusal_is_heard_while_the_request_is_still_being_sent() {
    let (listener, pool) = server().await;
    let serve = async {
        let mut unread = accept(&listener).await;
        unread.write_all(b"HTTP/1.1 413 Too Large\r\ncontent-length: 2\r\n\r\nno").await.unwrap();
        unread
    };
    let (_open, got) = tokio::join!(serve, post(&pool, vec![b' '; 32 << 20]));
    assert_eq!(got.unwrap(), (413, "no".into()));
    assert!(pool.take().is_none());
}

#[tokio::test]
async fn a_request_is_sent_to_its_end_after_an_early_start_of_the_reply() {
    let (listener, pool) = server().await;
    let serve = async {
        let mut eager = accept(&listener).await;
        let (head, body) = SIZED.split_at(SIZED.len() - "sized".len());
        eager.write_all(head.as_bytes()).await.unwrap();
        let mut request = Vec::new();
        while !request.ends_with(b"{}") {
            assert_ne!(eager.read_buf(&mut request).await.unwrap(), 0);
        }
        eager.write_all(body.as_bytes()).await.unwrap();
        eager
    };
    let (_open, got) = tokio::join!(serve, post(&pool, " ".repeat(32 << 20) + "{}"));
    assert_eq!(got.unwrap(), (200, "sized".into()));
    assert!(pool.take().is_some());
}
