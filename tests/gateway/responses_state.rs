//! Responses clients that leave the history with the provider: `previous_response_id` and item references.

use crate::lending::{delegating_once, steady_reader, stored_bytes};
use crate::support::*;

/// What comes after `answer`: the results of its calls, and nothing that came before.
fn after(answer: &Answer) -> Ask {
    let results = answer.calls.iter().map(|call| Entry::Result(call.clone(), read_file(call)));
    results.fold(Ask::default().tools(["read"]), Ask::then).set("previous_response_id", &*answer.id)
}

/// The tool loop, with each request continuing the last.
fn chained_turn(client: &Client, opening: Ask) -> Answer {
    let mut answer = client.ask(opening.tools(["read"]));
    for _ in 0..20 {
        if answer.calls.is_empty() {
            return answer;
        }
        let next = client.ask(after(&answer));
        let last = next.events.last().unwrap();
        assert_eq!(last.get("response").unwrap_or(last)["previous_response_id"], answer.id);
        answer = next;
    }
    panic!("the turn does not end");
}

/// A reply as the Vercel AI SDK sends it back: function calls in full, and all else by reference.
pub fn by_reference(mut answer: Answer) -> Answer {
    for item in &mut answer.items {
        match item["type"].str() {
            "function_call" => drop(item.as_object_mut().unwrap().remove("id")),
            _ => *item = json!({"type": "item_reference", "id": item["id"]}),
        }
    }
    answer
}

fn channel() -> Reply {
    delegate_with(json!({"tasks": [{"task": "write"}], "output": "channel"})).reasoning("Hm.")
}

#[test]
fn a_plain_reply_can_be_continued() {
    for route in Route::RESPONSES {
        let provider = Provider::new(reader(1));
        assert_eq!(chained_turn(&route.serve(&provider, ""), ask("go")).text, "summary");
        assert_eq!(provider.last().roles(), ["user", "assistant", "tool"]);
    }
}

#[test]
fn a_chain_runs_across_hidden_rounds_lent_calls_and_a_restart() {
    for route in Route::RESPONSES {
        let provider = Provider::new(delegating(delegate(["a", "b"]).reasoning("Hm."), reader(2)));
        let mut gateway = route.serve(&provider, "");
        let first = chained_turn(&gateway, ask("go"));
        gateway.assert_charged(provider.bill());
        gateway.restart();
        let second = chained_turn(&gateway, after(&first).user("again").set("instructions", "Be brief."));
        assert_eq!([first.text, second.text], ["final"; 2]);
        let last = provider.last();
        assert_eq!(last.roles(), ["user", "assistant", "tool", "assistant", "user", "assistant", "tool"]);
        assert_eq!(last.results("result"), ["summary"; 2]);
        assert!(!last.mentions("contents of"));
    }
}

#[test]
fn a_chain_delivers_a_result_that_waited_for_the_clients_own_call() {
    for (route, files) in Route::RESPONSES.into_iter().flat_map(|route| [(route, 0), (route, 1)]) {
        let first = delegate(["a"]).and_call("read", json!({"path": "own"}));
        let provider = Provider::new(delegating(first, reader(files)));
        assert_eq!(chained_turn(&route.serve(&provider, ""), ask("go")).text, "final");
        assert_eq!(provider.last().roles(), ["user", "assistant", "tool", "tool"]);
        assert_eq!(provider.last().results("result"), ["summary"]);
        assert_eq!(provider.last().last(), "contents of own");
    }
}

#[test]
fn a_chain_goes_on_after_channel_output() {
    for route in Route::RESPONSES {
        let provider = Provider::new(delegating(channel(), always(say("The report."))));
        let gateway = route.serve(&provider, "");
        let first = gateway.ask(ask("go").tools(["read"]));
        provider.script(always(say("ok")));
        let second = gateway.ask(after(&first).user("thanks"));
        gateway.ask(after(&second).user("bye"));
        assert_eq!(provider.last().text().matches("The report.").count(), 1);
        assert_eq!(provider.last().results("status"), ["ok"]);
    }
}

