//! What a sub-agent reads before its task, from most shared to least: tools, its agent's prompt, the client's rules,
//! context and the briefing. No id, time or budget comes into it, so siblings and later turns share the cache.

use super::Crew;
use super::offer::{DELEGATE, Offer};
use super::plan::Terms;
use crate::config::{Agent, Patterns};
use crate::threads::{Granted, Opening, Source, Transcript};
use crate::wire::{Message, Part, Raw, Request, Size, Text, Tool, ToolKind};

const PROMPT: &str = "You are a sub-agent. Do the task with what you are given; nobody can answer questions.";
const FOR_MAIN: &str = "Another model reads your reply, so give the result alone, complete and brief.";
const FOR_CHANNEL: &str = "Your reply goes to the user as it is, so write only what they should read.";
const BRIEFING: &str = "<briefing>";

/// What `context` can refer to.
#[derive(Default)]
pub struct Material {
    /// The conversation, without its system messages and with its documents whole.
    pub messages: Vec<Message>,
    /// Where the user's last message is.
    pub latest: Option<usize>,
    pub documents: Vec<Message>,
    /// The provider holds earlier messages, which Sublet cannot see.
    pub is_partial: bool,
}

impl Material {
    /// One message for each that is named, in the conversation's order.
    pub fn select(&self, names: &[String]) -> Result<Vec<Message>, String> {
        let (mut from, mut documents) = (self.messages.len(), Vec::new());
        for name in names {
            let document = name.strip_prefix("doc-").and_then(|number| number.parse::<usize>().ok());
            match (name.as_str(), self.latest) {
                ("all", _) if !self.is_partial => from = 0,
                ("latest", Some(latest)) => from = from.min(latest),
                ("all" | "latest", _) => {
                    return Err(format!("`{name}` is not available here. Use `briefing` instead."));
                }
                _ => documents.push(document.filter(|number| (1..=self.documents.len()).contains(number)).ok_or_else(
                    || {
                        let handles =
                            (1..=self.documents.len()).map(|number| format!(", doc-{number}")).collect::<String>();
                        format!("`{name}` is not in this conversation. `context` takes: latest, all{handles}.")
                    },
                )?),
            }
        }
        documents.sort_unstable();
        documents.dedup();
        let messages = &self.messages[from..];
        let documents = documents.into_iter().map(|number| (format!("doc-{number}"), &self.documents[number - 1]));
        let documents = documents.filter(|(_, document)| !messages.contains(document));
        Ok(documents.map(|(handle, document)| quoted(&handle, document)).chain(messages.iter().map(retold)).collect())
    }
}

fn retold(message: &Message) -> Message {
    match message {
        Message::Assistant(answer) => {
            let calls =
                answer.calls.iter().map(|call| format!("Called {} with {}", call.name, call.arguments.decode()).into());
            quoted(
                "assistant",
                &Message::user(Text::join(&[answer.text.clone()].into_iter().chain(calls).collect::<Vec<_>>())),
            )
        }
        Message::Result { .. } => quoted("tool result", message),
        Message::System(_) | Message::User(_) => quoted("user", message),
    }
}

fn quoted(source: &str, message: &Message) -> Message {
    let (open, close) = (format!("<context from=\"{source}\">"), "</context>");
    Message::User([&[Part::Text(open.into())], message.parts(), &[Part::Text(close.into())]].concat())
}

pub fn briefing(text: &str) -> Message {
    Message::user(format!("{BRIEFING}\n{text}\n</briefing>"))
}

pub fn is_briefing(message: &Message) -> bool {
    message.parts().first().is_some_and(starts_briefing)
}

fn starts_briefing(part: &Part) -> bool {
    part.text().is_some_and(|text| text.bytes().starts_with(BRIEFING.as_bytes()))
}

/// What a sub-agent has not yet been given of an order's context and briefing.
pub fn new_to(transcript: &Transcript, shared: &[Message]) -> Vec<Part> {
    let all = transcript.opening.messages.iter().chain(&transcript.messages);
    let given = all.filter(|message| matches!(message, Message::User(_))).map(Message::parts);
    let is_known = |message: &Message| match is_briefing(message) {
        // A briefing may have been overruled by a later one.
        true => given.clone().flatten().rfind(|part| starts_briefing(part)) == message.parts().first(),
        // Its opening tag says how it was named, which does not matter.
        false => {
            let content = &message.parts()[1..];
            given.clone().any(|parts| parts.windows(content.len()).any(|window| window == content))
        }
    };
    shared.iter().filter(|message| !is_known(message)).flat_map(Message::parts).cloned().collect()
}

