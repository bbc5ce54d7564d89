//! Hidden rounds are put back in later turns, in their own conversation and no other.

use crate::support::*;

/// The main model delegates on "go", resumes on "resume ID", and otherwise answers. Each sub-agent has its own secret.
fn keeper() -> Provider {
    let mut secrets = 0..;
    Provider::new(move |call| match (call.is_main(), call.after_tool(), call.asked()) {
        (false, ..) => say(format!("secret-{}.", secrets.next().unwrap())),
        (true, false, "go") => delegate(["look"]),
        (true, false, asked) if asked.starts_with("resume ") => {
            delegate_with(json!({"tasks": [{"task": "more", "resume": asked["resume ".len()..]}]}))
        }
        _ => say("final"),
    })
}

fn resume_the_last(provider: &Provider) -> String {
    format!("resume {}", provider.last().results("id")[0])
}

#[test]
fn hidden_rounds_come_back_exactly_and_a_sub_agent_resumes_after_a_crash() {
    for route in Route::ALL {
        let provider = keeper();
        let (mut gateway, mut chat) = (route.serve(&provider, ""), ask("go"));
        gateway.turn(&mut chat, read_file);
        let (before, resume) = (provider.last(), resume_the_last(&provider));
        gateway.restart();
        gateway.turn(chat.say(resume), read_file);
        assert!(provider.last().messages.starts_with(&before.messages));
        assert!(provider.last_to(FAST).text().ends_with("look\nsecret-0.\nmore"));
        assert_eq!(provider.last().results("result"), ["secret-1."]);
    }
}

#[test]
fn a_reply_is_recognised_however_the_client_saved_it() {
    let provider = keeper();
    let gateway = Gateway::serve(&provider, "");
    gateway.ask("go");
    for content in [json!(" final\n"), json!([{"type": "text", "text": "final"}])] {
        let saved = json!({"content": content, "role": "assistant", "name": "bot", "refusal": null});
        gateway.streaming(true).ask(ask("go").then(Entry::Raw(saved)).user("and?"));
        assert!(provider.last().mentions("secret-0."));
    }
}

#[test]
fn an_edited_history_goes_as_it_came() {
    let provider = keeper();
    let gateway = Gateway::serve(&provider, "");
    let pictured = |url| Ask::default().image("go", url);
    gateway.ask(pictured("https://example.com/a.png"));
    let resume = resume_the_last(&provider);
    for edited in [
        pictured("https://example.com/b.png").assistant("final"),
        pictured("https://example.com/a.png").assistant("final, edited"),
        pictured("https://example.com/a.png").system("new rules").assistant("final"),
    ] {
        gateway.ask(edited.user(&resume));
        assert!(!provider.last().mentions("secret"));
        assert_eq!(provider.last().results("status"), ["refused"]);
    }
}

#[test]
fn nothing_crosses_keys_or_end_users_who_say_the_same() {
    let provider = keeper();
    let gateway = Gateway::serve(&provider, KEYS);
    let owners = [(RED_SECRET, "kim"), (RED_SECRET, "lee"), (BLUE_SECRET, "kim")];
    let resumes = owners.map(|(key, user)| {
        gateway.key(key).ask(ask("go").set("user", user));
        resume_the_last(&provider)
    });
    for (index, (key, user)) in owners.into_iter().enumerate() {
        gateway.key(key).ask(ask("go").set("user", user).assistant("final").user(&resumes[(index + 1) % 3]));
        let call = provider.last();
        assert!(call.mentions(&format!("secret-{index}.")) && call.text().matches("secret").count() == 1);
        assert_eq!(call.results("status"), ["refused"]);
    }
}

#[test]
fn each_branch_has_its_own_copy_of_a_resumed_sub_agent() {
    let provider = keeper();
    let (gateway, mut trunk) = (Gateway::serve(&provider, ""), ask("go"));
    gateway.turn(&mut trunk, read_file);
    let resume = resume_the_last(&provider);
    let mut branches = ["left", "right"].map(|side| trunk.clone().user(side).user(&resume));
    for branch in &mut branches {
        gateway.turn(branch, read_file);
    }
    gateway.turn(branches[0].say(resume), read_file);
    assert!(provider.last_to(FAST).text().ends_with("secret-0.\nmore\nsecret-1.\nmore"));
    assert!(!provider.last().mentions("secret-2."));
}

#[test]
fn after_expiry_the_request_succeeds_and_the_sub_agent_is_gone() {
    let provider = keeper();
    let (gateway, mut chat) = (Gateway::serve(&provider, "store.keep_threads = '1ms'"), ask("go"));
    gateway.turn(&mut chat, read_file);
    chat.say(resume_the_last(&provider));
    until("the thread's expiry", || gateway.ask(&chat).text == "final" && !provider.last().mentions("secret-0."));
    assert!(provider.last().results("reason")[0].contains("gone"));
}

#[test]
fn a_signature_on_a_hidden_call_goes_back_on_that_call() {
    for route in Route::CHAT {
        let signature = json!({"google": {"thought_signature": "c2lnbmVk"}});
        let first =
            delegate(["look"]).and_call("read", json!({"path": "a"})).call_extra("extra_content", signature.clone());
        let provider = Provider::new(delegating(first, always(say("seen"))));
        let mut chat = ask("go").tools(["read"]);
        assert_eq!(route.serve(&provider, "").turn(&mut chat, read_file).text, "final");
        assert_eq!(provider.last().body["messages"][1]["tool_calls"][0]["extra_content"], signature);
    }
}