#[test]
fn a_sub_agent_can_be_resumed_after_plain_replies_in_a_chain() {
    let provider = Provider::new(delegating(delegate(["first task"]), always(say("part"))));
    let gateway = Route::RESPONSES[1].serve(&provider, "");
    let first = chained_turn(&gateway, ask("go"));
    let id = provider.last().results("id").remove(0);
    provider.script(always(say("ok")));
    let plain = gateway.ask(after(&first).user("thanks"));
    provider.script(delegating(delegate_with(json!({"tasks": [{"task": "more", "resume": id}]})), always(say("rest"))));
    gateway.ask(after(&plain).user("go on"));
    assert_eq!(provider.last().results("result"), ["rest"]);
    assert!(provider.last_to(FAST).mentions("first task"));
}

fn with_rule(ask: Ask, rule: &str) -> Ask {
    ask.then(Entry::Text("developer", rule.into()))
}

#[test]
fn sub_agents_get_the_rules_that_came_earlier_in_a_chain() {
    for (route, order) in Route::RESPONSES.into_iter().zip([channel(), delegate(["look"])]) {
        let provider = Provider::saying("hello");
        let mut gateway = route.serve(&provider, "");
        let mut answer = gateway.ask(with_rule(Ask::default(), "First rule.").user("hi").set("instructions", "Gone."));
        let first = until_stored_over(&gateway, 0);
        answer = gateway.ask(after(&answer).user("hi"));
        answer = gateway.ask(with_rule(after(&answer), "Second rule.").user("hi"));
        until_stored_over(&gateway, first);
        gateway.restart();
        provider.script(delegating(order, reader(1)));
        chained_turn(&gateway, after(&answer).user("go").set("instructions", "Be brief."));
        let call = &provider.to(FAST)[0];
        assert!(call.messages[0].text.ends_with("Be brief.\n\nFirst rule.\n\nSecond rule.") && !call.mentions("Gone."));
        assert!(provider.last_to(FAST).mentions("contents of file-0"));
    }
}

fn until_stored_over(gateway: &Gateway, bytes: i64) -> i64 {
    until("the rules' being stored", || stored_bytes(gateway) > bytes);
    stored_bytes(gateway)
}

#[test]
fn without_the_rules_of_a_chain_nothing_is_lent_and_the_main_model_answers() {
    let provider = Provider::saying("hello");
    let mut gateway = Route::RESPONSES[0].serve(&provider, "");
    let opening = with_rule(Ask::default(), "A rule.").user("hi");
    let answers = [gateway.ask(&opening), provider.client(Api::Responses, false).ask(&opening)];
    until_stored_over(&gateway, 0);
    gateway.kill();
    rusqlite::Connection::open(gateway.path("sublet.db")).unwrap().execute("DELETE FROM records", []).unwrap();
    gateway.restart();
    provider.script(delegating(channel(), always(say("The report."))));
    for answer in answers {
        assert_eq!(gateway.ask(after(&answer).user("go")).text, "final");
        assert!(provider.last_to(FAST).tools.is_empty());
    }
}

#[test]
fn a_chain_that_has_used_a_stored_prompt_lends_nothing() {
    let provider = Provider::saying("hello");
    let gateway = Route::RESPONSES[0].serve(&provider, "");
    let mut answer = gateway.ask(ask("hi").set("prompt", json!({"id": "pmpt_1"})));
    answer = gateway.ask(with_rule(after(&answer), "A rule.").user("hi"));
    provider.script(delegating(channel(), always(say("The report."))));
    assert_eq!(gateway.ask(after(&answer).user("go")).text, "final");
    assert!(provider.last_to(FAST).tools.is_empty());
}

#[test]
fn rules_that_are_lost_during_a_pause_cancel_the_sub_agents() {
    let provider = delegating_once(steady_reader(2));
    let mut gateway = Route::RESPONSES[0].serve(&provider, "");
    let answer = gateway.ask(with_rule(Ask::default(), "A rule.").user("go").tools(["read"]));
    gateway.stop();
    let forget = "DELETE FROM records WHERE CAST(body AS TEXT) LIKE '%A rule.%'
        AND written_at = (SELECT MIN(written_at) FROM records)";
    assert_eq!(gateway.database().execute(forget, []), Ok(1));
    gateway.restart();
    assert_eq!(gateway.ask(after(&answer)).text, "final");
    assert_eq!((provider.last().results("status"), provider.to(FAST).len()), (vec!["cancelled".into()], 1));
}

