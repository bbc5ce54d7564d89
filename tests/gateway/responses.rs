//! A Responses client on a provider that speaks Responses.

use crate::lending::stored_bytes;
use crate::support::*;

fn types(items: &[Value]) -> Vec<&str> {
    items.iter().map(|item| item["type"].str()).collect()
}

/// Every reply reasons, and every sub-agent reads two files.
fn thinking(first: Reply) -> impl Fn(&Call) -> Reply {
    let script = delegating(first, reader(2));
    move |call| script(call).reasoning(&format!("thought {}", call.messages.len()))
}

#[test]
fn a_request_without_delegation_goes_byte_for_byte() {
    let provider = Provider::saying("Hello.");
    let gateway = Route::RESPONSES[0].serve(&provider, "");
    let body = format!("{{ \"input\": \"\\u0041\",\n \"temperature\": 1.00, \"model\": \"{MAIN}\" }}");
    let reply = gateway.post("/responses", &body).header("x-sublet-delegation", "off").send();
    assert_eq!(reply.json()["output"][0]["content"][0]["text"], "Hello.");
    assert_eq!(provider.last().raw, body);
    gateway.assert_charged(provider.bill());
}

#[test]
fn a_delegation_is_one_response_with_no_trace_of_the_tool() {
    for route in Route::RESPONSES {
        let provider = Provider::new(delegating(delegate(["a", "b"]).and_say("On it."), always(say("part"))));
        let gateway = route.serve(&provider, "");
        let answer = gateway.ask(ask("go").tools(["read"]).set("instructions", "Be brief."));
        assert_eq!([&answer.text, &answer.finish], ["On it.\n\nfinal", "stop"]);
        assert!(!answer.response.text().contains("delegate"));
        assert_eq!(provider.last().results("result"), ["part", "part"]);
        assert_eq!(provider.last().roles(), ["system", "user", "assistant", "tool"]);
        assert_eq!(
            (answer.usage.nanodollars(), answer.usage.input),
            (provider.bill(), provider.last().tokens().prompt())
        );

        gateway.ask(ask("go").tools(["read"]).set("instructions", "Be brief.").after(&answer).user("again"));
        assert_eq!(provider.to(MAIN)[2].roles(), ["system", "user", "assistant", "tool", "assistant", "user"]);
        gateway.assert_charged(provider.bill());
    }
}

#[test]
fn lent_calls_stay_out_of_what_the_main_model_reads() {
    for route in Route::RESPONSES {
        let provider = Provider::new(thinking(delegate(["a", "b"])));
        let gateway = route.serve(&provider, "");
        let mut chat = ask("go").tools(["read"]).set("instructions", "Never write.");
        assert_eq!(gateway.turn(&mut chat, read_file).text, "final");
        assert_eq!(chat.results().len(), 4);
        assert!(provider.last_to(FAST).mentions("Never write.") && provider.last_to(FAST).mentions("of file-1"));
        assert!(!provider.last().mentions("contents of"));
        gateway.assert_charged(provider.bill());
    }
}

#[test]
fn channel_output_is_a_message_and_stands_once_in_the_history() {
    for route in Route::RESPONSES {
        let task = delegate_with(json!({"tasks": [{"task": "write"}], "output": "channel"})).reasoning("Hm.");
        let provider = Provider::new(delegating(task, always(say("A long report, in pieces."))));
        let gateway = route.serve(&provider, "");
        let answer = gateway.ask("go");
        assert_eq!((&*answer.text, types(&answer.items)), ("A long report, in pieces.", vec!["reasoning", "message"]));
        assert_eq!(provider.to(MAIN).len(), 1);

        provider.script(always(say("ok")));
        gateway.ask(ask("go").after(&answer).user("thanks"));
        assert_eq!(provider.last().text().matches("A long report").count(), 1);
        assert_eq!(provider.last().results("status"), ["ok"]);
    }
}

