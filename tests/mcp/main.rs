//! The MCP client against a server built on the official Python SDK.
//!
//! Install `requirements.txt`, set `SUBLET_TEST_PYTHON` to that Python, and run
//! `cargo test --test mcp -- --include-ignored`.

mod scripted;

use std::process::Stdio;
use std::sync::Arc;
use std::time::Duration;

use serde_json::{Value, json};
use sublet::tools::{Content, ServerSpec, ToolServer, Transport};
use tokio::io::{AsyncBufReadExt, BufReader};
use tokio::process::{Child, Command};

const SCRIPT: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/mcp/server.py");
const PATIENT: Duration = Duration::from_secs(60);
const TOKEN: &str = "token-for-the-test";
const UNAVAILABLE: &str = "The tool server `test` is unavailable.";

fn python() -> String {
    std::env::var("SUBLET_TEST_PYTHON").expect("SUBLET_TEST_PYTHON must name a Python with tests/mcp/requirements.txt")
}

fn server(transport: Transport, timeout: Duration) -> Arc<ToolServer> {
    ToolServer::new(ServerSpec { name: "test".into(), transport, timeout })
}

fn stdio() -> Transport {
    let env = vec![("GIVEN".into(), "yes".into())];
    Transport::Stdio { command: python(), args: vec![SCRIPT.into()], env, cwd: Some("/".into()) }
}

fn http(port: u16) -> Transport {
    let headers = vec![("authorization".into(), format!("Bearer {TOKEN}"))];
    Transport::Http { url: format!("http://127.0.0.1:{port}/mcp"), headers }
}

async fn listen(port: u16) -> (Child, u16) {
    let mut command = Command::new(python());
    command.args([SCRIPT, "--http", &port.to_string()]).stdout(Stdio::piped()).kill_on_drop(true);
    let mut child = command.spawn().unwrap();
    let line = BufReader::new(child.stdout.take().unwrap()).lines().next_line().await.unwrap();
    (child, line.unwrap().parse().unwrap())
}

async fn text(server: &ToolServer, tool: &str, arguments: Value) -> Result<String, String> {
    match &server.call(tool, &arguments.to_string(), &[]).await?[..] {
        [Content::Text(text)] => Ok(text.clone()),
        other => panic!("{other:?}"),
    }
}

async fn pid(server: &ToolServer) -> String {
    text(server, "pid", json!({})).await.unwrap()
}

async fn is_running(pid: &str) -> bool {
    Command::new("sh").args(["-c", "kill -0 $0", pid]).output().await.unwrap().status.success()
}

/// Polls for something that gives no signal of its own.
async fn eventually(mut holds: impl AsyncFnMut() -> bool) {
    let poll = async {
        while !holds().await {
            tokio::time::sleep(Duration::from_millis(20)).await;
        }
    };
    tokio::time::timeout(PATIENT, poll).await.expect("the condition never held");
}

async fn skip(time: Duration) {
    tokio::time::pause();
    tokio::time::advance(time).await;
    tokio::time::resume();
}

