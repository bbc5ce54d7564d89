//! Agents that answer directly, as `model = "agent/NAME"` or after `/agent`.

use crate::support::*;

const ANALYST: &str = "[agents.analyst]
    description = 'Analyses accounts.'
    system_prompt = 'YOU ANALYSE'
    tier = 'deep'
    selectable = true
";

#[test]
fn an_agent_answers_as_a_model_and_delegates_to_its_own_team() {
    let settings = format!(
        "{ANALYST}team = ['clerk']
         [agents.clerk]
         description = 'Files papers.'
         [agents.stranger]
         description = 'Is elsewhere.'"
    );
    for route in Route::ALL {
        let provider = Provider::new(|call| match (call.model.as_str(), call.after_tool()) {
            (DEEP, false) => delegate_with(json!({"tasks": [{"task": "file", "agent": "clerk"}]})),
            (DEEP, true) => say(call.results("result").concat()),
            _ => say("filed"),
        });
        let gateway = route.serve(&provider, &settings);
        assert_eq!(gateway.ask(ask("hi").system("CLIENT RULES").model("agent/analyst")).text, "filed");
        let call = provider.last_to(DEEP);
        assert!(["YOU ANALYSE", "CLIENT RULES", "Files papers."].iter().all(|text| call.mentions(text)));
        assert!(!call.mentions("Is elsewhere."));
        gateway.executions("agent=analyst", 1);
        assert_eq!(gateway.try_ask(ask("hi").model("agent/nobody")).status(), 404);
    }
}

#[test]
fn commands_cost_nothing_and_each_agent_sees_only_its_own_part() {
    for route in Route::ALL {
        let provider = Provider::new(|call| say(format!("re {}", call.asked())));
        let (gateway, mut chat) = (route.serve(&provider, ANALYST), Ask::default());
        let mut say = |text: &str| gateway.step(chat.say(text), read_file).text;
        say("M1");
        assert!(say("/agent").contains("- analyst: Analyses accounts."));
        assert!(say("/agent nobody").starts_with("There is no agent of that name."));
        assert_eq!(say(" /agent Analyst\n"), "You are now talking to analyst.");
        say("A1");
        say("/agent default M2");
        say("/agent default");
        say("/agent analyst A2");
        say("/agents M3");
        let models: Vec<_> = provider.calls().iter().map(|call| call.model.clone()).collect();
        assert_eq!(models, [MAIN, DEEP, MAIN, DEEP, MAIN]);
        assert_eq!(provider.last_to(DEEP).text(), "YOU ANALYSE\nA1\nre A1\nA2");
        assert_eq!(provider.last_to(MAIN).text(), "M1\nre M1\nM2\nre M2\n/agents M3");
    }
}

#[test]
fn an_agent_that_is_asked_once_keeps_the_floor_through_its_tool_calls() {
    for route in Route::NATIVE {
        let provider = Provider::new(|call| if call.model == DEEP { reader(2)(call) } else { say("main") });
        let (gateway, mut chat) = (route.serve(&provider, ANALYST), ask("/agent analyst look").tools(["read"]));
        assert_eq!(gateway.turn(&mut chat, read_file).text, "summary");
        assert_eq!(gateway.turn(chat.say("thanks"), read_file).text, "main");
        assert_eq!(provider.last().text(), "thanks");
    }
}

#[test]
fn without_a_selectable_agent_the_command_is_ordinary_text() {
    let provider = Provider::saying("hello");
    let gateway = Gateway::serve(&provider, &format!("{KEYS}keys.red.agents = []\n{ANALYST}"));
    assert_eq!(gateway.key(RED_SECRET).ask("/agent analyst").text, "hello");
    assert_eq!(provider.last().asked(), "/agent analyst");
}

#[test]
fn a_command_needs_the_history_that_a_previous_response_id_hides() {
    let provider = Provider::saying("hello");
    let gateway = Route::RESPONSES[0].serve(&provider, ANALYST);
    let refused = gateway.try_ask(ask("/agent analyst").set("previous_response_id", gateway.ask("hi").id));
    assert_eq!((refused.status(), refused.error["param"].str()), (400, "previous_response_id"));
}