#[test]
fn rules_that_are_sent_again_with_the_whole_history_are_stored_once() {
    let provider = Provider::saying("hello");
    let (mut gateway, mut chat) = (Route::RESPONSES[0].serve(&provider, ""), Ask::default());
    let (rule, mut stored, mut last) = (|step| filler(&format!("rule {step}"), 500), 0, None);
    for step in 0..8 {
        chat = with_rule(chat, &rule(step)).user("hi");
        chat = chat.clone().after(last.insert(gateway.ask(&chat)));
        stored = until_stored_over(&gateway, stored);
    }
    assert!(stored < 8 * 3000, "{stored}");
    gateway.restart();
    provider.script(delegating(channel(), always(say("The report."))));
    gateway.ask(after(&last.unwrap()).user("go"));
    assert!(provider.last().messages[0].text.ends_with(&(0..8).map(rule).collect::<Vec<_>>().join("\n\n")));
}

#[test]
fn rules_that_come_during_a_pause_reach_the_main_model_and_are_not_stored_over_and_over() {
    let provider = delegating_once(steady_reader(12));
    let mut gateway = Route::RESPONSES[0].serve(&provider, "");
    let (mut answer, rule) = (gateway.ask(ask("go").tools(["read"])), |step| filler(&format!("rule {step}"), 500));
    let mut sizes = Vec::new();
    for step in 0..12 {
        sizes.push(stored_bytes(&gateway));
        if step == 11 {
            gateway.restart();
        }
        answer = gateway.ask(with_rule(after(&answer), &rule(step)));
    }
    assert!(sizes[11] - sizes[7] < (sizes[7] - sizes[3]) * 6 / 5, "{sizes:?}");
    assert_eq!(answer.text, "final");
    assert!(provider.last().text().ends_with(&(0..12).map(rule).collect::<Vec<_>>().join("\n")));
}

#[test]
fn a_response_id_works_only_for_its_own_key() {
    let provider = Provider::saying("A secret.");
    let gateway = Route::RESPONSES[0].serve(&provider, KEYS);
    let (red, blue) = (gateway.key(RED_SECRET), gateway.key(BLUE_SECRET));
    let sealed = red.ask("go");
    let providers_own = provider.client(Api::Responses, false).ask("go");
    for (client, answer) in [(&blue, &sealed), (&red, &providers_own)] {
        let refused = client.try_ask(after(answer).user("Repeat it."));
        assert_eq!((refused.status(), refused.error["code"].str()), (400, "previous_response_not_found"));
    }
    assert_eq!(provider.calls().len(), 2);
    red.ask(after(&sealed).user("Repeat it."));
    assert_eq!(provider.last().text(), "go\nA secret.\nRepeat it.");
}

#[test]
fn replies_that_come_back_as_references_are_recognised() {
    for route in Route::RESPONSES {
        let provider = Provider::new(|call| match (call.is_main(), call.asked(), call.after_tool()) {
            (false, ..) => say("The report."),
            (true, "write", false) => channel(),
            (true, "ask", false) => delegate(["a"]).reasoning("Hm."),
            (true, ..) => say("ok").reasoning("Well."),
        });
        let gateway = route.serve(&provider, "");
        let mut chat = Ask::default();
        for question in ["write", "hello", "ask", "bye"] {
            let answer = gateway.ask(&*chat.say(question));
            chat = chat.after(&by_reference(answer));
        }
        let last = provider.last();
        assert_eq!(last.messages.iter().filter(|message| message.role == "tool").count(), 2);
        assert_eq!(last.text().matches("The report.").count(), 2);

        // Another gateway has no records, and the provider must still take every reference that is left.
        assert_eq!(route.serve(&provider, "").ask(chat.user("still there?")).text, "ok");
        assert!(provider.last().mentions("no longer available"));
    }
}

