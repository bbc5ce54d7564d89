//! Who gets in, and what each key may use.

use std::io::{Read, Write};
use std::net::TcpStream;

use crate::support::*;

#[test]
fn only_a_configured_secret_gets_in_and_it_goes_no_further() {
    let provider = Provider::saying("hello");
    let gateway = Gateway::serve(&provider, KEYS);
    for secret in ["wrong", PROVIDER_SECRET, &RED_SECRET[1..]] {
        let refused = gateway.key(secret).try_ask("hi");
        assert_eq!((refused.status(), refused.error["code"].str()), (401, "invalid_api_key"));
    }
    assert_eq!(get(gateway.url("/models")).send().status, 401);
    assert!(provider.calls().is_empty());

    let request = post(gateway.url("/chat/completions"), gateway.body("hi"));
    for request in [request.clone().bearer(RED_SECRET), request.clone().header("api-key", RED_SECRET)] {
        assert_eq!(request.send().status, 200);
        assert_eq!(provider.last().secret(), PROVIDER_SECRET);
    }
    assert!(gateway.executions("", 2).iter().all(|row| row["key"] == "red"));
}

#[test]
fn the_key_command_prints_a_secret_and_the_hash_that_lets_it_in() {
    let provider = Provider::saying("hello");
    let mut gateway = Gateway::configure(&provider, "");
    let made = gateway.run(&["key", "team-a"]);
    let secret = made.stderr.split_whitespace().find(|word| word.starts_with("sk-sublet-")).unwrap();
    assert!(!made.stdout.contains(secret) && !gateway.run(&["key"]).stderr.contains(secret));
    assert_ne!(gateway.run(&["key", "a]\n[b"]).code, Some(0));

    gateway.reconfigure(&made.stdout);
    gateway.restart();
    assert_eq!(gateway.key(secret).ask("hi").text, "hello");
    let hash = made.stdout.split('"').nth(1).unwrap();
    assert_eq!(gateway.key(hash).try_ask("hi").status(), 401);
}

#[test]
fn a_keys_models_bind_its_sub_agents_and_fallbacks() {
    let tasks = json!([{"task": "a", "agent": "deep"}, {"task": "b", "agent": "mini", "model": DEEP}]);
    let provider = Provider::new(delegating(delegate_with(json!({"tasks": tasks})), always(say("done"))));
    let settings = format!("{KEYS}keys.red.models = ['main-*', '{MINI}']\nmodels.{MAIN}.fallbacks = ['{SECOND}']");
    let gateway = Gateway::serve(&provider, &settings);
    let red = gateway.key(RED_SECRET);
    for model in [SECOND, "agent/deep"] {
        assert_eq!(red.try_ask(ask("hi").model(model)).status(), 403, "{model}");
    }
    assert_eq!(red.ask("go").text, "final");
    red.post("/delegations", json!({"tasks": [{"task": "a", "agent": "deep"}], "model": DEEP})).send();
    provider.script(always(fail(503, "down")));
    assert_eq!(red.try_ask("hi").status(), 503);
    assert!(provider.calls().iter().all(|call| [MAIN, MINI].contains(&&*call.model)));
    assert!(!red.get("/models").send().text().contains(DEEP));
}

#[test]
fn a_caller_cannot_choose_where_a_call_goes() {
    let elsewhere = Provider::saying("never");
    let order = json!({"tasks": [{"task": "a", "base_url": elsewhere.url(), "agent": elsewhere.url()}]});
    let provider = Provider::new(delegating(delegate_with(order), always(say("done")))).tolerate("unknown field");
    let gateway = Gateway::serve(&provider, "");
    assert_eq!(gateway.ask(ask("go").set("base_url", elsewhere.url()).set("api_base", elsewhere.url())).text, "final");
    assert!(elsewhere.calls().is_empty());
}

#[test]
fn a_keys_agents_bind_requests_and_delegation() {
    let order = json!({"tasks": [{"task": "a", "agent": "auditor"}]});
    let provider = Provider::new(delegating(delegate_with(order.clone()), always(say("done"))));
    let settings = "keys.red.agents = ['poet']
        agents.poet.description = 'Rhymes.'
        agents.auditor = { description = 'Audits.', tier = 'deep' }
        workflows.audit.steps = [{ name = 'a', task = 'Audit {{input}}.', agent = 'auditor' }]";
    let gateway = Gateway::serve(&provider, &format!("{KEYS}{settings}"));
    let red = gateway.key(RED_SECRET);
    for model in ["agent/auditor", "workflow/audit"] {
        assert_eq!(red.try_ask(ask("hi").model(model)).status(), 403, "{model}");
    }
    red.ask("go");
    assert!(provider.calls()[0].mentions("Rhymes.") && !provider.calls()[0].mentions("Audits."));
    red.post("/delegations", &order).send();
    assert!(provider.to(DEEP).is_empty());
    gateway.key(BLUE_SECRET).ask("go");
    assert_eq!(provider.to(DEEP).len(), 1);
}

