//! The endpoints that Sublet hands on to a provider.

use std::io::{Read, Write};

use crate::support::*;

const OWN_KEY: &str = "sk-own-1c9e57a03b6d";

fn embed(client: &Client, model: &str) -> Response {
    client.post("/embeddings", json!({"model": model, "input": filler("text", 100), "user": "kim"})).send()
}

fn answering(body: impl ToString) -> Provider {
    Provider::new(always(say("").body(body)))
}

/// The provider has no key of the gateway's, so each client's own goes on to it.
fn with_own_keys(provider: &Provider, settings: &str) -> Gateway {
    Gateway::configure(provider, settings).without("providers.fake.api_key_env").started()
}

fn form(client: &Client, path: &str, models: &[&str]) -> (Vec<u8>, Response) {
    let field = |model| format!("--edge\r\nContent-Disposition: form-data; name=\"model\"\r\n\r\n{model}\r\n");
    let mut body =
        b"--edge\r\nContent-Disposition: form-data; name=\"file\"; filename=\"a.mp3\"\r\n\r\n\xff\x00\r\n".to_vec();
    body.extend(models.iter().map(field).collect::<String>().bytes().chain(*b"--edge--\r\n"));
    let request = client.post(path, "").header("content-type", "multipart/form-data; boundary=edge");
    (body.clone(), request.body(body).send())
}

#[track_caller]
fn assert_refused(response: &Response, status: u16, code: &str) {
    assert_eq!((response.status, response.json()["error"]["code"].str()), (status, code), "{response:?}");
}