#[test]
fn reasoning_goes_back_to_the_model_that_wrote_it_and_to_no_other() {
    for route in Route::CHAT {
        let first = delegate(["look"]).reasoning("The main model's thought.");
        let provider = Provider::new(delegating(first, |call| reader(1)(call).reasoning("The sub-agent's thought.")));
        let (gateway, mut chat) = (route.serve(&provider, ""), ask("go").tools(["read"]));
        gateway.turn(&mut chat, read_file);
        assert!(provider.last().mentions("main model's thought") && !provider.last().mentions("sub-agent's thought"));
        assert!(provider.last_to(FAST).mentions("sub-agent's thought"));
        provider.script(always(say("hello")));
        gateway.ask(chat.model(SECOND).user("and?"));
        assert!(provider.last().mentions("summary") && !provider.last().mentions("thought"));
    }
}

#[test]
fn an_empty_answer_after_hidden_rounds_can_be_followed() {
    for route in [Route::CHAT[0], Route::TO_ANTHROPIC[1], Route::TO_RESPONSES[1]] {
        let provider = Provider::new(|call| match (call.is_main(), call.after_tool(), call.asked()) {
            (false, ..) => say("seen"),
            (_, false, "go") => delegate(["look"]),
            _ => say(""),
        });
        let (gateway, mut chat) = (route.serve(&provider, ""), ask("go"));
        gateway.turn(&mut chat, read_file);
        gateway.turn(chat.say("hello?"), read_file);
        assert!(provider.last().mentions("seen"));
    }
}

#[test]
fn a_history_that_no_longer_fits_with_its_hidden_rounds_goes_without_them() {
    let provider = keeper();
    let (gateway, mut chat) = (Gateway::serve(&provider, ""), ask("go"));
    gateway.turn(&mut chat, read_file);
    provider.script(|call| if call.mentions("secret") { fail(400, "The context is too long.") } else { say("fits") });
    assert_eq!(gateway.ask(chat.user("and?")).text, "fits");
    assert_eq!(gateway.ask("hi").header("x-sublet-delegation"), "on");
}

#[test]
fn each_reply_gets_its_own_rounds_back_when_there_is_no_room_for_recall() {
    let provider = keeper();
    let (gateway, mut chat) = (Gateway::serve(&provider, "delegation.set_aside_tokens = 1000"), ask("go"));
    gateway.turn(&mut chat, read_file);
    gateway.turn(chat.say("go"), read_file);
    gateway.ask(chat.user("and?").tools((0..127).map(|number| format!("tool_{number}"))));
    assert!(provider.last().mentions("secret-0.") && provider.last().mentions("secret-1."));
}

/// Asks, and sends the reply back with `from` replaced by `to`. Returns the client's call as the main model reads it.
fn resent(route: Route, settings: &str, from: &str, to: &str) -> ToolCall {
    let first = delegate(["look"]).and_call("read", r#"{"path":"a1234","n":1}"#).reasoning("Hm.");
    let provider = Provider::new(delegating(first, always(say("seen"))));
    let (gateway, mut chat) = (route.serve(&provider, settings), ask("go").tools(["read", "view"]));
    let mut answer = gateway.ask(&chat);
    let items = Value::from(answer.items).to_string();
    assert!(items.contains(from), "{items}");
    answer.items = serde_json::from_str(&items.replace(from, to)).unwrap();
    chat.record(&answer, |_| "done".into());
    gateway.ask(chat);
    let call = provider.last();
    assert_eq!((call.messages[1].reasoning.as_str(), call.results("result")), ("Hm.", vec!["seen".into()]));
    call.messages[1].calls[1].clone()
}

#[test]
fn a_clients_edit_to_a_call_reaches_the_model() {
    for route in [Route::CHAT[0], Route::RESPONSES[1], Route::TO_RESPONSES[0], Route::TO_ANTHROPIC[1]] {
        assert_eq!(resent(route, "", r#"a1234\""#, r#"b\""#).json()["path"], "b");
        assert_eq!(resent(route, "", r#""read""#, r#""view""#).name, "view");
    }
}

#[test]
fn a_call_that_is_only_reformatted_or_redacted_goes_back_as_the_model_wrote_it() {
    let guarded = "guardrails.codes = { pattern = 'a1234', action = 'redact' }";
    for settings in ["", guarded] {
        assert_eq!(resent(Route::CHAT[0], settings, ":1}", ": 1 }").arguments, r#"{"path":"a1234","n":1}"#);
    }
    assert_eq!(resent(Route::CHAT[0], guarded, "[redacted]", "b").json()["path"], "b");
}

#[test]
fn arguments_that_come_back_as_an_object_are_read_and_unreadable_ones_are_no_edit() {
    let written = r#"{"path":"a1234","n":1}"#;
    let edited = r#"{"path":"b"}"#;
    for route in [Route::CHAT[0], Route::RESPONSES[0]] {
        for (sent, read) in [(written, written), (edited, edited), ("null", written), ("[1]", written)] {
            assert_eq!(resent(route, "", &json!(written).to_string(), sent).arguments, read);
        }
    }
}
