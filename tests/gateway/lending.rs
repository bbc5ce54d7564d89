//! Sub-agents call the client's own tools, through ordinary tool calls.

use crate::support::*;

/// Two sub-agents, each of which reads the file that its task names and reports what it got.
pub fn two_readers() -> Provider {
    Provider::new(delegating(delegate(["a", "b"]), |call| {
        match call.messages.iter().find(|message| message.role == "tool") {
            Some(result) => say(result.text.replace("contents of", "read")),
            None => call_tool("read", json!({"path": call.asked()})).id("call_0"),
        }
    }))
}

/// Like `reader`, but a user message after a result does not make it start again.
pub fn steady_reader(files: usize) -> impl Fn(&Call) -> Reply {
    move |call| match results_in(call) {
        done if done < files => call_tool("read", json!({"path": format!("file-{done}")})).reasoning("Hm."),
        _ => say("summary"),
    }
}

/// Like `delegating`, but the main model delegates once whatever follows the result.
pub fn delegating_once(sub_agent: impl Fn(&Call) -> Reply + Send + 'static) -> Provider {
    Provider::new(move |call| match (call.is_main(), results_in(call)) {
        (true, 0) => delegate(["look"]),
        (true, _) => say("final"),
        (false, _) => sub_agent(call),
    })
}

fn results_in(call: &Call) -> usize {
    call.messages.iter().filter(|message| message.role == "tool").count()
}

pub fn stored_bytes(gateway: &Gateway) -> i64 {
    let store = rusqlite::Connection::open(gateway.path("sublet.db")).unwrap();
    store.query_row("SELECT COALESCE(SUM(size), 0) FROM records", [], |row| row.get(0)).unwrap()
}

pub fn with_read() -> Ask {
    ask("go").tools(["read"])
}

#[test]
fn the_main_model_never_reads_lent_calls_or_their_results() {
    for route in Route::ALL {
        let provider = Provider::new(delegating(delegate(["look"]), reader(3)));
        let (gateway, mut chat) = (route.serve(&provider, ""), with_read().system("house rules"));
        assert_eq!(gateway.turn(&mut chat, read_file).text, "final");
        assert_eq!(provider.to(MAIN).len(), 2);
        let sub_agent = provider.last_to(FAST);
        assert!(sub_agent.mentions("house rules") && sub_agent.mentions("contents of file-2"));
        gateway.turn(chat.say("again"), read_file);
        assert!(provider.to(MAIN).iter().all(|call| !call.mentions("file-")));
        assert_eq!(provider.last().text().matches("summary").count(), 2);
        gateway.assert_charged(provider.bill());
    }
}

#[test]
fn siblings_calls_share_a_reply_and_each_result_finds_its_caller() {
    for route in Route::NATIVE {
        let provider = two_readers();
        let (gateway, mut chat) = (route.serve(&provider, ""), with_read());
        let answer = gateway.step(&mut chat, read_file);
        assert_eq!((answer.names(), &*answer.finish), (vec!["read", "read"], "tool_calls"));
        let last = chat.history.len() - 1;
        chat.history.swap(last - 1, last);
        gateway.ask(&chat);
        assert_eq!(provider.last().results("result"), ["read a", "read b"]);
    }
}

#[test]
fn a_reply_of_lent_calls_gives_the_main_models_context_and_its_own_cost() {
    let provider = Provider::new(delegating(delegate(["look"]), reader(2)));
    let (gateway, mut chat) = (Gateway::serve(&provider, ""), with_read());
    gateway.step(&mut chat, |_| filler("file", 5000));
    let usage = gateway.step(&mut chat, read_file).usage;
    assert_eq!((usage.input, usage.output), (provider.last_to(MAIN).tokens().prompt(), 0));
    assert_eq!(usage.nanodollars(), provider.last().bill());
    gateway.ask(&chat);
    let row = &gateway.executions("agent=fast", 1)[0];
    let billed: u64 = provider.to(FAST).iter().map(|call| call.bill()).sum();
    assert_eq!((row["status"].str(), (row["credits"].as_f64().unwrap() * 1e7).round() as u64), ("ok", billed));
}

