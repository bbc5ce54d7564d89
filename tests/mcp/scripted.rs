//! Servers that the SDK would not make: old, endless, silent, missing and redirecting ones. These need no Python.

use std::convert::Infallible;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

use http::Response;
use http_body_util::BodyExt;
use hyper::body::Incoming;
use hyper::service::service_fn;
use hyper_util::rt::TokioIo;
use tokio::net::TcpListener;
use tokio::time::Instant;

use super::*;

/// Answers each JSON-RPC message with `reply`. Returns the port, and a count of the requests.
async fn serve(reply: impl Fn(&Value) -> Response<String> + Copy + Send + Sync + 'static) -> (u16, Arc<AtomicUsize>) {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let port = listener.local_addr().unwrap().port();
    let requests = Arc::new(AtomicUsize::new(0));
    let counter = requests.clone();
    tokio::spawn(async move {
        while let Ok((socket, _)) = listener.accept().await {
            let counter = counter.clone();
            let service = service_fn(move |request: http::Request<Incoming>| {
                counter.fetch_add(1, SeqCst);
                async move {
                    let body = request.into_body().collect().await.unwrap().to_bytes();
                    Ok::<_, Infallible>(reply(&serde_json::from_slice(&body).unwrap_or_default()))
                }
            });
            tokio::spawn(hyper::server::conn::http1::Builder::new().serve_connection(TokioIo::new(socket), service));
        }
    });
    (port, requests)
}

/// A server from before `server/discover`, which lists one tool a page and counts down from `z`.
fn older_server(message: &Value, next: fn(u8) -> Option<u8>) -> Response<String> {
    let (field, value) = match message["method"].as_str() {
        Some("initialize") => (
            "result",
            json!({"protocolVersion": "2025-03-26", "capabilities": {}, "serverInfo": {"name": "old", "version": "1"}}),
        ),
        Some("tools/list") => {
            let page = message["params"]["cursor"].as_str().map_or(0, |cursor| cursor.parse().unwrap());
            let tool = json!({"name": char::from(b'z' - page % 26), "inputSchema": {"type": "object"}});
            ("result", json!({"tools": [tool], "nextCursor": next(page).map(|page| page.to_string())}))
        }
        _ if message["id"].is_null() => return Response::builder().status(202).body(String::new()).unwrap(),
        _ => ("error", json!({"code": -32601, "message": "Method not found"})),
    };
    let body = json!({"jsonrpc": "2.0", "id": message["id"], field: value});
    Response::builder().header("content-type", "application/json").body(body.to_string()).unwrap()
}

fn command(command: &str, args: &[&str]) -> Transport {
    let args = args.iter().map(ToString::to_string).collect();
    Transport::Stdio { command: command.into(), args, env: Vec::new(), cwd: None }
}

#[tokio::test]
async fn an_older_server_is_greeted_its_way_and_every_page_is_read() {
    let (port, _) = serve(|message| older_server(message, |page| (page < 2).then_some(page + 1))).await;
    let tools = server(http(port), PATIENT).tools().await.unwrap();
    assert_eq!(tools.iter().map(|tool| &tool.name).collect::<Vec<_>>(), ["x", "y", "z"]);
}

#[tokio::test]
async fn a_server_that_fails_at_the_newer_greeting_gets_the_older_one_first() {
    let script = r#"answer() { id=${line#*'"id":'}; echo "{\"jsonrpc\":\"2.0\",\"id\":${id%%[,\}]*},\"result\":$1}"; }
        while read -r line; do case $line in
            *server/discover*) exit 1 ;;
            *'"initialize"'*) answer '{"protocolVersion":"2024-11-05","capabilities":{},"serverInfo":{"name":"s","version":"1"}}' ;;
            *tools/list*) answer '{"tools":[{"name":"z","inputSchema":{}}]}' ;;
        esac; done"#;
    let (port, _) = serve(|message| match message["method"].as_str() {
        Some("server/discover") => Response::builder().status(500).body(String::new()).unwrap(),
        _ => older_server(message, |_| None),
    })
    .await;
    for transport in [command("sh", &["-c", script]), http(port)] {
        assert_eq!(server(transport, PATIENT).tools().await.unwrap()[0].name, "z");
    }
}

#[tokio::test]
async fn an_endless_list_is_given_up() {
    let (port, requests) = serve(|message| older_server(message, |page| Some(page + 1))).await;
    assert_eq!(server(http(port), PATIENT).tools().await.unwrap_err(), UNAVAILABLE);
    assert!((100..110).contains(&requests.load(SeqCst)));
}

#[tokio::test]
async fn a_redirect_is_not_followed() {
    let (target, followed) = serve(|message| older_server(message, |_| None)).await;
    let (port, asked) = serve(move |_| {
        let location = format!("http://127.0.0.1:{target}/mcp");
        Response::builder().status(307).header("location", location).body(String::new()).unwrap()
    })
    .await;
    let server = server(http(port), PATIENT);
    assert_eq!(asked.load(SeqCst), 0);
    assert_eq!(server.tools().await.unwrap_err(), UNAVAILABLE);
    assert_ne!(asked.load(SeqCst), 0);
    assert_eq!(followed.load(SeqCst), 0);
}

#[tokio::test]
async fn a_missing_command_is_a_tool_error() {
    let server = server(command("sublet-no-such-command", &[]), PATIENT);
    assert_eq!(server.call("echo", "{}", &[]).await.unwrap_err(), UNAVAILABLE);
}

#[tokio::test(start_paused = true)]
async fn callers_share_one_wait_for_a_silent_server() {
    let server = server(command("sleep", &["60"]), PATIENT);
    let began = Instant::now();
    let errors = tokio::join!(server.call("a", "{}", &[]), server.call("b", "{}", &[]), server.tools());
    assert_eq!([errors.0.unwrap_err(), errors.1.unwrap_err(), errors.2.unwrap_err()], [UNAVAILABLE; 3]);
    assert_eq!(server.call("c", "{}", &[]).await.unwrap_err(), UNAVAILABLE);
    assert_eq!(began.elapsed().as_secs(), PATIENT.as_secs());
}
