//! What clients do to a history while sub-agents are paused: interruptions, notes, trimming and reshaping.

use crate::lending::{delegating_once, steady_reader, two_readers, with_read};
use crate::responses_state::by_reference;
use crate::support::*;

const NOTE: &str = "<system-reminder>Mind the tests.</system-reminder>";

#[test]
fn a_new_message_cancels_paused_sub_agents_which_keep_their_results_and_can_resume() {
    for route in Route::ALL {
        let provider = Provider::new(delegating(delegate(["look"]), reader(5)));
        let (gateway, mut chat) = (route.serve(&provider, ""), with_read());
        gateway.step(&mut chat, read_file);
        provider.script(always(say("stopped")));
        assert_eq!(gateway.step(chat.say("Stop."), read_file).text, "stopped");
        let call = provider.last();
        assert_eq!(
            (call.roles(), call.results("status")),
            (vec!["user", "assistant", "tool", "user"], vec!["cancelled".into()])
        );
        assert_eq!(gateway.executions("agent=fast", 1)[0]["status"], "cancelled");

        let resume = delegate_with(json!({"tasks": [{"task": "carry on", "resume": call.results("id")[0]}]}));
        provider.script(delegating(resume, always(say("done"))));
        gateway.ask(chat.user("Go on."));
        assert!(provider.last().messages.starts_with(&call.messages));
        assert!(provider.last_to(FAST).text().ends_with("contents of file-0\ncarry on"));
    }
}

#[test]
fn the_turn_after_an_interruption_has_its_whole_budget() {
    let costly = |call: &Call| reader(5)(call).tokens(Tokens { input: 900_000, output: 1, ..Tokens::default() });
    let provider = Provider::new(delegating(delegate(["look"]), costly));
    let settings = "delegation.turn_budget_usd = 0.901";
    let (gateway, mut chat) = (Gateway::serve(&provider, settings), with_read());
    gateway.step(&mut chat, read_file);
    provider.script(delegating(delegate(["anew"]), always(say("done"))));
    gateway.ask(chat.user("Do this instead."));
    assert_eq!(provider.last_to(FAST).limit, Some(16_000));
}

#[test]
fn a_cancelled_sub_agents_text_is_held_to_the_result_limit() {
    let provider = Provider::new(delegating(delegate(["look"]), |call| reader(5)(call).and_say(filler("notes", 100))));
    let (gateway, mut chat) = (Gateway::serve(&provider, "delegation.max_result_tokens = 10"), with_read());
    gateway.step(&mut chat, read_file);
    provider.script(always(say("stopped")));
    gateway.ask(chat.user("Stop."));
    assert_eq!(provider.last().results("result"), [filler("notes", 10)]);
}

#[test]
fn a_call_that_the_client_leaves_unanswered_gets_a_stand_in() {
    let provider = two_readers();
    let (gateway, mut chat) = (Gateway::serve(&provider, ""), with_read());
    gateway.step(&mut chat, read_file);
    chat.history.pop();
    gateway.ask(&chat);
    let results = provider.last().results("result");
    assert!(results[0] == "read a" && results[1].contains("no result"), "{results:?}");
}

#[test]
fn a_note_after_results_goes_to_the_sub_agent_and_the_turn_goes_on() {
    let provider = two_readers();
    let gateway = Gateway::serve(&provider, "");
    for (note, sign) in [
        (Entry::Text("user", NOTE.into()), "Mind the tests."),
        (Entry::Text("user", format!("{NOTE}\n<environment_details>cwd</environment_details>\n")), "cwd"),
        (Entry::Image(String::new(), "https://example.com/screen.png".into()), "screen.png"),
    ] {
        let mut chat = with_read();
        gateway.step(&mut chat, read_file);
        assert_eq!(gateway.ask(chat.then(note)).text, "final");
        assert_eq!(provider.last().results("status"), ["ok", "ok"]);
        assert!(provider.last_to(FAST).mentions(sign) && !provider.last().mentions(sign), "{sign}");
    }
}

#[test]
fn a_users_words_after_a_note_are_a_new_message() {
    let provider = two_readers();
    let (gateway, mut chat) = (Gateway::serve(&provider, ""), with_read());
    gateway.step(&mut chat, read_file);
    provider.script(always(say("stopped")));
    gateway.ask(chat.user(format!("{NOTE}\nStop now.")));
    assert!(provider.last().last().ends_with("Stop now."));
    assert_eq!(provider.last().results("status"), ["cancelled"; 2]);
}

#[test]
fn audio_or_a_file_after_results_is_a_new_message() {
    let audio = json!({"type": "input_audio", "input_audio": {"data": "U1RPUA==", "format": "wav"}});
    let file =
        json!({"type": "file", "file": {"filename": "a.pdf", "file_data": "data:application/pdf;base64,U1RPUA=="}});
    for content in [json!([audio]), json!([file]), json!([{"type": "text", "text": NOTE}, audio])] {
        let provider = two_readers();
        let (gateway, mut chat) = (Gateway::serve(&provider, ""), with_read());
        gateway.step(&mut chat, read_file);
        provider.script(always(say("stopped")));
        gateway.ask(chat.then(Entry::Raw(json!({"role": "user", "content": content}))));
        assert!(provider.last().mentions("U1RPUA=="));
        assert_eq!(provider.last().results("status"), ["cancelled"; 2]);
    }
}

#[test]
fn the_patterns_for_notes_are_a_setting() {
    let provider = two_readers();
    let (gateway, mut chat) = (Gateway::serve(&provider, "delegation.note_prefixes = ['[auto]']"), with_read());
    gateway.step(&mut chat, read_file);
    gateway.ask(chat.user("[auto] Two files are open."));
    assert_eq!(provider.last().results("status"), ["ok", "ok"]);
}