#[test]
fn a_round_that_delegates_and_calls_a_tool_gets_both_results() {
    for (route, files) in Route::ALL.into_iter().zip([0, 2, 2, 0, 1, 0, 0, 1]) {
        let first = delegate(["look"]).and_call("read", json!({"path": "own"}));
        let provider = Provider::new(delegating(first, reader(files)));
        let (gateway, mut chat) = (route.serve(&provider, ""), with_read());
        assert_eq!(gateway.turn(&mut chat, read_file).text, "final");
        let call = provider.last();
        assert_eq!((call.roles(), call.last()), (vec!["user", "assistant", "tool", "tool"], "contents of own"));
        assert_eq!((call.results("result"), provider.to(FAST).len()), (vec!["summary".into()], files + 1));
        provider.script(always(say("hello")));
        gateway.ask(chat.user("and?"));
        assert!(provider.last().messages.starts_with(&call.messages));
    }
}

#[test]
fn without_parallel_calls_a_reply_carries_one() {
    let provider = two_readers();
    let (gateway, mut chat) = (Gateway::serve(&provider, ""), with_read().set("parallel_tool_calls", false));
    assert_eq!([(); 3].map(|()| gateway.step(&mut chat, read_file).calls.len()), [1, 1, 0]);
    assert_eq!(provider.last().results("result"), ["read a", "read b"]);
    assert_eq!(provider.to(FAST).len(), 4);
}

#[test]
fn a_call_to_a_tool_that_was_not_given_never_reaches_the_client() {
    let order = json!({"tasks": [{"task": "look", "tools": ["read"]}]});
    let script = |call: &Call| if call.after_tool() { say("gave up") } else { call_tool("write", json!({})) };
    let provider = Provider::new(delegating(delegate_with(order), script));
    assert_eq!(Gateway::serve(&provider, "").ask(ask("go").tools(["read", "write"])).text, "final");
    assert_eq!(provider.last_to(FAST).tools, ["read"]);
    assert!(provider.last_to(FAST).last().contains("no tool named `write`"));
}

#[test]
fn never_lend_withholds_tools_by_pattern() {
    let tools = ["read", "write_file", "Task", "transfer_to_sales", "attempt_completion"];
    for (settings, lent) in [("", &tools[..2]), ("delegation.never_lend = ['write*', 'read']", &tools[2..])] {
        let provider = Provider::new(delegating(delegate(["look"]), reader(0)));
        Gateway::serve(&provider, settings).ask(ask("go").tools(tools));
        assert_eq!(provider.last_to(FAST).tools, lent);
    }
}

#[test]
fn a_tool_that_the_client_withdraws_is_no_longer_lent() {
    let provider = Provider::new(delegating(delegate(["look"]), reader(2)));
    let (gateway, mut chat) = (Gateway::serve(&provider, ""), with_read());
    gateway.step(&mut chat, read_file);
    assert_eq!(gateway.ask(chat.tools(["write"])).text, "final");
    assert!(provider.last_to(FAST).last().contains("not available now"));
}

#[test]
fn a_queued_call_is_lent_only_if_the_next_request_allows_it() {
    let changes: [fn(Ask) -> Ask; 3] = [
        |chat| chat.set("tool_choice", "none"),
        |chat| chat.tools(["write"]),
        |chat| chat.tools([""; 0]).set("parallel_tool_calls", Value::Null),
    ];
    for change in changes {
        let provider = two_readers();
        let (gateway, mut chat) = (Gateway::serve(&provider, ""), with_read().set("parallel_tool_calls", false));
        gateway.step(&mut chat, read_file);
        assert_eq!(gateway.ask(change(chat)).text, "final");
        let results = provider.last().results("result");
        assert!(results[0] == "read a" && results[1].contains("not available now"), "{results:?}");
    }
}

#[test]
fn a_paused_sub_agent_survives_a_crash_before_each_request() {
    let provider = Provider::new(delegating(delegate(["look"]), reader(2)));
    let (mut gateway, mut chat) = (Gateway::serve(&provider, ""), with_read());
    while !gateway.step(&mut chat, read_file).calls.is_empty() {
        gateway.restart();
    }
    assert_eq!((provider.last().results("result"), provider.to(FAST).len()), (vec!["summary".into()], 3));
}