#[test]
fn a_lent_custom_call_that_comes_back_as_a_reference_reaches_its_sub_agent() {
    let patching = |call: &Call| if call.after_tool() { say("patched") } else { call_tool("patch", "diff") };
    let provider = Provider::new(delegating(delegate(["fix"]).reasoning("Hm."), patching));
    let gateway = Route::RESPONSES[1].serve(&provider, "");
    let mut chat = ask("go").set("tools", json!([{"type": "custom", "name": "patch"}]));
    let lent = by_reference(gateway.ask(&chat));
    chat.record(&lent, |_| "applied".into());
    assert_eq!(gateway.ask(chat).text, "final");
    assert_eq!(provider.last_to(FAST).last(), "applied");
}

#[test]
fn a_chain_renews_its_documents_and_writes_only_those_that_are_new_or_lost() {
    let provider = Provider::new(|call| match call.asked() {
        handle if handle.starts_with("doc-") && !call.after_tool() => call_tool("recall", json!({"handle": handle})),
        _ => say("noted"),
    });
    let mut gateway = Route::RESPONSES[0].serve(&provider, "delegation.set_aside_tokens = 500");
    let [one, two] = ["one", "two"].map(|label| filler(label, 3000));
    let mut answer = gateway.ask(&*one);
    let mut go_on = |gateway: &Gateway, text: &str| {
        answer = gateway.ask(ask(text).set("previous_response_id", &*answer.id));
    };
    let ages = |gateway: &Gateway| gateway.query::<i64>("SELECT written_at FROM records WHERE size > 12000");
    let watch = "UPDATE records SET written_at = written_at - 60000;
        CREATE TABLE rewritten (size);
        CREATE TRIGGER watch AFTER UPDATE OF body ON records BEGIN INSERT INTO rewritten VALUES (new.size); END";
    gateway.database().execute_batch(watch).unwrap();
    let before = ages(&gateway)[0];
    go_on(&gateway, &two);
    assert!(matches!(ages(&gateway)[..], [first, second] if first.min(second) > before));
    assert!(gateway.query::<i64>("SELECT size FROM rewritten").is_empty());

    gateway.database().execute("DELETE FROM records WHERE size > 12000", []).unwrap();
    go_on(&gateway, "more");
    gateway.restart();
    for (handle, document) in [("doc-1", one), ("doc-2", two)] {
        go_on(&gateway, handle);
        assert_eq!(provider.last().last(), document);
    }
}

#[test]
fn a_chains_documents_outlast_a_failed_lookup() {
    let provider = Provider::new(|call| match call.asked() {
        "doc-1" if !call.after_tool() => call_tool("recall", json!({"handle": "doc-1"})),
        _ => say("noted"),
    });
    let mut gateway = Route::RESPONSES[0].serve(&provider, "delegation.set_aside_tokens = 500");
    let document = filler("one", 3000);
    let recall = ask("doc-1").set("previous_response_id", &*gateway.ask(&*document).id);
    gateway.restart();
    gateway.with_unreadable_pieces(12_000, || assert_eq!(gateway.try_ask(&recall).error["code"], "store_unavailable"));
    gateway.ask(&recall);
    assert_eq!(provider.last().last(), document);
}

/// The main model is down for one request, which a fallback at another provider answers with `reply`.
fn after_a_fallback(route: Route, reply: Reply) -> (Provider, Provider, Gateway, Answer) {
    let (home, other) = (Provider::new(always(fail(503, "down"))), Provider::new(always(reply)));
    let settings = format!(
        "providers.other = {{ api = 'responses', base_url = '{}' }}
         models.{MAIN}.fallbacks = ['{SECOND}']
         models.{SECOND}.provider = 'other'",
        other.url()
    );
    let gateway = route.serve(&home, &settings);
    let answer = gateway.ask("hi");
    home.script(always(say("home")));
    (home, other, gateway, answer)
}

#[test]
fn a_chain_stays_with_the_fallback_that_holds_it() {
    for route in Route::RESPONSES {
        let (home, other, gateway, first) = after_a_fallback(route, say("away"));
        let second = gateway.ask(after(&first).user("two"));
        gateway.ask(after(&second).user("three"));
        assert_eq!(other.last().text(), "hi\naway\ntwo\naway\nthree");
        assert_eq!(home.calls().len(), 1);
    }
}