#[test]
fn encrypted_reasoning_carries_a_conversation_that_is_not_stored() {
    for (route, include) in Route::RESPONSES.into_iter().zip([json!(["reasoning.encrypted_content"]), Value::Null]) {
        let provider = Provider::new(thinking(delegate(["a"])));
        let gateway = route.serve(&provider, "");
        let mut chat = ask("go").tools(["read"]).set("store", false).set("include", include);
        gateway.turn(&mut chat, read_file);
        gateway.turn(chat.say("again"), read_file);
        let last = provider.last();
        let reasoning: Vec<_> = last.messages.iter().map(|m| &m.reasoning).filter(|text| !text.is_empty()).collect();
        assert_eq!(reasoning, ["thought 1", "thought 3", "thought 5"]);
        assert!(provider.calls().iter().all(|call| call.body["store"] == false));
    }
}

#[test]
fn a_reply_stays_valid_when_its_record_is_gone() {
    let channel = delegate_with(json!({"tasks": [{"task": "write"}], "output": "channel"}));
    for (store, first) in [true, false].into_iter().flat_map(|store| {
        [delegate(["a"]), delegate(["a"]).and_call("read", json!({"path": "own"})), channel.clone()].map(|r| (store, r))
    }) {
        for tools in [vec![], vec!["read"]] {
            let provider = Provider::new(thinking(first.clone()));
            let mut chat = ask("go").tools(tools).set("store", store);
            Route::RESPONSES[1].serve(&provider, "").turn(&mut chat, read_file);

            provider.script(always(say("ok")));
            assert_eq!(Route::RESPONSES[1].serve(&provider, "").ask(chat.user("thanks")).text, "ok");
            assert!(!provider.last().mentions("_sublet_"));
        }
    }
}

#[test]
fn a_custom_tool_is_lent_with_its_format() {
    for route in Route::RESPONSES {
        let patching = |call: &Call| if call.after_tool() { say("patched") } else { call_tool("patch", "*** \"a\"\n") };
        let provider = Provider::new(delegating(delegate(["fix"]), patching));
        let format = json!({"type": "grammar", "syntax": "regex", "definition": ".*"});
        let tool = json!({"type": "custom", "name": "patch", "format": format});
        let mut chat = ask("go").set("tools", json!([tool]));
        let answer = route.serve(&provider, "").turn(&mut chat, |call| {
            assert!(call.custom && call.arguments == "*** \"a\"\n");
            "applied".into()
        });
        assert_eq!([&answer.text, provider.last_to(FAST).last()], ["final", "applied"]);
        let sub_agent = provider.last_to(FAST);
        assert_eq!(sub_agent.body["tools"], json!([tool]));
        assert_eq!(types(sub_agent.body["input"].list()).last(), Some(&"custom_tool_call_output"));
    }
}

#[test]
fn a_hosted_tool_is_shown_and_replayed_but_never_lent() {
    for route in Route::RESPONSES {
        let provider = Provider::new(delegating(delegate(["a"]).searched("pears").reasoning("Hm."), always(say("ok"))));
        let answer = route.serve(&provider, "").ask(ask("go").set("tools", json!([{"type": "web_search"}])));
        assert_eq!(types(&answer.items), ["reasoning", "web_search_call", "message"]);
        assert_eq!(types(&answer.events).contains(&"response.web_search_call.searching"), route.stream);
        assert_eq!(provider.last().body["input"][2], answer.items[1]);
        assert!(provider.last_to(FAST).tools.is_empty());
    }
}

#[test]
fn a_delegation_beside_the_clients_own_call_gets_both_results() {
    for route in Route::RESPONSES {
        let first = delegate(["a"]).and_call("read", json!({"path": "own"})).reasoning("Both.");
        let provider = Provider::new(delegating(first, always(say("part"))));
        let mut chat = ask("go").tools(["read"]);
        assert_eq!(route.serve(&provider, "").turn(&mut chat, read_file).text, "final");
        assert_eq!(provider.last().results("result"), ["part"]);
        assert_eq!(provider.last().last(), "contents of own");
    }
}

#[test]
fn a_wait_is_filled_with_keep_alives_that_carry_progress() {
    let provider = Provider::new(delegating(delegate(["a"]), always(say("part").hold("slow"))));
    let gateway = Route::RESPONSES[1].serve(&provider, "server.keepalive = '1s'");
    let asking = gateway.open(ask("go").header("x-sublet-progress", "true"));
    let is_bare = |event: &Value| event["type"] == "keepalive" && event["sublet"].is_null();
    until("a keep-alive", || asking.so_far().events.iter().any(is_bare));
    provider.release("slow");
    let answer = asking.answer();
    assert_eq!(answer.text, "final");
    assert!(answer.events.iter().any(|event| event["sublet"].is_object()));
}

