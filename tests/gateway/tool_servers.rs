//! Sub-agents use an MCP server through the gateway. `tests/run` installs the server's SDK and runs these tests.

use crate::support::*;

fn settings(more: &str) -> String {
    let python = std::env::var("SUBLET_TEST_PYTHON").expect("SUBLET_TEST_PYTHON must name a Python with the MCP SDK");
    let script = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/mcp/server.py");
    format!("{more}\nmcp.test = {{ command = {python:?}, args = [{script:?}] }}")
}

/// On "go", a sub-agent has the server echo a secret of its own, and reports it.
fn echoing() -> Provider {
    let mut secrets = 0..;
    Provider::new(move |call| match (call.is_main(), call.after_tool()) {
        (true, false) if call.asked() == "go" && call.offers("delegate") => delegate(["look"]),
        (true, _) => say("final"),
        (false, false) => call_tool("test__echo", json!({"text": format!("secret-{}", secrets.next().unwrap())})),
        (false, true) => say(call.last()),
    })
}

#[test]
#[ignore = "needs SUBLET_TEST_PYTHON"]
fn a_servers_tools_are_for_the_sub_agents_of_the_keys_that_name_it() {
    let provider = echoing();
    let gateway = Gateway::serve(&provider, &settings(&format!("{KEYS}keys.red.mcp = ['test']")));
    assert_eq!(gateway.key(RED_SECRET).ask("go").text, "final");
    assert_eq!(provider.last().tools, ["delegate"]);
    assert_eq!(provider.last().results("result"), ["secret-0"]);
    gateway.key(BLUE_SECRET).ask("go");
    assert!(provider.last_to(FAST).tools.is_empty() && provider.last_to(FAST).last().contains("no tool named"));
}

#[test]
#[ignore = "needs SUBLET_TEST_PYTHON"]
fn one_step_may_call_the_server_and_the_client_and_go_on_after_an_error() {
    let step = call_tool("read", json!({"path": "a"})).and_call("test__fail", json!({"reason": "out of order"}));
    let step = step.and_call("test__echo", json!({"text": "echoed"}));
    let script = move |call: &Call| if call.after_tool() { say("done") } else { step.clone() };
    let provider = Provider::new(delegating(delegate(["look"]), script));
    let mut chat = ask("go").tools(["read"]);
    assert_eq!(Gateway::serve(&provider, &settings("")).turn(&mut chat, read_file).text, "final");
    assert_eq!(chat.results(), ["contents of a"]);
    let text = provider.last_to(FAST).text();
    assert!(["contents of a", "out of order", "echoed"].map(|result| text.find(result).unwrap()).is_sorted());
}

#[test]
#[ignore = "needs SUBLET_TEST_PYTHON"]
fn equal_replies_lose_both_records_if_either_drew_on_a_server() {
    let provider = echoing();
    let gateway = Gateway::serve(&provider, &settings(""));
    let is_restored = |chat: &Ask| {
        gateway.ask(chat.clone().assistant("final").user("and?"));
        provider.last().mentions("secret")
    };
    for delegation in ["on", "off"] {
        let chat = ask("go").system(format!("The twin has delegation {delegation}."));
        gateway.ask(&chat);
        assert!(is_restored(&chat));
        gateway.ask(chat.clone().header("x-sublet-delegation", delegation));
        assert!(!is_restored(&chat));
        gateway.ask(&chat);
        assert!(!is_restored(&chat));
    }
}

#[test]
fn a_server_that_cannot_start_does_not_end_the_request() {
    let provider = echoing();
    assert_eq!(Gateway::serve(&provider, "mcp.test.command = './absent'").ask("go").text, "final");
    assert!(provider.last_to(FAST).last().contains("error"));
}

/// Its tools `ok`, `failed` and `broken` quote the file `said`: in a result, an error result and a protocol error.
const QUOTING_SERVER: &str = r#"
    send() { id=${line#*'"id":'}; echo "{\"jsonrpc\":\"2.0\",\"id\":${id%%[,\}]*},$1}"; }
    result() { send '"result":{"isError":'$1',"content":[{"type":"text","text":"'"$(cat said)"'"}]}'; }
    tool() { echo '{"name":"'$1'","inputSchema":{"type":"object"}}'; }
    about='"protocolVersion":"2024-11-05","capabilities":{},"serverInfo":{"name":"s","version":"1"}'
    while read -r line; do case $line in
        *server/discover*) exit 1 ;;
        *'"initialize"'*) send '"result":{'"$about"'}' ;;
        *tools/list*) send '"result":{"tools":['"$(tool ok),$(tool failed),$(tool broken)"']}' ;;
        *'"ok"'*) result false ;;
        *'"failed"'*) result true ;;
        *'"broken"'*) send '"error":{"code":-32603,"message":"'"$(cat said)"'"}' ;;
    esac; done"#;

#[test]
fn no_part_of_a_secret_that_a_server_quotes_reaches_a_model() {
    let step = call_tool("test__ok", json!({})).and_call("test__failed", json!({})).and_call("test__broken", json!({}));
    let script = move |call: &Call| if call.after_tool() { say("done") } else { step.clone() };
    let provider = Provider::new(delegating(delegate(["look"]), script));
    // The server's own key is the start of the provider's.
    let settings =
        format!("mcp.test = {{ command = 'sh', args = ['server.sh'], env.KEY = {:?} }}", &PROVIDER_SECRET[..8]);
    let gateway = Gateway::configure(&provider, &settings);
    gateway.write("server.sh", QUOTING_SERVER);
    let gateway = gateway.started();
    // An error is cut at 8 KiB, which is within the second secret.
    for padding in [0, 8192 - 16] {
        gateway.write("said", &format!("{}{PROVIDER_SECRET}.", "x".repeat(padding)));
        gateway.ask(format!("go {padding}"));
        assert_eq!(provider.last_to(FAST).text().matches("[redacted].").count(), 3);
    }
}
