//! Budgets of keys, end users and requests: reserved first, and settled after.

use crate::support::*;

fn budget(usd: f64) -> String {
    format!("{KEYS}keys.red.budget = {{ usd = {usd:?}, per = 'total' }}\n")
}

/// Could cost about $0.30.
fn bounded(text: &str) -> Ask {
    ask(text).limit(11_500)
}

fn costing(usd: f64) -> Reply {
    say("done").tokens(Tokens { output: (usd * 40_000.0).round() as u64, ..Tokens::default() })
}

#[track_caller]
fn assert_over_budget(answer: &Answer, whose: &str) {
    assert_eq!((answer.status(), answer.error["code"].str()), (429, "insufficient_quota"), "{:?}", answer.response);
    assert!(answer.error_message().contains(whose), "{:?}", answer.response);
}

#[test]
fn requests_that_race_cannot_pass_the_budget_together() {
    let provider = Provider::new(always(costing(0.28).hold("open")));
    let gateway = Gateway::serve(&provider, &budget(1.0));
    let red = gateway.key(RED_SECRET);
    let racing: Vec<_> = (0..20).map(|_| red.open(bounded("hi"))).collect();
    until("17 refusals", || racing.iter().filter(|asking| asking.pending.is_over()).count() >= 17);
    provider.until_held("open", 3);
    let (refused, running): (Vec<_>, Vec<_>) = racing.into_iter().partition(|asking| asking.pending.is_over());
    for answer in refused.into_iter().map(Asking::try_answer) {
        assert_over_budget(&answer, "reserved");
        assert_eq!(answer.header("x-should-retry"), "");
    }
    provider.release("open");
    running.into_iter().for_each(|asking| drop(asking.answer()));

    let spent = red.try_ask(bounded("hi"));
    assert_over_budget(&spent, "key");
    assert_eq!((spent.header("x-should-retry"), provider.calls().len()), ("false", 3));
    gateway.key(BLUE_SECRET).ask(bounded("hi"));
}

#[test]
fn a_background_response_cannot_slip_past_a_budget() {
    for route in Route::RESPONSES {
        let provider = Provider::new(always(say("done")));
        let gateway = route.serve(&provider, &budget(1.0));
        let refused = gateway.key(RED_SECRET).try_ask(ask("hi").set("background", true));
        assert_eq!((refused.status(), refused.error["param"].str(), provider.calls().len()), (400, "background", 0));
    }
}

#[test]
fn fan_out_slots_reserve_too_and_wait_for_each_other() {
    let provider = Provider::new(always(say("done").hold("open")));
    // A call on the fast tier could cost $0.08.
    let gateway = Gateway::serve(&provider, &budget(0.2));
    let order = json!({"tasks": [{"task": "Study {{item}}.", "for_each": ["a", "b", "c", "d", "e"]}]});
    let pending = gateway.key(RED_SECRET).post("/delegations", order).open();
    provider.until_held("open", 2);
    assert!((0.16..0.2).contains(&gateway.metric("sublet_budget_reserved_usd")));
    assert_eq!(provider.calls().len(), 2);
    provider.release("open");
    assert_eq!(pending.wait().json()["results"].list().iter().filter(|result| result["status"] == "ok").count(), 5);
    assert!(provider.calls().iter().all(|call| call.limit == Some(16_000)));
}

#[test]
fn with_no_limit_from_the_client_the_output_is_capped_to_what_is_left() {
    for route in Route::ALL {
        let provider = Provider::saying(&filler("long", 3_000));
        let gateway = route.serve(&provider, &budget(0.04));
        let red = gateway.key(RED_SECRET);
        assert_over_budget(&red.try_ask(ask("hi").limit(3_000)), "key");
        assert_eq!(red.ask("hi").finish, "length");
        assert!((15_000_000..=40_000_000).contains(&provider.bill()), "{}", provider.bill());
    }
}

#[test]
fn a_limit_that_means_none_is_capped_and_every_choice_is_counted() {
    let provider = Provider::saying("hello");
    let gateway = Gateway::serve(&provider, &budget(0.1));
    let red = gateway.key(RED_SECRET);
    for limit in [json!(-1), json!(0), json!("-1")] {
        red.ask(ask("hi").set("max_tokens", limit));
        assert!(provider.last().limit.is_some_and(|limit| (1..4_000).contains(&limit)));
    }
    assert_over_budget(&red.try_ask(ask("hi").limit(1_000).set("n", 5)), "key");
}