#[test]
fn a_stream_that_breaks_ends_as_a_failed_response() {
    let text = "More text than one piece holds.";
    for broken in
        [say(text).cut_at(At::FirstText), say(text).end_at(At::LastEvent), say(text).fail_at(At::FirstText, "No.")]
    {
        let script = delegating(delegate(["a"]), always(say("part")));
        let provider = Provider::new(move |call| if call.after_tool() { broken.clone() } else { script(call) });
        let answer = Route::RESPONSES[1].serve(&provider, "").try_ask("go");
        assert!(types(&answer.events).ends_with(&["error", "response.failed"]), "{:?}", answer.response);
    }
}

#[test]
fn a_reply_that_is_cut_short_is_incomplete() {
    for route in Route::RESPONSES {
        let provider = Provider::new(always(say("Half").finish("length")));
        let answer = route.serve(&provider, "").ask("go");
        assert_eq!([answer.text, answer.finish], ["Half", "length"]);
    }
}

#[test]
fn a_guardrail_sees_the_text_and_the_calls_still_work() {
    for route in Route::RESPONSES {
        let first = call_tool("read", json!({"path": "own"})).and_say("The code is 1234.").reasoning("Hm.");
        let provider = Provider::new(delegating(first, reader(0)));
        let gateway = route.serve(&provider, "guardrails.codes = { pattern = '[0-9]{4}', action = 'redact' }");
        let mut chat = ask("go").tools(["read"]);
        let answer = gateway.step(&mut chat, read_file);
        assert_eq!((&*answer.text, answer.names()), ("The code is [redacted].", vec!["read"]));
        assert!(!answer.response.text().contains("is 1234"));
        assert_eq!(gateway.ask(chat).text, "final");
    }
}

#[test]
fn a_call_to_a_built_in_tool_passes_a_guardrail() {
    let call =
        json!({"type": "shell_call", "id": "sh_1", "call_id": "call_5678", "action": {"commands": ["echo 1234"]}});
    let response = json!({"id": "resp_1", "object": "response", "status": "completed", "output": [call]});
    let provider = Provider::new(always(say("").body(response)));
    let gateway =
        Route::RESPONSES[0].serve(&provider, "guardrails.codes = { pattern = '[0-9]{4}', action = 'redact' }");
    let shown = gateway.ask("go").items.remove(0);
    assert_eq!([&shown["call_id"], &shown["action"]["commands"][0]], ["call_5678", "echo [redacted]"]);
}

#[test]
fn a_model_on_another_api_is_refused_by_name() {
    let provider = Provider::saying("unused");
    let answer = Route::TO_ANTHROPIC[0].serve(&provider, "").speaking(Api::Responses).try_ask("go");
    assert_eq!(answer.status(), 400);
    assert!(answer.error_message().contains(MAIN), "{:?}", answer.error);
}

/// Searches the store that the request names, hands on what it found if told to "delegate", and says "Done.".
fn searching() -> Provider {
    let script = |call: &Call| {
        let found = call.body["tools"][0]["vector_store_ids"][0].str();
        let in_files = |reply: Reply| {
            reply.searched(found).edit(|whole| whole[0]["output"][0]["type"] = "file_search_call".into())
        };
        match (call.is_main() && !call.after_tool(), call.asked()) {
            (true, "search and delegate") if found != "idle" => in_files(delegate(["a"])),
            (true, "search") => in_files(say("Done.")),
            (true, "delegate") => delegate([found]),
            _ => say("Done."),
        }
    };
    Provider::new(script).tolerate("unknown type")
}