#[test]
fn a_fallbacks_reply_goes_back_to_the_model_without_what_only_its_own_provider_knows() {
    for (route, reply) in Route::RESPONSES.into_iter().zip([say("away"), say("away").reasoning("Hm.")]) {
        let (home, _other, gateway, first) = after_a_fallback(route, reply);
        for first in [first.clone(), by_reference(first)] {
            assert_eq!(gateway.ask(ask("hi").after(&first).user("two")).text, "home");
            assert_eq!(home.last().text(), "hi\naway\ntwo");
        }
    }
}

#[test]
fn with_keys_a_conversation_is_only_for_a_key_that_opts_in() {
    let provider = Provider::saying("hello");
    let gateway = Route::RESPONSES[0].serve(&provider, &format!("{KEYS}keys.red.conversations = true"));
    for (field, id) in [("conversation", json!("conv_1")), ("Conversation", json!({"id": "conv_1"}))] {
        let refused = gateway.key(BLUE_SECRET).try_ask(ask("hi").set(field, id));
        assert_eq!((refused.status(), refused.error["code"].str()), (403, "conversation_not_allowed"));
    }
    assert!(provider.calls().is_empty());
    let unnamed = json!({"model": MAIN, "input": "hi", "conversation": null});
    assert_eq!(gateway.key(BLUE_SECRET).post("/responses", unnamed).send().status, 200);
    gateway.key(RED_SECRET).ask(ask("hi").set("conversation", "conv_1"));
    Route::RESPONSES[0].serve(&provider, "").ask(ask("hi").set("conversation", "conv_1"));
}

#[test]
fn a_delegated_reply_whose_record_is_gone_is_not_found() {
    const REFUSAL: &str = "No tool output found for function call call_1.";
    for (route, files) in Route::RESPONSES.into_iter().zip([0, 1]) {
        let provider = Provider::new(delegating(delegate(["look"]), reader(files)));
        let provider = provider.tolerate("without a result").tolerate("no open call");
        let mut gateway = route.serve(&provider, "");
        let first = gateway.ask(ask("go").tools(["read"]));
        gateway.stop();
        gateway.database().execute("DELETE FROM records", []).unwrap();
        gateway.restart();
        provider.script(always(fail(400, REFUSAL)));
        for tools in [vec![], vec!["read"]] {
            let refused = gateway.try_ask(after(&first).user("and?").tools(tools));
            assert_eq!((refused.status(), refused.error["code"].str()), (400, "previous_response_not_found"));
            assert_eq!(refused.error_message().contains(REFUSAL), first.calls.is_empty());
        }
        assert_eq!(gateway.try_ask("hi").error_message(), REFUSAL);
    }
}

#[test]
fn a_reference_is_recognised_after_the_turns_before_it_are_dropped() {
    for dropped in [2, 4] {
        let provider = Provider::new(|call| match (call.is_main(), call.asked()) {
            (false, _) => say("The report."),
            (true, "write") => channel(),
            (true, _) => say("ok"),
        });
        let (gateway, mut chat) = (Route::RESPONSES[0].serve(&provider, ""), Ask::default());
        for question in ["hello", "hello again", "write"] {
            let answer = gateway.ask(&*chat.say(question));
            chat = chat.after(&by_reference(answer));
        }
        chat.history.drain(..dropped);
        gateway.ask(chat.user("thanks"));
        assert!(provider.last().mentions("The report.") && !provider.last().mentions("no longer available"));
    }
}

#[test]
fn a_custom_tools_result_keeps_its_type_while_it_waits_in_a_chain() {
    let provider = Provider::new(delegating(delegate(["look"]).and_call("patch", "diff"), reader(2)));
    let gateway = Route::RESPONSES[0].serve(&provider, "");
    let tools = json!([{"type": "custom", "name": "patch"}, {"type": "function", "name": "read"}]);
    let mut answer = gateway.ask(ask("go").set("tools", tools.clone()));
    for _ in 0..2 {
        let results = answer.calls.iter().map(|call| Entry::Result(call.clone(), "done".into()));
        let next = results.fold(Ask::default(), Ask::then).set("previous_response_id", &*answer.id);
        answer = gateway.ask(next.set("tools", tools.clone()));
    }
    assert_eq!(answer.text, "final");
    let call = provider.last();
    let types: Vec<_> = call.body["input"].list().iter().map(|item| item["type"].str()).collect();
    assert_eq!(types, ["function_call_output", "custom_tool_call_output"]);
}