#[test]
fn a_retry_or_a_branch_starts_from_the_same_pause() {
    let provider = two_readers();
    let gateway = Gateway::serve(&provider, "");
    let paused = gateway.ask(with_read());
    let branches = ["left", "left", "right"].map(|side| {
        let mut branch = with_read();
        branch.record(&paused, |_| side.into());
        gateway.turn(&mut branch, read_file);
        assert_eq!(provider.last().results("result"), [side; 2]);
        branch
    });
    provider.script(always(say("hello")));
    gateway.ask(branches[0].clone().user("and?"));
    assert_eq!(provider.last().results("result"), ["left"; 2]);
    gateway.assert_charged(provider.bill());
}

#[test]
fn another_key_or_end_user_cannot_wake_a_sub_agent_with_its_call_ids() {
    let provider = two_readers();
    let (gateway, mut chat) = (Gateway::serve(&provider, KEYS), with_read());
    gateway.key(RED_SECRET).step(&mut chat, read_file);
    for (key, chat) in [(BLUE_SECRET, chat.clone()), (RED_SECRET, chat.set("user", "lee"))] {
        gateway.key(key).ask(&chat);
        assert_eq!(provider.last().body["messages"], gateway.body(&chat)["messages"]);
    }
    assert_eq!(provider.to(FAST).len(), 2);
}

#[test]
fn a_pause_that_expires_is_cancelled_and_the_main_model_carries_on() {
    let provider = two_readers();
    let (gateway, mut chat) = (Gateway::serve(&provider, "store.keep_threads = '200ms'"), with_read());
    gateway.step(&mut chat, read_file);
    until("the cancellations", || {
        gateway.admin("/admin/executions?agent=fast&status=cancelled").json()["data"].list().len() == 2
    });
    until("the main model's reading them", || {
        gateway.ask(&chat).text == "final" && provider.last().mentions("contents of b")
    });
}

#[test]
fn stored_bytes_grow_no_faster_than_the_conversation() {
    let [short, long] = [8, 40].map(|round_trips| {
        let provider = Provider::new(delegating(delegate(["look"]), reader(round_trips)));
        let gateway = Gateway::serve(&provider, "delegation.max_steps = 50");
        gateway.turn(&mut with_read(), read_file);
        assert_eq!(provider.last().results("status"), ["ok"]);
        stored_bytes(&gateway)
    });
    assert!(long <= 5 * short, "{short} and {long} bytes");
}

/// The task "write" ends at once with a result that is cut to 16 kB, and "look" makes `round_trips` lent calls.
fn a_writer_beside_a_reader(round_trips: usize) -> Provider {
    let sub_agent =
        move |call: &Call| if call.asked() == "write" { say(filler("long", 4100)) } else { reader(round_trips)(call) };
    Provider::new(delegating(delegate(["write", "look"]), sub_agent))
}

#[test]
fn a_finished_siblings_result_is_stored_once_however_long_it_waits() {
    let [short, long] = [2, 12].map(|round_trips| {
        let provider = a_writer_beside_a_reader(round_trips);
        let (mut gateway, mut chat) = (Gateway::serve(&provider, ""), with_read());
        gateway.step(&mut chat, read_file);
        gateway.restart();
        gateway.turn(&mut chat, read_file);
        assert_eq!(provider.last().results("result"), [filler("long", 4000), "summary".into()]);
        stored_bytes(&gateway)
    });
    assert!(long - short < 10 * 4000, "{short} and {long} bytes");
}

#[test]
fn a_finished_sibling_whose_result_is_gone_has_failed() {
    let provider = a_writer_beside_a_reader(1);
    let (mut gateway, mut chat) = (Gateway::serve(&provider, ""), with_read());
    gateway.step(&mut chat, read_file);
    assert_eq!(gateway.database().execute("DELETE FROM records WHERE hint = 0 AND size > 16000", []), Ok(1));
    gateway.restart();
    gateway.turn(&mut chat, read_file);
    assert_eq!(provider.last().results("status"), ["failed", "ok"]);
}

#[test]
fn a_finished_siblings_result_outlasts_a_failed_lookup() {
    let provider = a_writer_beside_a_reader(1);
    let (mut gateway, mut chat) = (Gateway::serve(&provider, ""), with_read());
    gateway.step(&mut chat, read_file);
    gateway.restart();
    gateway.with_unreadable_pieces(16_000, || assert_eq!(gateway.try_ask(&chat).error["code"], "store_unavailable"));
    gateway.turn(&mut chat, read_file);
    assert_eq!(provider.last().results("status"), ["partial", "ok"]);
}