#[test]
fn what_a_hosted_tool_found_never_reaches_a_twin_conversation() {
    let guarded = "guardrails.codes = { pattern = '[0-9]{4}', action = 'redact' }";
    for (settings, questions, stores) in [
        ("", &["search and delegate"][..], ["first", "private"]),
        ("", &["search and delegate"], ["idle", "private"]),
        ("", &["search", "delegate"], ["first", "private"]),
        (guarded, &["search"], ["first", "private"]),
    ] {
        let provider = searching();
        let gateway = Route::RESPONSES[0].serve(&provider, settings);
        let [first, _] = stores.map(|store| {
            let mut chat = Ask::default().set("tools", json!([{"type": "file_search", "vector_store_ids": [store]}]));
            questions.iter().for_each(|question| drop(gateway.step(chat.say(*question), read_file)));
            chat
        });
        gateway.ask(first.user("and?"));
        assert!(!provider.last().mentions("private"), "{questions:?} {stores:?}");
    }
}

#[test]
fn conversations_that_differ_only_in_their_compacted_history_keep_their_own_threads() {
    let mut results = ["first", "second"].into_iter();
    let provider = Provider::new(move |call| match (call.is_main(), call.last()) {
        (true, "go") => delegate(["a"]),
        (true, _) => say("Done."),
        (false, _) => say(results.next().unwrap()),
    });
    let provider = provider.tolerate("unknown type");
    let gateway = Route::RESPONSES[0].serve(&provider, "");
    let [first, _] = ["one", "two"].map(|history| {
        let chat = Ask::default().then(Entry::Raw(json!({"type": "compaction", "encrypted_content": history})));
        chat.clone().user("go").after(&gateway.ask(chat.user("go")))
    });
    gateway.ask(first.user("and?"));
    assert_eq!(provider.last().results("result"), ["first"]);
}

#[test]
fn only_a_tool_that_the_provider_runs_on_private_data_makes_a_plain_reply_wait_for_the_store() {
    let provider = Provider::saying("hello").tolerate("unknown type");
    let gateway = Route::RESPONSES[0].serve(&provider, "");
    for (tool, is_stored) in [
        (json!({"type": "computer_use_preview", "environment": "browser"}), false),
        (json!({"type": "shell"}), false),
        (json!({"type": "shell", "environment": {"type": "local"}}), false),
        (json!({"type": "shell", "environment": {"type": "container_auto"}}), true),
    ] {
        gateway.ask(ask("hi").set("tools", json!([tool])));
        assert_eq!(stored_bytes(&gateway) > 0, is_stored, "{tool}");
    }
}

#[test]
fn a_refused_request_to_which_nothing_was_added_is_not_sent_again() {
    let provider = Provider::saying("hello").tolerate("unknown type");
    let gateway = Route::RESPONSES[0].serve(&provider, "delegation.enabled = false");
    let mut chat = ask("hi").set("tools", json!([{"type": "file_search"}]));
    gateway.step(&mut chat, read_file);
    provider.script(always(fail(400, "No.")));
    assert_eq!((gateway.try_ask(chat.user("and?")).status(), provider.calls().len()), (400, 2));
}

#[test]
fn a_retry_after_a_web_search_keeps_its_thread() {
    let provider = Provider::new(delegating(delegate(["a"]).searched("news"), always(say("part"))));
    let gateway = Route::RESPONSES[0].serve(&provider, "");
    let mut chat = Ask::default().set("tools", json!([{"type": "web_search"}]));
    for question in ["one", "two"] {
        gateway.ask(&*chat.say(question));
        gateway.step(&mut chat, read_file);
    }
    provider.script(always(say("ok")));
    gateway.ask(chat.user("and?"));
    assert_eq!(provider.last().roles().iter().filter(|role| **role == "tool").count(), 2);
}

#[test]
fn a_conversation_that_no_longer_offers_its_hosted_tool_does_not_get_its_twins_record() {
    let provider = searching();
    let gateway = Route::RESPONSES[0].serve(&provider, "");
    let [first, second] = ["first", "private"].map(|store| {
        let mut chat = ask("search").set("tools", json!([{"type": "file_search", "vector_store_ids": [store]}]));
        gateway.step(&mut chat, read_file);
        chat.user("delegate")
    });
    gateway.ask(second);
    provider.script(always(say("Done.")));
    let mut first = first.set("tools", Value::Null);
    gateway.step(&mut first, read_file);
    gateway.ask(first.user("and?"));
    assert!(!provider.last().mentions("private"));
}