#[test]
fn the_worst_case_covers_an_hour_long_cache_write_where_there_is_one() {
    for (route, status) in [(Route::CHAT[0], 200), (Route::TO_ANTHROPIC[0], 429)] {
        let provider = Provider::saying("hello");
        // Its prompt could cost about $0.26 in the short cache, and $0.41 in the long one.
        let request = ask(filler("long", 10_000)).limit(300);
        assert_eq!(route.serve(&provider, &budget(0.35)).key(RED_SECRET).try_ask(request).status(), status);
    }
}

#[test]
fn a_cap_fits_the_context_window() {
    let provider = Provider::saying("hello");
    let gateway = Gateway::serve(&provider, &format!("{}models.{MAIN}.context_window = 8000", budget(0.24)));
    gateway.key(RED_SECRET).ask(filler("long", 4_000));
    assert!(provider.last().limit.unwrap() + provider.last().tokens().prompt() <= 8_000);
}

#[test]
fn a_budget_refuses_a_model_without_a_price() {
    let provider = Provider::saying("hello");
    let refused = Gateway::serve(&provider, &budget(1.0)).key(RED_SECRET).try_ask(ask("hi").model("unlisted"));
    assert_eq!((refused.status(), refused.error["code"].str()), (403, "model_not_priced"));
    assert!(provider.calls().is_empty());
}

#[test]
fn history_that_the_provider_keeps_is_reserved_for() {
    let provider = Provider::saying("hello");
    let mut gateway = Route::RESPONSES[0].serve(&provider, &format!("keys.red.conversations = true\n{}", budget(1.0)));
    let red = gateway.key(RED_SECRET);
    let next = bounded("more").set("previous_response_id", red.ask(bounded("hi")).id);
    assert_eq!(red.ask(&next).text, "hello");
    // Where its size is not known, it could fill the context window.
    assert_over_budget(&red.try_ask(bounded("more").set("conversation", "conv_1")), "key");
    gateway.stop();
    gateway.restart();
    assert_over_budget(&red.try_ask(&next), "key");
}

#[test]
fn each_end_user_has_a_budget_and_the_nameless_share_one() {
    let provider = Provider::new(always(costing(0.25)));
    let mut gateway = Gateway::serve(&provider, &format!("{KEYS}keys.red.user_budget = {{ usd = 0.5 }}"));
    let red = gateway.key(RED_SECRET);
    let requests = [bounded("hi").set("user", "a"), bounded("hi").set("safety_identifier", "b"), bounded("hi")];
    for request in &requests {
        red.ask(request);
        assert_over_budget(&red.try_ask(request), "end user");
    }
    gateway.restart();
    assert_over_budget(&red.try_ask(&requests[0]), "end user");
}

#[test]
fn a_request_can_lower_its_budget_but_not_raise_it() {
    let provider = Provider::new(delegating(delegate(["a", "b", "c"]), always(say(filler("long", 3_500)))));
    let gateway = Gateway::serve(&provider, &budget(0.1));
    let (red, blue) = (gateway.key(RED_SECRET), gateway.key(BLUE_SECRET));
    let within = |usd| bounded("go").header("x-sublet-budget-usd", usd);
    assert_over_budget(&blue.try_ask(within("0.1")), "request");
    assert_over_budget(&red.try_ask(within("5")), "key");
    assert_eq!(["-1", "NaN", "a lot"].map(|usd| blue.try_ask(within(usd)).status()), [400; 3]);

    blue.try_ask(ask("go").header("x-sublet-budget-usd", "0.03"));
    assert!((20_000_000..=30_000_000).contains(&provider.bill()), "{}", provider.bill());
}

#[test]
fn a_clean_stop_returns_what_was_leased_and_not_spent() {
    let provider = Provider::new(always(costing(0.25)));
    let mut gateway = Gateway::serve(&provider, &format!("{}keys.red.user_budget = {{ usd = 9 }}", budget(10.0)));
    gateway.key(RED_SECRET).ask(ask("hi").set("user", "a"));
    gateway.stop();
    assert_eq!(gateway.query::<i64>("SELECT taken FROM leases"), [250_000_000; 2]);
}

