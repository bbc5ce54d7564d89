//! The liberties that real providers take with a Chat Completions stream. The client checks what comes out.

use crate::support::*;

const USAGE: Tokens = Tokens { input: 30, cached: 0, written: 0, written_for_an_hour: 0, output: 7 };

fn chunk(members: Value) -> Value {
    with(json!({"id": "c1", "object": "chat.completion.chunk", "created": 1, "model": MAIN}), members)
}

fn delta(delta: Value) -> Value {
    chunk(json!({"choices": [{"index": 0, "delta": delta}]}))
}

fn call(fragment: Value) -> Value {
    delta(json!({"tool_calls": [fragment]}))
}

fn finish(reason: &str) -> Value {
    chunk(json!({"choices": [{"index": 0, "delta": {}, "finish_reason": reason}]}))
}

fn usage() -> Value {
    json!({"prompt_tokens": USAGE.input, "completion_tokens": USAGE.output, "total_tokens": USAGE.input + USAGE.output})
}

fn finish_with_usage(reason: &str) -> Value {
    with(finish(reason), json!({"usage": usage()}))
}

/// What the client gets from these events. A success must have been charged as `USAGE`.
#[track_caller]
fn through(flavor: &str, events: Vec<Value>) -> Answer {
    let provider = Provider::new(always(say("").edit(move |sent| sent.clone_from(&events)))).tolerate("unknown field");
    let gateway = Route::CHAT[1].serve(&provider, &format!("providers.fake.flavor = '{flavor}'"));
    // Usage passes as it came, and the client would refuse Gemini's, which does not add up.
    let options = json!({"include_usage": flavor != "gemini"});
    let answer = gateway.try_ask(ask("go").tools(["read"]).set("stream_options", options));
    if answer.error.is_null() {
        gateway.assert_charged(USAGE.cost(MAIN));
    }
    answer
}

fn arguments(answer: &Answer) -> Vec<&str> {
    answer.calls.iter().map(|call| call.arguments.as_str()).collect()
}

#[test]
fn azure_sends_filter_results_with_no_id_or_delta() {
    let nameless = |members| with(json!({"id": "", "object": "", "created": 0, "model": ""}), members);
    let answer = through(
        "azure",
        vec![
            nameless(json!({"choices": [], "prompt_filter_results": [{"prompt_index": 0}]})),
            delta(json!({"role": "assistant", "content": "one"})),
            nameless(json!({"choices": [{"index": 0, "finish_reason": null, "content_filter_results": {}}]})),
            finish("stop"),
            nameless(json!({"choices": [{"index": 0, "content_filter_offsets": {"end_offset": 3}}]})),
            chunk(json!({"choices": [], "usage": usage()})),
        ],
    );
    assert_eq!([&answer.id, &answer.text], ["c1", "one"]);
    assert!(answer.events[0]["prompt_filter_results"].is_array());
}