#[test]
fn a_tool_server_is_started_only_for_a_key_that_names_it() {
    let provider = Provider::new(delegating(delegate(["look"]), always(say("done"))));
    let settings = "keys.blue.mcp = ['wiki']\nmcp.wiki = { command = 'touch', args = ['started'] }";
    let gateway = Gateway::serve(&provider, &format!("{KEYS}{settings}"));
    gateway.key(RED_SECRET).ask("go");
    assert!(!gateway.path("started").exists() && !provider.calls()[0].mentions("wiki"));
    gateway.key(BLUE_SECRET).ask("go");
    until("the server's start", || gateway.path("started").exists());
}

#[test]
fn each_key_has_its_own_delegation_settings() {
    let provider = Provider::saying("hello");
    let settings = "keys.red.delegation.enabled = false\nkeys.blue.delegation.max_dispatches = 1";
    let gateway = Gateway::serve(&provider, &format!("{KEYS}{settings}"));
    let red = gateway.key(RED_SECRET);
    let answer = red.ask(ask("hi").header("x-sublet-delegation", "on"));
    assert!(answer.header("x-sublet-delegation").starts_with("off") && provider.last().tools.is_empty());
    assert_eq!(red.post("/delegations", json!({"tasks": [{"task": "a"}]})).send().status, 403);

    provider.script(delegating(delegate(["a", "b"]), always(say("done"))));
    gateway.key(BLUE_SECRET).ask("go");
    assert_eq!(provider.last().results("status"), ["ok", "refused"]);
}

#[test]
fn the_admin_token_guards_all_but_health_and_the_empty_page() {
    let provider = Provider::saying("hello");
    let gateway = Gateway::configure(&provider, &format!("{KEYS}server.admin_token_env = 'ADMIN'"));
    let gateway = gateway.env("ADMIN", "the-admin-token").started();
    for (method, path) in [("GET", "/metrics"), ("GET", "/admin/executions"), ("DELETE", "/admin/data?key=red")] {
        let request = Request::new(method, gateway.admin_url(path));
        let requests = [request.clone(), request.clone().bearer(RED_SECRET), request.bearer("the-admin-token")];
        assert_eq!(requests.map(|request| request.send().status), [401, 401, 200], "{path}");
    }
    assert_eq!(["/healthz", "/readyz", "/activity"].map(|path| gateway.admin(path).status), [200; 3]);
    assert_eq!(gateway.key("the-admin-token").try_ask("hi").status(), 401);
}

#[test]
fn a_web_page_may_call_the_api_with_a_key_or_from_this_machine() {
    let provider = Provider::saying("hello");
    let (local, foreign) = ("http://localhost:3000", "https://example.com");
    for (settings, origin, is_allowed) in [(KEYS, foreign, true), ("", local, true), ("", foreign, false)] {
        let gateway = Gateway::serve(&provider, settings);
        let preflight = |url| {
            let request = Request::new("OPTIONS", url).header("origin", origin);
            let request = request.header("access-control-request-method", "POST");
            request.header("access-control-request-headers", "authorization,content-type").send()
        };
        let asked = preflight(gateway.url("/chat/completions"));
        let sent = gateway.key(RED_SECRET).send(ask("hi").header("origin", origin));
        let seen = [&asked, &sent].map(|reply| (reply.status, reply.header("access-control-allow-origin")));
        assert_eq!(seen, if is_allowed { [(204, "*"), (200, "*")] } else { [(403, ""); 2] });
        assert_eq!(asked.header("access-control-allow-headers") == "authorization,content-type", is_allowed);
        assert_eq!(preflight(gateway.admin_url("/admin/data")).header("access-control-allow-origin"), "");
    }
}

#[test]
fn a_port_without_keys_refuses_web_pages_and_stays_on_loopback() {
    let provider = Provider::saying("hello");
    let gateway = Gateway::serve(&provider, "");
    for url in [gateway.url("/models"), gateway.admin_url("/metrics")] {
        let status = |name, value| get(&url).header(name, value).send().status;
        for foreign in ["https://example.com", "null", "http://localhost.example.com"] {
            assert_eq!(status("origin", foreign), 403, "{foreign}");
        }
        assert_eq!([status("host", "example.com"), status("origin", "http://localhost:3000")], [403, 200]);
    }
    for port in ["listen", "admin_listen"] {
        let wide = Gateway::configure(&provider, &format!("server.{port} = '0.0.0.0:0'"));
        assert_eq!(wide.run(&["check", "--config", "sublet.toml"]).code, Some(1), "{port}");
    }
}

#[test]
fn both_ports_serve_tls_and_a_reload_takes_a_new_certificate() {
    let provider = Provider::saying("hello");
    let mut gateway = Gateway::configure(&provider, TLS);
    assert_eq!(gateway.run(&["check", "--config", "sublet.toml"]).code, Some(1));
    for reloads in 0..2 {
        let trust = gateway.certify();
        if reloads == 0 {
            gateway.restart()
        } else {
            assert!(gateway.reload(""))
        }

        for url in [gateway.url("/models"), gateway.admin_url("/healthz")] {
            let (address, path) = url.strip_prefix("https://").unwrap().split_once('/').unwrap();
            let mut stream = trust.secure(TcpStream::connect(address).unwrap());
            write!(stream, "GET /{path} HTTP/1.1\r\nhost: localhost\r\n\r\n").unwrap();
            let mut status = [0; 12];
            stream.read_exact(&mut status).unwrap();
            assert_eq!(&status, b"HTTP/1.1 200");
        }
    }
}