#[test]
fn a_crash_wastes_nothing_of_a_budget_that_was_not_in_use() {
    let provider = Provider::saying("hello");
    let mut gateway = Gateway::serve(&provider, &budget(10.0));
    until("the balance", || gateway.metric("sublet_budget_left_usd") == 10.0);
    gateway.kill();
    assert_eq!(gateway.query::<i64>("SELECT taken FROM leases"), [0]);
}

#[test]
fn a_reload_keeps_what_was_spent_and_strands_no_lease() {
    let provider = Provider::new(always(costing(0.25)));
    let mut gateway = Gateway::serve(&provider, &budget(1.0));
    let red = gateway.key(RED_SECRET);
    // With no limit of its own, a request leases all that is left.
    red.ask("hi");
    assert!(gateway.reload("keys.red.requests_per_minute = 100"));
    red.ask("hi");
    assert!(gateway.reload("keys.red.budget.usd = 0.9"));
    red.ask(bounded("hi"));
    assert_over_budget(&red.try_ask(bounded("hi")), "key");
}

#[test]
fn a_request_that_has_paid_waits_for_another_requests_reservation() {
    // What the sub-agent gives back covers no round at all, or a stunted one.
    for agent in ["mini", "fast"] {
        let first = delegate_with(json!({"tasks": [{"task": "a", "agent": agent}]}));
        let others = delegating(first, always(say(filler("long", 500)).hold("sub-agent")));
        let provider = Provider::new(move |call| match call.asked() {
            "greedy" => say("done").hold("greedy"),
            _ => others(call),
        });
        let gateway = Gateway::serve(&provider, &format!("{KEYS}keys.red.user_budget.usd = 2"));
        let red = gateway.key(RED_SECRET);
        let paid = red.open("go");
        provider.until_held("sub-agent", 1);
        let greedy = red.open("greedy");
        provider.until_held("greedy", 1);
        provider.release("sub-agent");
        gateway.executions(&format!("agent={agent}"), 1);
        provider.release("greedy");
        assert_eq!([paid.answer().text, greedy.answer().text], ["final", "done"]);
        assert!(provider.last().limit.unwrap() > 50_000);
    }
}

/// A request that has paid for its first round, and whose sub-agent finds the budget reserved by the other request.
fn paid_and_greedy(settings: &str) -> (Provider, Gateway, [Asking; 2]) {
    let others = delegating(delegate(["look"]).hold("first round"), always(say("seen")));
    let provider = Provider::new(move |call| match call.asked() {
        "greedy" => say("done").hold("greedy"),
        "hi" => say("hello"),
        _ => others(call),
    });
    let gateway = Gateway::serve(&provider, &format!("{KEYS}keys.red.user_budget.usd = 2\n{settings}"));
    let red = gateway.key(RED_SECRET).streaming(false);
    let paid = red.open(ask("go").limit(256));
    provider.until_held("first round", 1);
    let greedy = red.open("greedy");
    provider.until_held("greedy", 1);
    provider.release("first round");
    (provider, gateway, [paid, greedy])
}

#[test]
fn a_call_that_waits_for_reservations_leaves_its_slot_to_others() {
    let (provider, gateway, [paid, _greedy]) = paid_and_greedy("providers.fake.max_concurrent = 2");
    until("the sub-agent's start", || !gateway.admin("/admin/executions?agent=fast").json()["data"].list().is_empty());
    assert_eq!(gateway.key(BLUE_SECRET).ask("hi").text, "hello");
    provider.release("greedy");
    assert_eq!(paid.answer().text, "final");
}

#[test]
fn a_request_that_does_not_stream_waits_for_reservations_only_until_its_deadline() {
    let (provider, gateway, [paid, _greedy]) = paid_and_greedy("delegation.unstreamed_deadline = '1s'");
    assert_over_budget(&paid.try_answer(), "end user");
    assert_eq!(gateway.executions("agent=fast", 1)[0]["status"], "partial");
    assert!(provider.to(FAST).is_empty());
}