impl Crew<'_> {
    /// The tools that there are to give at this level, and whether that list is whole.
    pub(super) async fn available_tools(&self, terms: &Terms<'_>) -> (Vec<Granted>, bool) {
        if let Some(inherited) = terms.tools {
            return (inherited.iter().filter(|granted| granted.source != Source::Delegate).cloned().collect(), true);
        }
        let own =
            self.site.thread.filter(|_| self.may_lend()).map(|thread| thread.request().tools()).unwrap_or_default();
        let lendable = own
            .into_iter()
            .filter(|tool| tool.kind != ToolKind::Other && !self.key().delegation.never_lend.matches(&tool.name));
        let (mut tools, mut is_whole): (Vec<_>, _) =
            (lendable.map(|tool| Granted { tool, source: Source::Client }).collect(), true);
        let servers = self.site.servers.iter().filter(|server| self.key().mcp.contains(&server.spec().name));
        for (server, listed) in
            futures_util::future::join_all(servers.map(async |server| (server, server.tools().await))).await
        {
            is_whole &= listed.is_ok();
            for listed in listed.iter().flat_map(|listed| listed.iter()) {
                let (name, description) = (listed.offered_as.clone(), listed.description.as_str().into());
                if tools.iter().all(|granted| granted.tool.name != name) {
                    let tool = Tool { name, description, parameters: Raw::of(&listed.parameters), ..Tool::default() };
                    let source = Source::Server { server: server.spec().name.clone(), tool: listed.name.clone() };
                    tools.push(Granted { tool, source });
                }
            }
        }
        (tools, is_whole)
    }

    pub(super) fn opening(
        &self,
        agent: &Agent,
        tools: Vec<Granted>,
        channel: bool,
        shared: &[Message],
        depth: u32,
    ) -> Opening {
        let mut tools: Vec<_> =
            tools.into_iter().filter(|granted| allows(agent, granted)).take(Request::MAX_TOOLS).collect();
        if depth < self.key().delegation.max_depth && tools.len() < Request::MAX_TOOLS {
            let name = DELEGATE[usize::from(tools.iter().any(|granted| granted.tool.name == DELEGATE[0]))];
            let offer = Offer {
                name,
                team: self.team_of(agent),
                has_tools: !tools.is_empty(),
                has_documents: false,
                is_top: false,
            };
            tools.extend(
                offer.delegate(self.config(), self.key()).map(|tool| Granted { tool, source: Source::Delegate }),
            );
        }
        let mut prompt = agent
            .system_prompt
            .clone()
            .unwrap_or_else(|| format!("{PROMPT} {}", if channel { FOR_CHANNEL } else { FOR_MAIN }));
        if let Some(schema) = &agent.output_schema {
            prompt += &format!("\n\nReply with JSON alone, fitting this schema: {}", schema.json);
        }
        let mut messages = vec![Message::System(prompt.into())];
        messages.extend(self.rules_for(&tools, channel).iter().cloned().map(Message::System));
        messages.extend_from_slice(shared);
        Opening { agent: agent.name.clone(), tools, messages }
    }

    /// The client's system messages, which govern its tools and its answer.
    pub(super) fn rules_for(&self, tools: &[Granted], channel: bool) -> &[Text] {
        let applies = channel || tools.iter().any(|granted| granted.source == Source::Client);
        self.rules.get().filter(|_| applies).and_then(Option::as_deref).unwrap_or_default()
    }

    pub(super) fn team_of<'t>(&'t self, agent: &'t Agent) -> &'t [String] {
        if agent.is_tier() { &self.key().delegation.team } else { &agent.team }
    }
}

fn allows(agent: &Agent, granted: &Granted) -> bool {
    let allows_server = |server| agent.mcp.as_ref().is_none_or(|servers| servers.contains(server));
    let is_allowed_server =
        if let Source::Server { server, .. } = &granted.source { allows_server(server) } else { true };
    is_allowed_server && Patterns::allow(&agent.tools, &granted.tool.name)
}

pub fn size_of(opening: &Opening) -> Size {
    size_of_first(opening, opening.messages.len())
}

/// Its tools and its first `count` messages.
pub fn size_of_first(opening: &Opening, count: usize) -> Size {
    let messages = opening.messages[..count].iter().map(Message::size);
    opening.tools.iter().map(|granted| granted.tool.size()).chain(messages).sum()
}
