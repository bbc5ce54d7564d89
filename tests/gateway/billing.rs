//! What a reply's usage, the ledger and the metrics say of the same calls.

use crate::support::*;

#[test]
fn usage_is_the_context_or_the_whole_bill_as_the_key_says() {
    for route in Route::ALL {
        let used = |reply: Reply, input| reply.tokens(Tokens { input, output: 10, ..Tokens::default() });
        let provider = Provider::new(move |call| match (call.is_main(), call.after_tool()) {
            (true, false) => used(delegate(["look"]), 100_000),
            (true, true) => used(say("final"), 101_000),
            (false, _) => used(say("found"), 30_000),
        });
        let gateway = route.serve(&provider, &format!("{KEYS}keys.blue.usage = 'billed'"));
        let context = gateway.key(RED_SECRET).ask("go").usage;
        assert_eq!((context.input, context.output, context.nanodollars()), (101_000, 20, provider.bill()));
        assert_eq!(context.raw["sublet"]["billed_tokens"], 231_030);
        assert_eq!(gateway.metric(r#"sublet_tokens_total{kind="input"}"#), 231_000.0);
        let billed = gateway.key(BLUE_SECRET).ask("go").usage;
        assert_eq!((billed.input, billed.output), (231_000, 30));
    }
}

#[test]
fn a_client_that_leaves_stops_its_sub_agents_and_still_pays() {
    for route in Route::STREAMED {
        let endless = say(filler("work", 50)).hold_at(At::FirstText, "never");
        let provider = Provider::new(delegating(delegate(["a", "b", "c"]), always(endless)));
        let gateway = route.serve(&provider, &format!("{KEYS}keys.red.budget = {{ usd = 10 }}"));
        let asking = gateway.key(RED_SECRET).open("go");
        provider.until_held("never", 3);
        drop(asking);
        provider.until_hung_up(3);
        for row in gateway.executions("agent=fast", 3) {
            assert!(row["status"] == "cancelled" && row["estimated"] == true, "{row}");
            assert!(row["credits"].as_f64().unwrap() > 0.0, "{row}");
        }
        assert_eq!(gateway.metric("sublet_budget_reserved_usd"), 0.0);
    }
}

#[test]
fn every_call_is_charged_to_the_key_and_user_under_one_parent() {
    let provider = Provider::new(delegating(delegate(["a", "b"]), always(say("done"))));
    let gateway = Gateway::serve(&provider, KEYS);
    gateway.key(RED_SECRET).ask(ask("go").set("user", "u"));
    let rows = gateway.executions("key=red&user=u", 3);
    let (children, main): (Vec<_>, Vec<_>) = rows.iter().partition(|row| row["agent"] == "fast");
    assert!(children.len() == 2 && children.iter().all(|row| row["parent_id"] == main[0]["id"]));
    let credits: f64 = rows.iter().map(|row| row["credits"].as_f64().unwrap()).sum();
    assert_eq!(((credits * 1e7).round() as u64, provider.calls().len()), (provider.bill(), 4));
}

#[test]
fn cached_tokens_have_their_own_prices_streamed_or_not() {
    for route in Route::ALL {
        let tokens = Tokens { input: 1_000, cached: 9_000, output: 100, ..Tokens::default() };
        let provider = Provider::new(always(say("hello").tokens(tokens)));
        let gateway = route.serve(&provider, "");
        gateway.ask("hi");
        gateway.assert_charged(12_000_000);
        provider.script(always(say("hello").tokens(Tokens { written: 1_000, ..tokens })));
        gateway.ask("hi");
        gateway.assert_charged(2 * 12_000_000 + 6_250_000);
    }
}

#[test]
fn usage_that_the_client_did_not_ask_for_is_metered_and_not_forwarded() {
    let provider = Provider::saying("hello");
    let gateway = Route::CHAT[1].serve(&provider, "");
    let answer = gateway.ask(ask("hi").set("stream_options", Value::Null));
    assert!(answer.events.iter().all(|event| !event["choices"].list().is_empty() && event["usage"].is_null()));
    gateway.assert_charged(provider.bill());
    assert_eq!(gateway.executions("", 1)[0]["estimated"], false);
}

#[test]
fn callers_cannot_add_series_to_the_metrics() {
    let provider = Provider::saying("hello");
    let gateway = Gateway::serve(&provider, "");
    let series_after = |numbers: std::ops::Range<u32>| {
        for number in numbers {
            gateway.ask(ask("hi").model(&format!("model-{number}")).set("user", format!("user-{number}")));
            gateway.get(&format!("/path-{number}")).send();
        }
        gateway.metrics().samples.len()
    };
    assert_eq!(series_after(0..1), series_after(1..30));
}

#[test]
fn a_number_counts_against_a_budget_however_it_is_written() {
    let provider = Provider::saying("ok");
    let gateway = Route::RESPONSES[0].serve(&provider, "providers.fake.also_serves = ['chat']");
    let status = |path, fields| {
        let prompt = if path == "/responses" {
            json!({"input": "hi"})
        } else {
            json!({"messages": [{"role": "user", "content": "hi"}]})
        };
        let body = with(with(json!({"model": MAIN}), prompt), fields);
        gateway.post(path, body).header("x-sublet-budget-usd", "0.1").send().status
    };
    assert_eq!(status("/chat/completions", json!({"max_tokens": "1000", "n": "1"})), 200);
    for (eight, many) in [(json!("8"), json!("8000")), (json!(8.0), json!(8e3)), (json!(" 8.0 "), json!("8e3"))] {
        assert_eq!(status("/chat/completions", json!({"max_tokens": 1000, "n": eight})), 429);
        assert_eq!(status("/chat/completions", json!({"max_tokens": many})), 429);
        assert_eq!(status("/responses", json!({"max_output_tokens": many})), 429);
    }
    for other in [json!("eight"), json!("1_000"), json!("NaN"), json!(true), json!([8])] {
        assert_eq!(status("/chat/completions", json!({"n": other})), 400);
        assert_eq!(status("/chat/completions", json!({"max_completion_tokens": other})), 400);
        assert_eq!(status("/responses", json!({"max_output_tokens": other})), 400);
    }
}

/// As Python's `json.dumps` writes it.
fn in_ascii(json: &Value) -> String {
    let escape = |unit: u16| if unit < 128 { char::from(unit as u8).to_string() } else { format!("\\u{unit:04x}") };
    json.to_string().encode_utf16().map(escape).collect()
}

#[test]
fn an_estimate_is_the_same_however_the_text_is_escaped() {
    let text = "привет, 世界 🙂 ".repeat(500);
    for route in [Route::CHAT[0], Route::RESPONSES[0]] {
        let charge = |write: fn(&Value) -> String| {
            // A reply that both APIs can read, with no usage.
            let message = json!({"type": "message", "role": "assistant", "content": text});
            let reply = json!({"choices": [{"message": message}], "output": [message]});
            let provider = Provider::new(always(say("").body(write(&reply))));
            let gateway = route.serve(&provider, "");
            let chat = Ask::default().system(&text).image(&text, "https://example.com/я.png").tools(["read"]);
            let body = with(gateway.body(&chat), json!({"metadata": {"note": "привет"}}));
            assert_eq!(gateway.post(route.client.path(), write(&body)).send().status, 200);
            gateway.executions("", 1)[0]["credits"].clone()
        };
        assert_eq!(charge(in_ascii), charge(Value::to_string));
    }
}

#[test]
fn a_document_fits_a_sub_agent_however_it_is_escaped() {
    let order = json!({"tasks": [{"task": "sum up"}], "context": ["latest"]});
    let provider = Provider::new(delegating(delegate_with(order), always(say("short"))));
    let gateway = Gateway::serve(&provider, &format!("models.{FAST}.context_window = 20000"));
    gateway.post("/chat/completions", in_ascii(&gateway.body(ask("привет мир ".repeat(2000))))).send();
    assert_eq!(provider.last().results("status"), ["ok"]);
}

#[test]
fn openrouter_with_the_operators_own_key_costs_its_fee_and_the_makers_bill() {
    let provider = Provider::new(|call| {
        let costs =
            json!({"cost": 0.025, "is_byok": call.last() == "own", "cost_details": {"upstream_inference_cost": 0.5}});
        say("ok").edit(move |events| events[0]["usage"] = with(events[0]["usage"].take(), costs.clone()))
    });
    let gateway = Gateway::serve(&provider, "providers.fake.flavor = 'openrouter'");
    gateway.ask("own");
    gateway.assert_charged(525_000_000);
    gateway.ask("theirs");
    gateway.assert_charged(550_000_000);
}

#[test]
fn a_chained_call_that_is_cut_short_is_charged_for_its_history() {
    for budget in ["", "keys.red.budget = { usd = 100 }"] {
        let provider = Provider::new(|call| match call.asked() {
            "hi" => say("hello").tokens(Tokens { input: 200_000, output: 1, ..Tokens::default() }),
            _ => say(filler("work", 50)).hold_at(At::FirstText, "never"),
        });
        let gateway = Route::RESPONSES[1].serve(&provider, &format!("{KEYS}{budget}"));
        let red = gateway.key(RED_SECRET);
        let asking = red.open(ask("more").set("previous_response_id", red.ask("hi").id));
        asking.until_text("work");
        drop(asking);
        let rows = gateway.executions("", 2);
        let credits = |estimated: bool| {
            rows.iter().find(|row| row["estimated"] == estimated).unwrap()["credits"].as_f64().unwrap()
        };
        assert!((1.0..1.01).contains(&(credits(true) / credits(false))), "{rows:?}");
    }
}
