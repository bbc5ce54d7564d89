//! What Sublet adds to a request, and every case in which it adds nothing.

use crate::support::*;

#[test]
fn a_request_goes_upstream_as_it_came_with_one_tool_after_the_clients() {
    let provider = Provider::saying("hello").tolerate("unknown field");
    let gateway = Gateway::serve(&provider, "");
    let tool = r#"{"function":{"parameters":{"z":1.50,"a":{}},"name":"read"},"type":"function"}"#;
    let messages = r#"[{"content":"caf\u00e9","role":"user","cache_control":{"type":"ephemeral"}}]"#;
    let body = format!(r#"{{"novel":1e2,"messages":{messages},"model":"{MAIN}","tools":[{tool}]}}"#);
    let response = gateway.post("/chat/completions", &body).send();
    assert_eq!(response.header("x-sublet-delegation"), "on");
    assert_ne!(response.header("x-sublet-request-id"), "");
    let call = provider.last();
    assert_eq!(call.tools, ["read", "delegate"]);
    assert!(call.raw.starts_with(body.strip_suffix("]}").unwrap().as_bytes()), "{:?}", call.raw);
    assert_eq!(call.secret(), PROVIDER_SECRET);
}

#[test]
fn the_tool_takes_at_most_1400_characters() {
    let provider = Provider::saying("hello");
    Gateway::serve(&provider, "").ask(ask("hi").tools(["read"]));
    let tool = provider.last().body["tools"][1].to_string();
    assert!(tool.len() <= 1400, "{} characters: {tool}", tool.len());
    for argument in ["task", "agent", "tools", "resume", "for_each", "briefing", "context", "combine", "output"] {
        assert!(tool.contains(&format!("\"{argument}\":")), "{argument}");
    }
}

#[test]
fn a_reply_that_hides_nothing_keeps_the_providers_own_fields() {
    for route in Route::CHAT {
        let reply = say("hello").extra("citations", json!(["a"])).header("x-request-id", "req-7");
        let provider = Provider::new(always(reply));
        let gateway = route.serve(&provider, "");
        let answer = gateway.ask("hi");
        assert_eq!((&*answer.text, &*answer.model, answer.header("x-request-id")), ("hello", MAIN, "req-7"));
        assert!(answer.response.text().contains(r#""citations":["a"]"#));
        assert_eq!(answer.usage.input, provider.last().tokens().prompt());
        gateway.assert_charged(provider.bill());
    }
}

#[test]
fn a_request_that_a_tool_could_harm_is_forwarded_byte_for_byte() {
    let provider = Provider::saying("{}");
    let gateway = Gateway::serve(&provider, "");
    let schema = json!({"type": "json_schema", "json_schema": {"name": "title", "schema": {"type": "object"}}});
    for (request, reason) in [
        (ask("hi").header("x-sublet-delegation", "off"), "header"),
        (ask("hi").set("n", 2), "n"),
        (ask("hi").set("response_format", json!({"type": "json_object"})), "json_output"),
        (ask("hi").set("response_format", schema), "json_output"),
        (ask("hi").set("modalities", json!(["text", "audio"])), "audio_output"),
        (ask("hi").set("logprobs", true), "logprobs"),
        (ask("hi").set("prediction", json!({"type": "content", "content": "x"})), "prediction"),
        (ask("hi").set("functions", json!([{"name": "old"}])), "legacy_functions"),
        (ask("hi").limit(255), "token_limit"),
        (ask("hi").tools((0..128).map(|number| format!("tool_{number}"))), "full_tool_list"),
        (ask("hi").tools(["read"]).set("tool_choice", "required"), "tool_choice"),
    ] {
        let answer = gateway.ask(&request);
        assert_eq!(answer.header("x-sublet-delegation"), format!("off; reason={reason}"));
        assert_eq!(provider.last().raw, gateway.body(&request).to_string(), "{reason}");
        assert_eq!(answer.text, "{}");
    }
    assert_eq!(gateway.ask(ask("hi").limit(256)).header("x-sublet-delegation"), "on");
}

#[test]
fn the_config_or_a_key_turns_delegation_off() {
    let provider = Provider::saying("hello");
    let mut gateway = Gateway::serve(&provider, &format!("{KEYS}keys.red.delegation.enabled = false"));
    let offered = |gateway: &Gateway| {
        [RED_SECRET, BLUE_SECRET].map(|secret| {
            let answer = gateway.key(secret).ask("hi");
            (answer.header("x-sublet-delegation").to_owned(), provider.last().offers("delegate"))
        })
    };
    let off = ("off; reason=disabled".to_owned(), false);
    assert_eq!(offered(&gateway), [off.clone(), ("on".to_owned(), true)]);
    gateway.reconfigure("delegation.enabled = false");
    gateway.restart();
    assert_eq!(offered(&gateway), [off.clone(), off]);
}

#[test]
fn a_tool_choice_of_none_or_a_named_tool_is_forwarded() {
    let provider = Provider::saying("hello");
    let gateway = Gateway::serve(&provider, "");
    for choice in [json!("none"), json!({"type": "function", "function": {"name": "read"}})] {
        gateway.ask(ask("hi").tools(["read"]).set("tool_choice", choice.clone()));
        assert_eq!(provider.last().body["tool_choice"], choice);
        assert!(!provider.last().may_call("delegate"));
    }
}

#[test]
fn a_clients_own_delegate_tool_stays_its_own() {
    for route in Route::CHAT {
        let both = call_tool("sublet_delegate", json!({"tasks": [{"task": "look"}]})).and_call("delegate", json!({}));
        let provider = Provider::new(delegating(both, always(say("seen"))));
        let answer = route.serve(&provider, "").ask(ask("go").tools(["delegate"]));
        assert_eq!(answer.names(), ["delegate"]);
        assert_eq!(provider.last_to(MAIN).tools, ["delegate", "sublet_delegate"]);
        assert_eq!(provider.to(FAST).len(), 1);
    }
}

#[test]
fn a_model_that_refuses_tools_is_asked_again_without_them_and_remembered() {
    for route in Route::CHAT {
        let provider = Provider::new(|call| match call.tools.is_empty() || call.model == SECOND {
            true => say("hello"),
            false => fail(400, "Function tools need reasoning_effort to be none."),
        });
        let gateway = route.serve(&provider, "");
        for calls in [2, 3] {
            let answer = gateway.ask("hi");
            assert_eq!(
                (&*answer.text, answer.header("x-sublet-delegation")),
                ("hello", "off; reason=provider_refused")
            );
            assert_eq!((provider.calls().len(), &provider.last().effort), (calls, &None));
        }
        assert_eq!(gateway.ask(ask("hi").model(SECOND)).header("x-sublet-delegation"), "on");
    }
}

#[test]
fn a_refusal_of_tools_at_one_effort_is_not_held_against_another() {
    for route in [Route::CHAT[0], Route::RESPONSES[0]] {
        let provider = Provider::new(|call| match call.tools.is_empty() || call.effort.as_deref() == Some("low") {
            true => say("hello"),
            false => fail(400, "Function tools need a lower effort."),
        });
        let gateway = route.serve(&provider, "");
        let at = |effort: &str| match route.client {
            Api::Responses => ask("hi").set("reasoning", json!({"effort": effort})),
            _ => ask("hi").set("reasoning_effort", effort),
        };
        assert_eq!(gateway.ask(at("high")).header("x-sublet-delegation"), "off; reason=provider_refused");
        assert_eq!(gateway.ask(at("low")).header("x-sublet-delegation"), "on");
    }
}

#[test]
fn a_refusal_that_is_not_about_the_tool_passes_through_and_is_not_remembered() {
    let provider = Provider::new(always(fail(400, "Bad temperature.")));
    let gateway = Gateway::serve(&provider, "");
    let answer = gateway.try_ask("hi");
    assert_eq!((answer.status(), answer.error_message()), (400, "Bad temperature."));
    provider.script(|call| if call.tools.is_empty() { say("fits") } else { fail(400, "The context is too long.") });
    assert_eq!(gateway.ask("hi").text, "fits");
    provider.script(always(say("hello")));
    assert_eq!(gateway.ask("hi").header("x-sublet-delegation"), "on");
}

#[test]
fn a_conversation_that_has_delegated_keeps_the_tool_but_cannot_use_it() {
    let provider = Provider::new(delegating(delegate(["look"]), always(say("seen"))));
    let gateway = Gateway::serve(&provider, "");
    let mut chat = ask("go").tools(["read"]);
    gateway.turn(&mut chat, read_file);
    let tools = provider.last().body["tools"].clone();
    let answer = gateway.ask(chat.user("again").header("x-sublet-delegation", "off"));
    assert_eq!((&*answer.text, answer.header("x-sublet-delegation")), ("final", "off; reason=header"));
    assert_eq!(provider.last().body["tools"], tools);
    assert!(provider.last().delegation()["error"].is_string());
    assert_eq!(provider.to(FAST).len(), 1);
}

/// A gateway, and a conversation that has delegated once and goes on with a new question.
fn after_delegating(route: Route, provider: &Provider) -> (Gateway, Ask) {
    provider.script(delegating(delegate(["look"]), always(say("seen"))));
    let (gateway, mut chat) = (route.serve(provider, ""), ask("go").tools(["read"]));
    gateway.turn(&mut chat, read_file);
    (gateway, chat.user("again"))
}

#[test]
fn a_call_that_imitates_the_hidden_rounds_stays_hidden_when_the_tool_is_gone() {
    for route in Route::NATIVE {
        let provider = Provider::saying("");
        let (gateway, chat) = after_delegating(route, &provider);
        let answer = gateway.ask(chat.tools((0..128).map(|number| format!("tool_{number}"))));
        assert_eq!((&*answer.text, answer.names()), ("final", vec![]));
        assert!(!provider.last().offers("delegate") && provider.last().delegation()["error"].is_string());
    }
}

#[test]
fn several_choices_get_no_hidden_rounds_to_imitate() {
    let provider = Provider::saying("");
    let (gateway, chat) = after_delegating(Route::CHAT[0], &provider);
    provider.script(always(say("hello")));
    gateway.ask(chat.set("n", 2));
    assert!(!provider.last().mentions("delegate"));
}

#[test]
fn a_required_call_stays_required_for_a_model_that_keeps_asking_for_sub_agents() {
    let provider = Provider::saying("");
    let (gateway, chat) = after_delegating(Route::CHAT[0], &provider);
    provider.script(|call| match (call.may_call("delegate"), call.may_call("read")) {
        (true, _) => delegate(["more"]),
        (_, true) => call_tool("read", json!({})),
        _ => say("text"),
    });
    assert_eq!(gateway.ask(chat.set("tool_choice", "required")).names(), ["read"]);
    assert_eq!(provider.last().body["tool_choice"], "required");
}

#[test]
fn words_before_a_refused_call_are_kept_out_of_json_which_still_streams() {
    for route in Route::CHAT {
        let provider = Provider::saying("");
        let (gateway, chat) = after_delegating(route, &provider);
        let json = r#"{"answer":"longer than a piece"}"#;
        provider.script(move |call| match call.after_tool() {
            true => say(json).hold_at(At::FirstText, "rest"),
            false => delegate(["more"]).and_say("Let me ask."),
        });
        let asking = gateway.open(chat.set("response_format", json!({"type": "json_object"})));
        if route.stream {
            asking.until_text("{");
        }
        provider.release("rest");
        assert_eq!(asking.answer().text, json);
    }
}

#[test]
fn words_before_a_refused_call_are_kept_out_of_json_whatever_else_turns_delegation_off() {
    let provider = Provider::saying("");
    let (mut gateway, chat) = after_delegating(Route::CHAT[0], &provider);
    assert!(gateway.reload("agents.typed = { description = 'Writes JSON.', output_schema.type = 'object' }"));
    provider.script(|call| if call.after_tool() { say("{}") } else { delegate(["more"]).and_say("Let me ask.") });
    let format = json!({"type": "json_object"});
    for request in [
        chat.clone().set("response_format", format.clone()).limit(200),
        chat.clone().set("logprobs", true).set("response_format", format),
        chat.model("agent/typed"),
    ] {
        assert_eq!(gateway.ask(request).text, "{}");
    }
}

#[test]
fn legacy_functions_remove_the_tool_whatever_else_turns_delegation_off() {
    let provider = Provider::saying("");
    let (gateway, chat) = after_delegating(Route::CHAT[0], &provider);
    provider.script(always(say("hello")));
    let legacy = chat.set("functions", json!([{"name": "old"}]));
    for request in [legacy.clone().limit(200), legacy.header("x-sublet-delegation", "off")] {
        assert_eq!(gateway.ask(request).header("x-sublet-delegation"), "off; reason=legacy_functions");
        assert!(!provider.last().offers("delegate"));
    }
}

#[test]
fn a_dry_run_of_a_request_that_only_continues_sub_agents_is_refused_and_free() {
    let provider = Provider::new(delegating(delegate(["look"]), reader(1)));
    let (gateway, mut chat) = (Gateway::serve(&provider, ""), ask("go").tools(["read"]));
    gateway.step(&mut chat, read_file);
    let answer = gateway.try_ask(chat.clone().header("x-sublet-dry-run", "true"));
    assert_eq!((answer.status(), provider.calls().len()), (400, 2));
    assert_eq!(gateway.ask(&chat).text, "final");
}