#[test]
fn a_client_may_trim_its_history_and_change_its_system_prompt_between_calls() {
    for route in [Route::CHAT[0], Route::TO_ANTHROPIC[1]] {
        let provider = delegating_once(steady_reader(4));
        let (mut gateway, mut chat) = (route.serve(&provider, ""), with_read().system("It is 0 o'clock."));
        for hour in 1..5 {
            gateway.step(&mut chat, read_file);
            chat.history.drain(2..chat.history.len() - 2);
            chat = chat.system(format!("It is {hour} o'clock."));
        }
        gateway.restart();
        assert_eq!(gateway.step(&mut chat, read_file).text, "final");
        assert_eq!(provider.last_to(FAST).text().matches("contents of").count(), 4);
        let call = provider.last();
        assert_eq!(
            (call.roles(), call.results("result")),
            (vec!["system", "user", "assistant", "tool"], vec!["summary".into()])
        );
        provider.script(always(say("hello")));
        gateway.ask(chat.user("and?"));
        assert!(provider.last().messages.starts_with(&call.messages));
    }
}

/// Adds each of a reply's calls as a message of its own, with its result after it.
fn chat_with_split(mut chat: Ask, answer: &Answer, route: Route) -> Ask {
    for (index, call) in answer.calls.iter().enumerate() {
        let alone = match route.client {
            Api::Chat => json!({"role": "assistant", "tool_calls": [answer.items[0]["tool_calls"][index]]}),
            _ => answer.items[index].clone(),
        };
        chat = chat.then(Entry::Raw(alone)).then(Entry::Result(call.clone(), read_file(call)));
    }
    chat
}

#[test]
fn a_client_may_send_each_call_back_with_its_result_after_it() {
    for route in [Route::CHAT[0], Route::RESPONSES[0]] {
        let provider = two_readers();
        let (gateway, mut chat) = (route.serve(&provider, ""), with_read());
        let answer = gateway.ask(&chat);
        chat = chat_with_split(chat, &answer, route);
        gateway.step(&mut chat, read_file);
        assert_eq!(provider.last().results("result"), ["read a", "read b"]);
        provider.script(always(say("hello")));
        gateway.ask(chat.user("and?"));
        assert_eq!(provider.last().roles(), ["user", "assistant", "tool", "assistant", "user"]);
    }
}

#[test]
fn a_split_reply_that_has_the_main_models_own_calls_is_restored_once() {
    for route in [Route::CHAT[0], Route::RESPONSES[0]] {
        let own = |reply: Reply, path| reply.and_call("read", json!({"path": path}));
        let provider = Provider::new(delegating(own(own(delegate(["look"]), "one"), "two"), reader(1)));
        let (gateway, mut chat) = (route.serve(&provider, ""), with_read());
        let answer = gateway.ask(&chat);
        chat = chat_with_split(chat, &answer, route);
        assert_eq!(gateway.step(&mut chat, read_file).text, "final");
        let call = provider.last();
        assert_eq!(call.roles(), ["user", "assistant", "tool", "tool", "tool"]);
        assert!(call.text().ends_with("contents of one\ncontents of two"));
        provider.script(always(say("hello")));
        gateway.ask(chat.user("and?"));
        assert!(provider.last().messages.starts_with(&call.messages));
    }
}

#[test]
fn lent_calls_that_led_to_no_known_reply_go_as_they_came() {
    let provider = two_readers();
    let (gateway, mut chat) = (Gateway::serve(&provider, ""), with_read());
    gateway.step(&mut chat, read_file);
    provider.script(always(say("hello")));
    let chat = chat.assistant("Written by the client.").user("and?");
    gateway.ask(&chat);
    assert_eq!(provider.last().body["messages"], gateway.body(&chat)["messages"]);
}

#[test]
fn an_assistant_message_that_ends_the_input_stays_before_the_reply() {
    for route in Route::RESPONSES {
        let provider = Provider::new(delegating(delegate(["look"]), reader(2)));
        let (gateway, mut chat) = (route.serve(&provider, ""), with_read().assistant("DRAFT"));
        assert_eq!(gateway.turn(&mut chat, read_file).text, "final");
        let call = provider.last();
        assert_eq!((call.messages[1].text.as_str(), call.results("result")), ("DRAFT", vec!["summary".into()]));
        provider.script(always(say("hello")));
        gateway.ask(chat.user("and?"));
        assert!(provider.last().messages.starts_with(&call.messages));
    }
}

#[test]
fn two_replies_in_a_row_both_come_back_by_reference() {
    let channel = |task| delegate_with(json!({"tasks": [{"task": task}], "output": "channel"}));
    for replies in [[say("One."), channel("Two.")], [channel("One."), say("Two.")], [channel("One."), channel("Two.")]]
    {
        let mut replies = replies.into_iter().chain([say("ok")]);
        let provider =
            Provider::new(move |call| if call.is_main() { replies.next().unwrap() } else { say(call.last()) });
        let (gateway, mut chat) = (Route::RESPONSES[0].serve(&provider, ""), ask("go"));
        for _ in 0..2 {
            chat = chat.clone().after(&by_reference(gateway.ask(&chat)));
        }
        gateway.ask(chat.user("and?"));
        let call = provider.last();
        let said = call.messages.iter().filter(|message| message.role == "assistant");
        assert_eq!(said.map(|message| message.text.as_str()).collect::<String>(), "One.Two.");
    }
}