#[test]
fn embeddings_pass_as_they_came_and_are_charged() {
    let provider = Provider::saying("");
    let gateway = Gateway::serve(&provider, KEYS);
    let body = format!(r#"{{ "input": ["one", "two"], "x": 1.50, "model": "{EMBEDDER}", "user": "kim" }}"#);
    let response = gateway.key(RED_SECRET).post("/embeddings?model=other", &body).send();
    assert_eq!((response.status, response.json()["data"].list().len()), (200, 2));
    let call = provider.last();
    assert_eq!(
        (&call.raw[..], call.secret(), call.path.as_str()),
        (body.as_bytes(), PROVIDER_SECRET, "/v1/embeddings")
    );
    gateway.assert_charged(provider.bill());
    let row = &gateway.executions("", 1)[0];
    let shown = ["agent", "model", "key", "user", "status", "request_id"].map(|field| row[field].str());
    assert_eq!(shown, ["embeddings", EMBEDDER, "red", "kim", "ok", response.header("x-sublet-request-id")]);
    assert_eq!((&row["tokens"]["input"], &row["estimated"]), (&json!(2), &json!(false)));
}

#[test]
fn the_model_picks_the_provider() {
    let (first, second) = (Provider::saying(""), Provider::saying(""));
    let settings = format!("providers.second.base_url = '{}'\nmodels.{EMBEDDER}.provider = 'second'", second.url());
    let gateway = Gateway::serve(&first, &settings);
    assert_eq!(embed(&gateway.key(OWN_KEY), EMBEDDER).status, 200);
    assert_eq!((first.calls().len(), second.last().secret()), (0, OWN_KEY));
    assert_refused(&embed(&gateway, "unlisted"), 404, "model_not_found");
}

#[test]
fn a_keys_models_rate_limit_and_budget_bind_them() {
    let provider = Provider::saying("");
    let settings = format!(
        "{KEYS}keys.red.models = ['{EMBEDDER}']\nkeys.red.requests_per_minute = 1
         keys.blue.budget = {{ usd = 0.001, per = 'total' }}\nmodels.{EMBEDDER}.context_window = 1000"
    );
    let gateway = Gateway::serve(&provider, &settings);
    let (red, blue) = (gateway.key(RED_SECRET), gateway.key(BLUE_SECRET));
    assert_refused(&embed(&gateway, EMBEDDER), 401, "invalid_api_key");
    assert_refused(&embed(&red, MAIN), 403, "model_not_allowed");
    assert_refused(&form(&red, "/audio/transcriptions", &[MAIN]).1, 403, "model_not_allowed");
    assert_refused(&form(&red, "/audio/transcriptions", &[EMBEDDER, MAIN]).1, 400, "invalid_request");
    for second in ["model", "Model", r"mod\u0065l"] {
        let twice = format!(r#"{{"model":"{EMBEDDER}","{second}":"{MAIN}"}}"#);
        assert_refused(&red.post("/embeddings", twice).send(), 400, "invalid_request");
    }
    for body in ["{}", "[]", "{", ""] {
        assert_refused(&red.post("/moderations", body).send(), 400, "invalid_request");
    }
    assert_refused(&embed(&blue, "unpriced"), 403, "model_not_priced");
    let batch = json!({"model": EMBEDDER, "input": vec![filler("text", 900); 100]});
    assert_refused(&blue.post("/embeddings", batch).send(), 429, "insufficient_quota");
    assert!(provider.calls().is_empty());

    assert_eq!([&blue, &red].map(|client| embed(client, EMBEDDER).status), [200, 200]);
    assert_refused(&embed(&red, EMBEDDER), 429, "rate_limit_exceeded");
    gateway.executions("", 2);
}

#[test]
fn a_budget_caps_a_completion_that_has_no_limit() {
    let provider = answering(json!({"choices": [], "usage": {"prompt_tokens": 3, "completion_tokens": 4}}));
    let gateway = Gateway::serve(&provider, "");
    let complete = |body| gateway.post("/completions", body).header("x-sublet-budget-usd", "0.01").send();
    assert_eq!(complete(json!({"model": MAIN, "prompt": ["a", "b"]})).status, 200);
    assert!((100..200).contains(&provider.last().body["max_tokens"].count()), "{}", provider.last().body);
    gateway.assert_charged(3 * 5000 + 4 * 25_000);
    assert_refused(&complete(json!({"model": MAIN, "prompt": "a", "max_tokens": 1000})), 429, "insufficient_quota");
    assert_eq!(complete(json!({"model": MAIN, "prompt": "a", "max_tokens": -1, "n": 2.0})).status, 200);
    assert!((100..200).contains(&provider.last().body["max_tokens"].count()), "{}", provider.last().body);
}

#[test]
fn a_form_passes_byte_for_byte_and_missing_usage_is_estimated() {
    let provider = answering(json!({"text": filler("heard", 10)}));
    let gateway = Gateway::serve(&provider, "");
    let (sent, response) = form(&gateway, "/audio/transcriptions", &[MINI]);
    assert_eq!(response.json()["text"], filler("heard", 10));
    assert_eq!(
        (&provider.last().raw[..], provider.last().header("content-type")),
        (&sent[..], "multipart/form-data; boundary=edge")
    );
    let row = &gateway.executions("", 1)[0];
    assert_eq!((row["model"].str(), row["tokens"]["output"].count(), &row["estimated"]), (MINI, 10, &json!(true)));
}

#[test]
fn a_reply_is_passed_on_as_it_arrives_and_charged_however_it_ends() {
    let audio = filler("sound", 500_000);
    let reply = say("").body(&audio).header("content-type", "audio/mpeg");
    let provider = Provider::new(always(reply.clone().hold_at(1, "half")));
    let gateway = Gateway::serve(&provider, "");
    let speak = || gateway.post("/audio/speech", json!({"model": MINI, "input": "Hello"})).open();
    let (kept, left) = (speak(), speak());
    for pending in [&kept, &left] {
        pending.until("the first half", |response| !response.bytes.is_empty());
    }
    drop(left);
    provider.until_hung_up(1);
    provider.release("half");
    let whole = kept.wait();
    assert!(whole.text() == audio && whole.header("content-type") == "audio/mpeg");

    provider.script(always(reply.cut_at(1)));
    assert!(speak().wait().broken.is_some());
    for status in ["ok", "cancelled", "failed"] {
        assert!(gateway.executions(&format!("status={status}"), 1)[0]["credits"].as_f64() > Some(0.0));
    }
}

#[test]
fn a_stream_of_events_is_charged_by_its_last_usage() {
    let events = "data: {\"choices\":[{\"text\":\"Hi\"}],\"usage\":null}\n\n\
                  data: {\"choices\":[],\"usage\":{\"prompt_tokens\":10,\"completion_tokens\":1}}\n\ndata: [DONE]\n\n";
    let provider = Provider::new(always(say("").body(events).header("content-type", "text/event-stream")));
    let gateway = Gateway::serve(&provider, "");
    let response = gateway.post("/completions", json!({"model": MAIN, "prompt": "a", "stream": true})).send();
    assert_eq!((response.text().as_str(), response.header("x-accel-buffering")), (events, "no"));
    gateway.assert_charged(10 * 5000 + 25_000);
}

#[test]
fn a_providers_error_passes_without_its_key_and_costs_nothing() {
    let provider = Provider::new(always(fail(429, &format!("{PROVIDER_SECRET} is busy")).header("retry-after", "7")));
    let gateway = Gateway::serve(&provider, "");
    let response = embed(&gateway, EMBEDDER);
    assert_eq!((response.status, response.header("retry-after")), (429, "7"));
    assert_eq!(response.json()["error"]["message"], "[redacted] is busy");
    assert_eq!(gateway.executions("status=failed", 1)[0]["credits"], 0.0);
    assert_eq!(gateway.metric("sublet_upstream_errors_total"), 1.0);
}

#[test]
fn counting_and_compacting_take_only_the_keys_own_response_ids() {
    let provider = Provider::saying("hello");
    let gateway = Route::RESPONSES[0].serve(&provider, KEYS);
    let id = gateway.key(RED_SECRET).ask("hi").id;
    provider.script(always(say("").body(json!({"input_tokens": 9}))));
    let made = json!({"type": "message", "id": "msg_sublet_1", "role": "assistant", "content": "a"});
    let body = json!({"model": MAIN, "previous_response_id": id, "input": [made]});
    for path in ["/responses/input_tokens", "/responses/compact"] {
        assert_refused(&gateway.key(BLUE_SECRET).post(path, &body).send(), 400, "previous_response_not_found");
        assert_eq!(gateway.key(RED_SECRET).post(path, &body).send().json()["input_tokens"], 9);
        let sent = &provider.last().body;
        let providers_id = sent["previous_response_id"].str();
        assert!(providers_id.starts_with("resp_") && id.ends_with(providers_id) && id != providers_id);
        assert_eq!(sent["input"], json!([{"type": "message", "role": "assistant", "content": "a"}]));
    }
    assert_eq!(gateway.executions("agent=responses/input_tokens", 1)[0]["credits"], 0.0);
}

#[test]
fn counting_and_compacting_take_a_conversation_only_from_a_key_that_opts_in() {
    let provider = answering("{}");
    let gateway = Route::RESPONSES[0].serve(&provider, &format!("{KEYS}keys.red.conversations = true"));
    let body = json!({"model": MAIN, "conversation": {"id": "conv_1"}});
    for path in ["/responses/input_tokens", "/responses/compact"] {
        assert_refused(&gateway.key(BLUE_SECRET).post(path, &body).send(), 403, "conversation_not_allowed");
        assert_eq!(gateway.key(RED_SECRET).post(path, &body).send().status, 200);
    }
    assert_eq!(provider.calls().len(), 2);
}

#[test]
fn stored_objects_are_out_of_reach_on_a_shared_account() {
    let provider = answering("{}");
    for gateway in [
        Gateway::serve(&provider, ""),
        with_own_keys(&provider, KEYS),
        with_own_keys(&provider, "providers.fake.headers.api-key = 'shared'"),
    ] {
        let client = gateway.key(RED_SECRET);
        for path in ["/files", "/files/file-1/content", "/batches", "/responses/resp_1", "/chat/completions"] {
            assert_refused(&client.get(path).send(), 403, "own_key_required");
        }
        assert_refused(&client.post("/something/new", "{}").send(), 404, "unknown_url");
        assert_refused(&client.get("/embeddings").send(), 405, "invalid_method");
    }
    assert!(provider.calls().is_empty());
}

#[test]
fn stored_objects_pass_with_the_clients_own_key() {
    let provider = Provider::saying("hello");
    let gateway = with_own_keys(&provider, "providers.fake.api = 'responses'");
    let client = gateway.key(OWN_KEY).speaking(Api::Responses);
    let id = client.ask("hi").id;
    provider.script(always(say("").body("{\"ok\":true}")));

    let listed = client.get("/files?purpose=batch&limit=2").header("openai-project", "p").send();
    let call = provider.last();
    assert_eq!(listed.json(), json!({"ok": true}));
    assert_eq!(
        [&call.path, call.secret(), call.header("openai-project")],
        ["/v1/files?purpose=batch&limit=2", OWN_KEY, "p"]
    );
    assert_eq!(form(&client, "/files", &[]).0, provider.last().raw);
    let deleted = Request::new("DELETE", client.url("/models/ft%3Aa%3Ab")).bearer(OWN_KEY).send();
    assert_eq!((deleted.status, provider.last().method.as_str()), (200, "DELETE"));

    client.post(&format!("/responses/{id}/cancel"), "").send();
    let providers_id = provider.last().path.split('/').nth(3).unwrap().to_owned();
    assert!(providers_id.starts_with("resp_") && id.ends_with(&providers_id) && id != providers_id);
    assert_refused(&get(client.url("/files")).send(), 403, "own_key_required");
}

#[test]
fn no_spelling_of_a_path_makes_it_another() {
    let provider = answering("{}");
    let gateway = with_own_keys(&provider, "");
    // HTTP clients tidy a path before they send it.
    let status = |path: &str| {
        let mut socket = std::net::TcpStream::connect(gateway.url("").split('/').nth(2).unwrap()).unwrap();
        let headers = format!("Authorization: Bearer {OWN_KEY}\r\nConnection: close\r\nContent-Length: 2");
        socket
            .write_all(format!("POST /v1/{path} HTTP/1.1\r\nHost: localhost\r\n{headers}\r\n\r\n{{}}").as_bytes())
            .unwrap();
        let mut start = [0; 12];
        socket.read_exact(&mut start).unwrap();
        String::from_utf8_lossy(&start[9..]).into_owned()
    };
    for path in [
        "embeddings/../files",
        "files/../chat/completions",
        "files/%2e%2e/embeddings",
        "chat%2Fcompletions",
        "files/..%2f..",
        "chat//completions",
        "./embeddings",
        "embeddings;x",
        "files\\..\\embeddings",
        "%65mbeddings",
        "../../admin",
    ] {
        assert_eq!(status(path), "400", "{path}");
    }
    for path in ["v1/chat/completions", "Embeddings", "beta/completions", "deployments/a/responses"] {
        assert_eq!(status(path), "404", "{path}");
    }
    assert!(provider.calls().is_empty());
    assert_eq!(status("files"), "200");
}

#[test]
fn they_are_no_way_round_a_guardrail_or_a_dry_run() {
    let provider = Provider::saying("");
    let gateway = with_own_keys(&provider, "guardrails.cards = { pattern = '[0-9]{16}', action = 'redact' }");
    let body = json!({"model": MAIN});
    for path in
        ["/completions", "/audio/transcriptions", "/images/generations", "/responses/compact", "/messages", "/batches"]
    {
        assert_refused(&gateway.post(path, &body).send(), 403, "guardrails_cannot_check");
    }
    assert_refused(
        &gateway.post("/embeddings", &body).header("x-sublet-dry-run", "true").send(),
        400,
        "invalid_request",
    );
    assert!(provider.calls().is_empty());
    assert_eq!(embed(&gateway, EMBEDDER).status, 200);
}

fn model_names(client: &Client) -> Vec<String> {
    client.get("/models").send().json()["data"].list().iter().map(|model| model["id"].str().to_owned()).collect()
}

#[test]
fn the_list_of_models_has_the_providers_own_that_the_key_may_use() {
    let provider =
        answering(json!({"data": [{"id": MAIN}, {"id": "org/new:7b", "max_model_len": 9}, {"id": "secret"}, 7]}));
    let gateway = Gateway::serve(&provider, &format!("{KEYS}keys.red.models = ['{MAIN}', 'org/*']"));
    let red = gateway.key(RED_SECRET);
    assert_eq!(model_names(&red), [MAIN, "org/new:7b"]);
    assert_eq!(provider.last().secret(), PROVIDER_SECRET);
    let entry = json!({"id": "org/new:7b", "object": "model", "created": 0, "owned_by": "fake", "max_model_len": 9});
    assert_eq!(red.get("/models/org%2Fnew%3A7b").send().json(), entry);
    assert_refused(&red.get("/models/secret").send(), 404, "model_not_found");

    for reply in [fail(404, "no such endpoint"), say("").body("<html>"), say("").cut_at(1)] {
        provider.script(always(reply));
        assert_eq!(model_names(&red), [MAIN]);
    }
    assert_eq!(gateway.metric("sublet_upstream_errors_total"), 0.0);
}
