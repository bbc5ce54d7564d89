//! `POST /v1/delegations`, and dry runs of it and of chat.

use crate::support::*;

fn plan(gateway: &Gateway, order: &Value) -> Value {
    gateway.post("/delegations", order).header("x-sublet-dry-run", "true").send().json()["plan"].take()
}

#[test]
fn code_fans_out_past_the_limits_that_bind_a_model() {
    for route in [Route::CHAT[0], Route::TO_RESPONSES[0], Route::TO_ANTHROPIC[0]] {
        let provider = Provider::new(|call| if call.asked() == "7" { fail(400, "no") } else { say(filler("x", 50)) });
        let gateway = route.serve(&provider, "delegation = { max_dispatches = 2, max_result_tokens = 10 }");
        let order = json!({"tasks": [{"task": "{{item}}", "for_each": Vec::from_iter(0..8)}], "user": "u-1"});
        let report = gateway.post("/delegations", order).send().json();
        let statuses: Vec<_> = report["results"].list().iter().map(|entry| entry["status"].str()).collect();
        assert_eq!(statuses, [&["ok"; 7][..], &["failed"]].concat());
        assert_eq!(report["results"][0]["result"], filler("x", 50));
        assert_eq!((report["usage"]["cost"].as_f64().unwrap() * 1e9).round() as u64, provider.bill());
        assert!(gateway.executions("agent=fast", 8).iter().all(|row| row["trigger"] == "api" && row["user"] == "u-1"));
    }
}

#[test]
fn a_bad_order_is_refused_with_its_cause() {
    let provider = Provider::saying("hello");
    let settings = "keys.red.models = ['*-model']\nkeys.blue.delegation.enabled = false";
    let gateway = Gateway::serve(&provider, &format!("{KEYS}{settings}"));
    let task = json!({"tasks": [{"task": "a"}]});
    for (secret, order, status, words) in [
        (RED_SECRET, json!([]), 400, "JSON object"),
        (RED_SECRET, json!({"tasks": []}), 400, "`tasks` is empty"),
        (RED_SECRET, json!({"tasks": [{"task": "a", "agent": "ghost"}]}), 400, "Choose from: mini, fast, deep."),
        (RED_SECRET, with(task.clone(), json!({"context": ["latest"]})), 400, "`briefing`"),
        (RED_SECRET, with(task.clone(), json!({"model": "forbidden"})), 403, "`forbidden`"),
        (BLUE_SECRET, task.clone(), 403, "disabled"),
        ("wrong", task, 401, "key"),
    ] {
        let response = gateway.key(secret).post("/delegations", order).send();
        assert!(response.status == status && response.text().contains(words), "{words}: {response:?}");
    }
    assert!(provider.calls().is_empty());
}

#[test]
fn expected_credits_come_from_history_once_there_is_some() {
    let provider = Provider::saying("hello");
    let gateway = Gateway::serve(&provider, "");
    let order = json!({"tasks": [{"task": "Study oak."}], "briefing": "Be brief."});
    let before = plan(&gateway, &order)[0].take();
    assert_eq!([&before["task"], &before["briefing"], &before["model"]], ["Study oak.", "Be brief.", FAST]);
    assert_eq!(before["expected_from"], "estimate");
    assert!(provider.calls().is_empty());

    gateway.post("/delegations", &order).send();
    let charged = gateway.executions("agent=fast", 1)[0]["credits"].clone();
    let after = plan(&gateway, &order)[0].take();
    assert_eq!((after["expected_from"].str(), &after["expected_credits"]), ("history", &charged));
    assert!(charged.as_f64() < after["max_credits"].as_f64());
}

#[test]
fn a_dry_run_of_chat_runs_one_round_and_replies_with_the_plan() {
    for route in Route::ALL {
        let first = delegate(["a", "b"]).and_say("Let me see.").and_call("read", json!({"path": "p"}));
        let provider = Provider::new(delegating(first, reader(1)));
        let gateway = route.serve(&provider, "delegation.budget_usd = 0.25");
        let answer = gateway.ask(ask("hi").tools(["read"]).header("x-sublet-dry-run", "true"));
        let plan: Value = serde_json::from_str(&answer.text).unwrap();
        assert_eq!(plan["plan"].list().len(), 2);
        assert_eq!((&plan["plan"][1]["tools"], &plan["plan"][1]["max_credits"]), (&json!(["read"]), &json!(25.0)));
        assert_eq!((answer.calls.len(), provider.calls().len()), (0, 1));
        assert_eq!(answer.usage.nanodollars(), provider.bill());
    }
}

#[test]
fn a_small_order_that_would_fill_memory_is_refused() {
    let provider = Provider::saying("hello");
    let gateway = Gateway::serve(&provider, "");
    let (wide, long) = (json!({"task": "a", "for_each": Vec::from_iter(0..100)}), "x".repeat(1 << 20));
    for order in [
        json!({"tasks": [with(wide.clone(), json!({"agent": long}))]}),
        json!({"tasks": [with(wide.clone(), json!({"tools": vec![""; 40_000]}))]}),
        json!({"tasks": [wide], "briefing": long}),
    ] {
        let response = gateway.post("/delegations", order).header("x-sublet-dry-run", "true").send();
        assert!(response.status == 400 && response.text().contains("64 MiB"), "{response:?}");
    }
}

#[test]
fn the_log_keeps_a_share_of_a_briefing_for_each_task_of_a_wide_fan_out() {
    let provider = Provider::saying("hello");
    let gateway = Gateway::serve(&provider, "");
    // Tasks that resume nobody count towards the share, and cost no call.
    let mut tasks = vec![json!({"task": "a", "resume": "nobody"}); 8192];
    tasks[0] = json!({"task": "a"});
    let start = "x".repeat(8192 - "[redacted]".len());
    let briefing = format!("{start}{PROVIDER_SECRET} and the rest");
    gateway.post("/delegations", json!({"tasks": tasks, "briefing": briefing})).send();
    assert!(provider.last().mentions("and the rest"));
    let row = gateway.executions("agent=fast", 1).remove(0);
    let logged = gateway.admin(&format!("/admin/executions/{}", row["id"].str())).json();
    assert_eq!(logged["briefing"].str().strip_prefix(&start), Some("[redacted]"));
}
