//! Who answers a request: the model that it names, a named agent, a workflow, or Sublet itself for an `/agent` command.

use std::sync::Arc;

use super::access::{model_for, model_named, permit, unknown, workflow_named};
use crate::config::{Agent, Config, Key, Model, Provider, Workflow};
use crate::threads::{Lens, is_note};
use crate::wire::{Message, Part, Refusal, Request, Role, Text};

const COMMAND: &str = "/agent";

pub enum Speaker {
    /// `asked` is the provider of the model that the client named, if it named one.
    Model {
        model: Arc<Model>,
        agent: Option<Arc<Agent>>,
        lens: Lens,
        asked: Option<Arc<Provider>>,
    },
    Workflow(Arc<Workflow>),
    Sublet(String),
}

impl Speaker {
    pub fn of(request: &Request, config: &Config, key: &Key) -> Result<Self, Refusal> {
        let name = request.model.as_str();
        if let Some(workflow) = name.strip_prefix("workflow/") {
            return workflow_named(workflow, config, key).cloned().map(Self::Workflow);
        }
        let (named, asked) = match name.strip_prefix("agent/") {
            Some(agent) => {
                let agent = config.agents.get(agent).ok_or_else(|| unknown(name))?;
                permit(agent.is_tier() || key.may_use_agent(&agent.name), name)?;
                (Some(agent), None)
            }
            None => (None, Some(model_named(name, config, key)?)),
        };
        let selectable: Vec<_> =
            config.agents.values().filter(|agent| agent.selectable && key.may_use_agent(&agent.name)).collect();
        let followed =
            (!selectable.is_empty()).then(|| follow_commands(request, &selectable, &key.delegation.note_prefixes));
        let (selected, mut lens) = match followed {
            Some(Err(_) | Ok((Some(_), _))) if request.previous_reply.is_some() => {
                let problem =
                    "hides the history that `/agent` works from: send all of it, or name `agent/NAME` as the model";
                return Err(Refusal::invalid_field("previous_response_id", problem));
            }
            Some(Err(reply)) => return Ok(Self::Sublet(reply)),
            Some(Ok(followed)) => followed,
            None => (None, Lens::default()),
        };
        let provider = asked.as_ref().map(|model| model.provider.clone());
        let Some(agent) = selected.or(named) else {
            return Ok(Self::Model { model: asked.ok_or_else(|| unknown(name))?, agent: None, lens, asked: provider });
        };
        let model = model_for(agent, asked.as_ref(), config, key)?;
        lens.prompt = agent.system_prompt.as_ref().map(Into::into);
        Ok(Self::Model { model, agent: Some(agent.clone()), lens, asked: provider })
    }

    /// Whether an agent with an `output_schema` may write the answer.
    pub fn has_schema(&self, config: &Config) -> bool {
        match self {
            Self::Model { agent, .. } => agent.as_ref().is_some_and(|agent| agent.output_schema.is_some()),
            Self::Workflow(workflow) => workflow.may_answer_in_json(&config.agents),
            Self::Sublet(_) => false,
        }
    }

    /// The provider that the client meant its own key for. An agent's model is the operator's choice, not the client's.
    pub fn addressed<'a>(&'a self, config: &'a Config) -> Option<&'a Arc<Provider>> {
        match self {
            Self::Model { asked: Some(provider), .. } => Some(provider),
            _ => config.default_provider(),
        }
    }
}

type Choice<'a> = Option<&'a Arc<Agent>>;

/// Works out from the history alone whose turn it is and which messages are theirs. An error is the reply to a command.
fn follow_commands<'a>(
    request: &Request,
    selectable: &[&'a Arc<Agent>],
    note_prefixes: &[String],
) -> Result<(Choice<'a>, Lens), String> {
    let (mut current, mut owner, mut reply): (Choice, Choice, _) = (None, None, None);
    let (mut owners, mut lens) = (Vec::with_capacity(request.messages.len()), Lens::default());
    for (index, seen) in request.messages.iter().enumerate() {
        let command = (seen.role == Role::User).then(|| command_in(&request.message(index), note_prefixes)).flatten();
        // What a client adds after tool results belongs to the same exchange.
        if seen.role == Role::User
            && (command.is_some() || index == 0 || request.messages[index - 1].role != Role::Tool)
        {
            (owner, reply) = (current, None);
        }
        if let Some((name, question)) = command {
            let named = selectable.iter().copied().find(|agent| agent.name.eq_ignore_ascii_case(&name));
            match (named.is_some() || name.eq_ignore_ascii_case("default"), question) {
                (true, Some(question)) => {
                    owner = named;
                    lens.changes.insert(index, Some(question));
                }
                (true, None) => {
                    current = named;
                    reply = Some(format!(
                        "You are now talking to {}.",
                        named.map_or("the default model", |agent| &agent.name)
                    ));
                }
                (false, _) => reply = Some(listing(selectable, current, name.is_empty())),
            }
        }
        owners.push((seen.role != Role::System).then_some((owner.map(|agent| &agent.name), reply.is_some())));
    }
    if let Some(reply) = reply {
        return Err(reply);
    }
    let is_others =
        |index: &usize| owners[*index].is_some_and(|found| found != (owner.map(|agent| &agent.name), false));
    lens.changes.extend((0..owners.len()).filter(is_others).map(|index| (index, None)));
    Ok((owner, lens))
}

/// The name after `/agent`, and the message without the two, if there is more. The command opens the user's own text,
/// which images and a client's notes may come before.
fn command_in(message: &Message, note_prefixes: &[String]) -> Option<(String, Option<Message>)> {
    let parts = message.parts();
    let may_open_with_it = |text: &&Text| text.bytes()[..text.len().min(64)].windows(5).any(|word| word == b"agent");
    // Most messages hold no command, and are not worth decoding.
    parts.iter().filter_map(Part::text).find(may_open_with_it)?;
    let is_users_text = |text: &Text| !is_note(&Message::user(text.clone()), note_prefixes);
    let place = parts.iter().position(|part| part.text().is_some_and(is_users_text))?;
    let text = parts[place].text()?.decode();
    let rest = text
        .trim_start()
        .strip_prefix(COMMAND)
        .filter(|rest| rest.chars().next().is_none_or(char::is_whitespace))?
        .trim();
    let (name, words) = rest.split_once(char::is_whitespace).unwrap_or((rest, ""));
    let mut question = parts.to_vec();
    question.splice(place..=place, (!words.is_empty()).then(|| Part::Text(words.trim_start().into())));
    let asks = question.iter().any(|part| part.text().is_none_or(is_users_text));
    Some((name.to_owned(), asks.then_some(Message::User(question))))
}

fn listing(selectable: &[&Arc<Agent>], current: Choice, was_asked_for: bool) -> String {
    let agents: String = selectable.iter().map(|agent| format!("- {}: {}\n", agent.name, agent.description)).collect();
    format!(
        "{}\n\n{agents}\nYou are talking to {}. `/agent NAME` switches, `/agent default` switches back, and \
         `/agent NAME your question` asks once.",
        if was_asked_for { "Agents:" } else { "There is no agent of that name. These are the agents:" },
        current.map_or("the default model", |agent| &agent.name),
    )
}