async fn lists_calls_and_cancels(server: &Arc<ToolServer>) {
    let tools = server.tools().await.unwrap();
    let names: Vec<_> = tools.iter().map(|tool| &tool.name).collect();
    assert_eq!(
        names,
        ["draw.dot", "echo", "environment", "exit", "fail", "freeze", "hang", "header", "pid", "wait_for"]
    );
    assert_eq!((&*tools[1].offered_as, &*tools[1].description), ("test__echo", "Returns the text."));
    assert_eq!(tools[1].parameters["required"], json!(["text"]));
    assert!(Arc::ptr_eq(&tools, &server.tools().await.unwrap()));

    assert_eq!(text(server, "echo", json!({"text": "héllo\n"})).await.unwrap(), "héllo\n");
    let image = Content::Image { data_url: "data:image/png;base64,ZG90".into() };
    assert_eq!(server.call("draw.dot", "", &[]).await.unwrap().last(), Some(&image));
    for (tool, arguments, cause) in [
        ("fail", r#"{"reason":"out of paper"}"#, "out of paper"),
        ("echo", "{}", "text"),
        ("echo", "[1]", "must be a JSON object"),
        ("absent", "{}", "absent"),
    ] {
        let error = server.call(tool, arguments, &[]).await.unwrap_err();
        assert!(error.contains(cause), "{error}");
    }

    let caller = server.clone();
    let hanging = tokio::spawn(async move { caller.call("hang", "{}", &[]).await });
    assert_eq!(text(server, "wait_for", json!({"event": "hanging"})).await.unwrap(), "hanging");
    hanging.abort();
    assert_eq!(text(server, "wait_for", json!({"event": "cancelled"})).await.unwrap(), "cancelled");
}

async fn dies_during_a_call(server: &ToolServer) -> tempfile::NamedTempFile {
    let tally = tempfile::NamedTempFile::new().unwrap();
    let error = text(server, "exit", json!({"tally": tally.path()})).await.unwrap_err();
    assert_eq!(error, "The tool server `test` failed during the call. The tool may have run.");
    tally
}

#[tokio::test]
#[ignore = "needs SUBLET_TEST_PYTHON"]
async fn works_over_stdio_in_a_clean_environment() {
    let server = server(stdio(), PATIENT);
    lists_calls_and_cancels(&server).await;

    let mut seen: Value = serde_json::from_str(&text(&server, "environment", json!({})).await.unwrap()).unwrap();
    assert_eq!(seen["cwd"], "/");
    // Python and macOS set these by themselves.
    seen["variables"].as_object_mut().unwrap().retain(|name, _| name != "LC_CTYPE" && !name.starts_with("__"));
    let ours = |name| std::env::var(name).unwrap();
    assert_eq!(seen["variables"], json!({"PATH": ours("PATH"), "HOME": ours("HOME"), "GIVEN": "yes"}));

    let child = pid(&server).await;
    server.close().await;
    assert!(!is_running(&child).await);
}

#[tokio::test]
#[ignore = "needs SUBLET_TEST_PYTHON"]
async fn works_over_http_and_keeps_its_token_out_of_results_and_errors() {
    let (_child, port) = listen(0).await;
    let server = server(http(port), PATIENT);
    lists_calls_and_cancels(&server).await;
    assert_eq!(text(&server, "header", json!({"name": "authorization"})).await.unwrap(), "[redacted]");
    let error = text(&server, "fail", json!({"reason": format!("bad {TOKEN}")})).await.unwrap_err();
    assert!(error.ends_with("bad [redacted]"), "{error}");
}

#[tokio::test]
#[ignore = "needs SUBLET_TEST_PYTHON"]
async fn one_child_is_shared_restarted_when_it_dies_and_stopped_on_drop() {
    let server = server(stdio(), PATIENT);
    let (first, same) = tokio::join!(pid(&server), pid(&server));
    assert_eq!(first, same);

    let tally = dies_during_a_call(&server).await;
    let second = pid(&server).await;
    assert_ne!(first, second);
    assert_eq!(std::fs::read_to_string(tally).unwrap(), "x");

    drop(server);
    eventually(async || !is_running(&second).await).await;
}

#[tokio::test]
#[ignore = "needs SUBLET_TEST_PYTHON"]
async fn an_http_server_keeps_its_list_while_down_and_is_used_again_when_back() {
    let (mut child, port) = listen(0).await;
    let server = server(http(port), PATIENT);
    let tools = server.tools().await.unwrap();
    let tally = dies_during_a_call(&server).await;
    child.wait().await.unwrap();

    skip(Duration::from_secs(3600)).await;
    assert_eq!(server.tools().await.unwrap(), tools);
    assert_eq!(server.call("pid", "", &[]).await.unwrap_err(), UNAVAILABLE);
    assert_eq!(server.tools().await.unwrap(), tools);

    let (child, _) = listen(port).await;
    skip(PATIENT).await;
    assert_eq!(pid(&server).await, child.id().unwrap().to_string());
    assert_eq!(std::fs::read_to_string(tally).unwrap(), "x");
}

#[tokio::test]
#[ignore = "needs SUBLET_TEST_PYTHON"]
async fn a_slow_tool_times_out_and_only_a_stuck_server_is_replaced() {
    let server = server(stdio(), Duration::from_secs(2));
    let first = pid(&server).await;
    assert_eq!(server.call("hang", "", &[]).await.unwrap_err(), "The tool did not answer within 2s. It may have run.");
    assert_eq!(text(&server, "wait_for", json!({"event": "cancelled"})).await.unwrap(), "cancelled");
    assert_eq!(pid(&server).await, first);

    server.call("freeze", "", &[]).await.unwrap_err();
    eventually(async || text(&server, "pid", json!({})).await.is_ok_and(|pid| pid != first)).await;
    eventually(async || !is_running(&first).await).await;
}

#[tokio::test]
#[ignore = "needs SUBLET_TEST_PYTHON"]
async fn a_server_that_starts_too_late_for_the_first_greeting_is_greeted_again() {
    // The first start reads nothing until the second greeting has been sent.
    let late =
        r#"[ -e started ] && exec "$@"; : >started; read -r a; read -r b; { printf '%s\n' "$a" "$b"; cat; } | "$@""#;
    let folder = tempfile::tempdir().unwrap();
    let args = ["-c", late, "sh", &python(), SCRIPT].map(String::from).into();
    let transport = Transport::Stdio { command: "sh".into(), args, env: Vec::new(), cwd: Some(folder.path().into()) };
    assert_eq!(text(&server(transport, PATIENT), "echo", json!({"text": "up"})).await.unwrap(), "up");
}