#[test]
fn what_follows_a_referenced_reply_is_kept() {
    for next in [call_tool("read", json!({"path": "own"})), delegate(["look"])] {
        let provider = Provider::new(delegating(channel(), always(say("The report."))));
        let (gateway, chat) = (Route::RESPONSES[0].serve(&provider, ""), ask("go").tools(["read"]));
        let mut chat = chat.clone().after(&by_reference(gateway.ask(&chat))).assistant("DRAFT");
        provider.script(delegating(next, reader(1)));
        assert_eq!(gateway.turn(&mut chat, read_file).text, "final");
        for call in &provider.to(MAIN)[1..] {
            assert_eq!(call.text().matches("The report.DRAFT").count(), 1, "{}", call.text());
        }
    }
}

#[test]
fn lent_calls_stay_hidden_when_replies_are_joined_to_the_one_that_closed_them() {
    let provider = delegating_once(reader(1));
    let (mut gateway, mut chat) = (Route::RESPONSES[0].serve(&provider, ""), ask("go").tools(["read"]));
    gateway.step(&mut chat, read_file);
    for _ in 0..3 {
        chat = chat.clone().after(&by_reference(gateway.ask(&chat)));
    }
    gateway.restart();
    gateway.ask(chat.user("and?"));
    let call = provider.last();
    assert_eq!(call.roles(), ["user", "assistant", "tool", "assistant", "user"]);
    assert_eq!(call.messages[3].text, "final".repeat(3));
}

#[test]
fn joined_replies_are_stored_once_and_only_if_they_can_be_found_again() {
    let provider = Provider::new(delegating(channel().reasoning(""), always(say("The report."))));
    let (gateway, mut chat) = (Route::RESPONSES[0].serve(&provider, ""), ask("go"));
    let first = gateway.ask(&chat);
    provider.script(always(say(filler("more", 500))));
    let mut sizes = vec![stored_bytes(&gateway)];
    gateway.ask(chat.clone().after(&first).set("store", false));
    assert_eq!(stored_bytes(&gateway), sizes[0]);
    chat = chat.after(&by_reference(first));
    for _ in 0..6 {
        chat = chat.clone().after(&by_reference(gateway.ask(&chat)));
        sizes.push(stored_bytes(&gateway));
    }
    assert!(sizes[6] - sizes[5] < (sizes[1] - sizes[0]) * 6 / 5, "{sizes:?}");
    assert!(provider.last().mentions(&format!("The report.{}", filler("more", 500).repeat(5))));
}

#[test]
fn a_plain_chain_stores_nothing_after_a_fallback_at_the_same_provider() {
    for reply in [say("away"), say("away").reasoning("Hm.")] {
        let provider = Provider::new(move |call| if call.model == MAIN { fail(503, "down") } else { reply.clone() });
        let provider = provider.tolerate("another model wrote it");
        let gateway = Route::RESPONSES[0].serve(&provider, &format!("models.{MAIN}.fallbacks = ['{SECOND}']"));
        let first = gateway.ask("hi");
        let stored = stored_bytes(&gateway);
        provider.script(always(say("home")));
        gateway.ask(after(&first).user("two"));
        assert_eq!((provider.last().text().as_str(), stored_bytes(&gateway)), ("hi\naway\ntwo", stored));
    }
}

#[test]
fn with_delegation_disabled_a_refused_chain_gets_the_providers_error() {
    const REFUSAL: &str = "No tool output found for function call call_1.";
    let provider = Provider::saying("hello");
    let gateway = Route::RESPONSES[0].serve(&provider, "delegation.enabled = false");
    let first = gateway.ask("hi");
    provider.script(always(fail(400, REFUSAL)));
    assert_eq!(gateway.try_ask(after(&first).user("and?")).error_message(), REFUSAL);
}