#[test]
fn gemini_sends_calls_with_no_index_or_id_and_leaves_reasoning_out_of_its_count() {
    let read =
        |id: &str, arguments: &str| call(json!({"id": id, "function": {"name": "read", "arguments": arguments}}));
    let signature = json!({"extra_content": {"google": {"thought_signature": "s"}}});
    let counted = |output| json!({"usage": with(usage(), json!({"completion_tokens": output}))});
    for signed_at in [0, 1] {
        let mut events = vec![
            with(read("first", r#"{"path":"a"}"#), counted(1)),
            read("", r#"{"path":"#),
            call(json!({"function": {"arguments": r#""b"}"#}})),
            with(finish("stop"), counted(2)),
        ];
        events.insert(signed_at, call(signature.clone()));
        let answer = through("gemini", events);
        assert_eq!((arguments(&answer), &*answer.finish), (vec![r#"{"path":"a"}"#, r#"{"path":"b"}"#], "tool_calls"));
        assert!(answer.response.text().contains("thought_signature"));
    }
}

#[test]
fn deepseek_sends_comments_and_reasons_of_its_own() {
    let answer = through(
        "deepseek",
        vec![
            json!(": keep-alive\n\n"),
            delta(json!({"role": "assistant", "content": null, "reasoning_content": "hm"})),
            delta(json!({"content": "so far", "reasoning_content": null})),
            finish_with_usage("insufficient_system_resource"),
        ],
    );
    assert_eq!([&answer.reasoning, &answer.text, &answer.finish], ["hm", "so far", "insufficient_system_resource"]);
}

#[test]
fn deepseek_pads_a_whole_reply_with_blank_lines() {
    let message = json!({"role": "assistant", "content": "ok"});
    let choices = json!([{"index": 0, "message": message, "finish_reason": "stop"}]);
    let body = chunk(json!({"object": "chat.completion", "choices": choices, "usage": usage()}));
    let provider = Provider::new(always(say("").body(format!("\n\n\n{body}"))));
    assert_eq!(Gateway::serve(&provider, "providers.fake.flavor = 'deepseek'").ask("go").text, "ok");
}

#[test]
fn openrouter_repeats_the_role_and_reports_its_cost_or_an_error_after_the_finish() {
    let text = |text: &str| delta(json!({"role": "assistant", "content": text}));
    let start = [json!(": OPENROUTER PROCESSING\n\n"), text("a"), text("b"), finish("length")];
    // The charge must be this cost, and not that of the few tokens beside it.
    let billed =
        json!({"prompt_tokens": 1, "completion_tokens": 1, "total_tokens": 2, "cost": USAGE.cost(MAIN) as f64 / 1e9});
    let answer = through("openrouter", [&start[..], &[with(text(""), json!({"usage": billed}))]].concat());
    assert_eq!([&answer.text, &answer.finish], ["ab", "length"]);
    let error = with(text(""), json!({"error": {"code": 502, "message": "Upstream failed"}}));
    assert_eq!(through("openrouter", [&start[..], &[error]].concat()).error_message(), "Upstream failed");
}

#[test]
fn groq_reports_usage_twice_and_fails_a_bad_call_itself() {
    let start = delta(json!({"role": "assistant", "reasoning": "hm"}));
    let own = json!({"x_groq": {"usage": usage()}});
    for last in [with(finish("stop"), own.clone()), with(finish_with_usage("stop"), own)] {
        assert_eq!(through("groq", vec![start.clone(), last]).usage.output, USAGE.output);
    }
    let error = json!({"error": {"message": "Failed to call a function", "code": "tool_use_failed"}});
    let answer = through("groq", vec![start, json!(format!("event: error\ndata: {error}\n\n"))]);
    assert_eq!(answer.error["code"], "tool_use_failed");
}

#[test]
fn mistral_sends_content_as_parts_and_arguments_as_an_object() {
    let answer = through(
        "mistral",
        vec![
            delta(
                json!({"role": "assistant", "content": [{"type": "thinking", "thinking": [{"type": "text", "text": "hm"}]}]}),
            ),
            delta(json!({"content": [{"type": "text", "text": "one"}]})),
            call(json!({"function": {"name": "read", "arguments": {"path": "a"}}})),
            finish_with_usage("tool_calls"),
        ],
    );
    assert_eq!((&*answer.reasoning, &*answer.text, arguments(&answer)), ("hm", "one", vec![r#"{"path":"a"}"#]));
    assert!(!through("mistral", vec![delta(json!({"content": "so"})), finish("error")]).error.is_null());
}

#[test]
fn vllm_counts_on_every_chunk_and_sends_an_error_before_done() {
    let early = json!({"usage": {"prompt_tokens": 30, "completion_tokens": 1, "total_tokens": 31}});
    let start = with(delta(json!({"role": "assistant", "content": "one"})), early);
    let answer = through("vllm", vec![start.clone(), finish("stop"), chunk(json!({"choices": [], "usage": usage()}))]);
    assert_eq!(answer.usage.output, USAGE.output);
    let error = json!({"object": "error", "message": "The engine died", "code": 500});
    assert_eq!(through("vllm", vec![start, error]).error_message(), "The engine died");
}

#[test]
fn local_servers_reuse_an_index_or_an_id_and_may_just_stop() {
    let paths = ["a", "b", "c"].map(|path| json!({"path": path}).to_string());
    let read = |id, n: usize| call(json!({"index": 0, "id": id, "function": {"name": "read", "arguments": paths[n]}}));
    let events = vec![read("x", 0), json!(":\n\n"), read("y", 1), read("y", 2), finish_with_usage("stop")];
    assert_eq!(arguments(&through("ollama", events)), paths);
    let provider = Provider::new(always(say("a long enough answer").end_at(At::FirstText)));
    assert!(!Route::CHAT[1].serve(&provider, "providers.fake.flavor = 'ollama'").try_ask("go").error.is_null());
}

#[test]
fn a_providers_own_word_for_a_finish_is_understood() {
    for route in Route::CHAT {
        let provider = Provider::saying("");
        let gateway = route.serve(&provider, "");
        for (called, ended, status) in [
            ("tool_use", "eos_token", "ok"),
            ("STOP", "STOP", "ok"),
            ("unheard_of", "stop_sequence", "ok"),
            ("TOOL_CALLS", "SAFETY", "refused"),
            ("end_turn", "abort", "partial"),
        ] {
            provider.script(delegating(delegate(["look"]).finish(called), always(say("seen").finish(ended))));
            assert_eq!(gateway.ask(called).text, "final", "{called}");
            assert_eq!(provider.last().results("status"), [status], "{ended}");
        }
    }
    let events = vec![delta(json!({"content": "so"})), finish_with_usage("MAX_TOKENS")];
    assert_eq!(through("generic", events).finish, "length");
}

#[test]
fn a_chunk_with_no_choices_keeps_its_other_members() {
    let bare = |name: &str| chunk(json!({"choices": [], name: ["https://example.com"]}));
    let text = delta(json!({"role": "assistant", "content": "one"}));
    let counted = chunk(json!({"choices": [], "usage": usage()}));
    let events = vec![bare("first"), bare("second"), text, bare("citations"), finish("stop"), bare("last"), counted];
    let answer = through("generic", events);
    for name in ["first", "second", "citations", "last"] {
        assert_eq!(answer.events.iter().filter(|event| event[name].is_array()).count(), 1, "{name}");
    }
}

#[test]
fn an_empty_error_or_a_byte_order_mark_is_no_failure() {
    for route in Route::ALL {
        let provider = Provider::saying("");
        let gateway = route.serve(&provider, "");
        for blank in [json!({}), json!("")] {
            provider.script(always(say("ok").edit(move |events| {
                let last = events.last_mut().unwrap();
                let last = if last["response"].is_object() { &mut last["response"] } else { last };
                last["error"] = blank.clone();
            })));
            let response = gateway.post(route.client.path(), gateway.body(ask("go"))).send();
            assert!(response.status == 200 && response.text().contains("\"usage\""), "{response:?}");
        }
    }
    let choices = json!([{"index": 0, "message": {"role": "assistant", "content": "ok"}, "finish_reason": "stop"}]);
    let body = chunk(json!({"object": "chat.completion", "choices": choices, "usage": usage()}));
    let provider = Provider::new(always(say("").body(format!("\u{feff}{body}"))));
    assert_eq!(Gateway::serve(&provider, "").ask("go").text, "ok");
}

#[test]
fn a_call_that_is_named_in_every_fragment_stays_one_call() {
    let fragments = ["{", r#""a":"#, " {}", r#","b":"{"#, "}", "{", "\"}", r#" {"c""#, ":1}"];
    let named = |text| call(json!({"index": 0, "id": "x", "function": {"name": "read", "arguments": text}}));
    let other = call(json!({"index": 0, "id": "x", "function": {"name": "write", "arguments": "[]"}}));
    let events = fragments.map(named).into_iter().chain([other, finish_with_usage("tool_calls")]).collect();
    assert_eq!(arguments(&through("generic", events)), [r#"{"a": {},"b":"{}{"}"#, r#" {"c":1}"#, "[]"]);
}