#[test]
fn a_clients_own_key_does_not_follow_a_command_to_another_provider() {
    let (home, other) = (Provider::saying("home"), Provider::saying("other"));
    let settings = format!(
        "providers.fake.default = true
         providers.other.base_url = '{}'
         models.theirs.provider = 'other'
         {ANALYST}",
        other.url()
    );
    let gateway = Gateway::configure(&home, &settings).without("providers.fake.api_key_env").started();
    gateway.key(RED_SECRET).try_ask(ask("/agent analyst hi").model("theirs"));
    assert!(home.calls().iter().all(|call| call.secret() != RED_SECRET));
    gateway.key(RED_SECRET).ask(ask("hi").model("theirs"));
    assert_eq!(other.last().secret(), RED_SECRET);
}

#[test]
fn a_command_and_its_question_can_be_in_different_parts() {
    let provider = Provider::saying("hello");
    let gateway = Gateway::serve(&provider, ANALYST);
    let text = |text: &str| json!({"type": "text", "text": text});
    let image = json!({"type": "image_url", "image_url": {"url": "https://images.test/oak.png"}});
    let note = text("<system-reminder>It is Monday.</system-reminder>");
    let send = |parts| gateway.ask(Ask::default().then(Entry::Raw(json!({"role": "user", "content": parts})))).text;
    for (parts, images) in
        [(json!([text("/agent analyst"), text("Why?")]), 0), (json!([image, text("/agent analyst Why?")]), 1)]
    {
        send(parts);
        let call = provider.last();
        assert_eq!((call.model.as_str(), call.asked(), call.messages[1].media.len()), (DEEP, "Why?", images));
    }
    assert_eq!(send(json!([note, text("/agent analyst"), note])), "You are now talking to analyst.");
    send(json!([text("What does this do?"), text("/agent analyst")]));
    assert_eq!(provider.last().model, MAIN);
}

const COUNTER: &str = "[agents.counter]
    description = 'Counts.'
    output_schema = { type = 'object', required = ['n'], properties.n.type = 'integer' }";

#[test]
fn an_answer_that_does_not_fit_the_agents_schema_is_an_error_and_is_charged() {
    for route in Route::ALL {
        let provider = Provider::new(|call| say(call.asked()));
        let gateway = route.serve(&provider, COUNTER);
        let fitting = format!(r#"{{"n": 1, "note": "{}"}}"#, filler("long", 200));
        assert_eq!(gateway.ask(ask(&fitting).model("agent/counter")).text, fitting);
        for text in [r#"{"n":"one"}"#, "One.", "```json\n{\"n\":1}\n```"] {
            let answer = gateway.try_ask(ask(text).model("agent/counter"));
            assert!(answer.response.text().contains("invalid_output"), "{:?}", answer.response);
            assert_eq!((answer.status(), answer.finish.as_str()), (if route.stream { 200 } else { 502 }, ""));
            assert_eq!(answer.header("x-should-retry"), "");
        }
        gateway.assert_charged(provider.bill());
    }
}

#[test]
fn the_schema_binds_only_a_whole_answer_in_the_agents_own_format() {
    let provider = Provider::new(|call| match call.asked() {
        "call" => call_tool("read", json!({"path": "a"})),
        "long" => say("{").finish("length"),
        _ => say("{}"),
    });
    let (gateway, counter) = (Gateway::serve(&provider, COUNTER), |text| ask(text).model("agent/counter"));
    assert_eq!(gateway.ask(counter("call").tools(["read"])).finish, "tool_calls");
    assert_eq!(gateway.ask(counter("long")).finish, "length");
    for kind in ["json_object", "text"] {
        assert_eq!(gateway.ask(counter("hi").set("response_format", json!({"type": kind}))).text, "{}");
    }
}
