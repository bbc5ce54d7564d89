//! Turns an order into runs: who does each task, with which tools and within which limits.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use super::Crew;
use super::fan_out::OWN_QUESTION;
use super::offer::{default_agent, roster};
use super::opening::{Material, briefing, new_to, size_of, size_of_first};
use super::order::{MAX_ORDER_BYTES, Order, Task};
use crate::config::{Agent, Combine, LimitChanges, Output};
use crate::store::{Id, Nanos, Status};
use crate::threads::{Batch, Brief, ChannelUse, End, Granted, Opening, Run, Source, State};
use crate::wire::{Message, Part, Size};

const TITLE_CHARS: usize = 200;
/// A model reads one result for each task that it asked for, refused or not.
const MAX_TASKS_OF_A_MODEL: usize = 200;

/// On what footing an order is given.
#[derive(Clone, Copy)]
pub struct Terms<'a> {
    pub team: &'a [String],
    /// A model wrote it, so `max_dispatches` and `max_result_tokens` bind it.
    pub is_a_models: bool,
    /// Of its runs, from 1.
    pub depth: u32,
    pub limits: LimitChanges,
    /// A parent's tools, beyond which its children get none.
    pub tools: Option<&'a [Granted]>,
    pub may_use_channel: bool,
    /// The operator chose its agents, so the key's list of agents does not apply.
    pub is_operators: bool,
    pub material: &'a (dyn Fn() -> Material + Sync),
}

impl Terms<'static> {
    /// For an order that comes from code.
    pub const PLAIN: Self = Self {
        team: &[],
        is_a_models: false,
        depth: 1,
        limits: LimitChanges::NONE,
        tools: None,
        may_use_channel: false,
        is_operators: false,
        material: &Material::default,
    };

    /// For a question of Sublet's own, which an agent answers with no tools and no sub-agents.
    pub const ALONE: Self = Self { tools: Some(&[]), depth: OWN_QUESTION, is_operators: true, ..Self::PLAIN };
}

/// What the tasks of one order share.
struct Planner<'p> {
    order: &'p Order,
    terms: &'p Terms<'p>,
    roster: Vec<&'p Arc<Agent>>,
    shared: Vec<Message>,
    shared_size: Size,
    briefing: Option<Arc<str>>,
    logged_briefing: Option<Arc<str>>,
    tools: Vec<Granted>,
    knows_all_tools: bool,
    openings: Vec<KnownOpening<'p>>,
}

#[derive(Clone)]
struct KnownOpening<'p> {
    /// The tools that its task asked for.
    asked: &'p Option<Vec<String>>,
    opening: Arc<Opening>,
    size: Size,
}

impl Planner<'_> {
    fn brief(&self, opening: Arc<Opening>, task: &Task, added: Vec<Part>, size: Size) -> Brief {
        let (briefing, logged_briefing) = (self.briefing.clone(), self.logged_briefing.clone());
        Brief { opening, task: task.task.clone(), added, size, briefing, logged_briefing }
    }
}

impl Crew<'_> {
    /// Starts nothing. An error is a sentence for the order's author.
    pub async fn plan(&self, call_id: &str, order: &Order, terms: &Terms<'_>) -> Result<Batch, String> {
        let max_dispatches = self.key().delegation.max_dispatches;
        if terms.is_a_models && order.tasks.len() > MAX_TASKS_OF_A_MODEL.max(max_dispatches as usize) {
            return Err(format!("That is {} tasks, and a turn can have {max_dispatches}.", order.tasks.len()));
        }
        let mut shared =
            if order.context.is_empty() { Vec::new() } else { (terms.material)().select(&order.context)? };
        shared.extend(order.briefing.as_deref().map(briefing));
        if terms.may_use_channel {
            self.read_rules().await;
        }
        let roster = match terms.is_operators {
            true => self.config().agents.values().collect(),
            false => roster(terms.team, self.config(), self.key()),
        };
        let (tools, knows_all_tools) = self.available_tools(terms).await;
        let mut planner = Planner {
            order,
            terms,
            roster,
            shared_size: shared.iter().map(Message::size).sum(),
            shared,
            briefing: order.briefing.as_deref().map(Arc::from),
            logged_briefing: self.logged_briefing(order),
            tools,
            knows_all_tools,
            openings: Vec::new(),
        };

        let mut runs = Vec::with_capacity(order.tasks.len());
        for task in &order.tasks {
            runs.push(match &task.resume {
                Some(handle) => self.resumed(handle, task, &planner).await,
                None => self.fresh(task, &mut planner)?,
            });
        }
        // Only now, so that an order with a mistake in it uses nothing up.
        for run in runs.iter_mut().filter(|run| run.end().is_none()) {
            let take = |used| (used < max_dispatches).then_some(used + 1);
            if run.handle.is_some_and(|handle| self.busy.lock().contains(&handle)) {
                self.refuse(run, "That sub-agent is still at work. Resume it in a later call.".into());
            } else if terms.is_a_models && self.dispatches.fetch_update(Relaxed, Relaxed, take).is_err() {
                self.refuse(
                    run,
                    format!("This turn has used all {max_dispatches} of its sub-agents. Do the rest yourself."),
                );
            } else {
                self.busy.lock().extend(run.handle);
            }
        }
        Ok(Batch { call_id: call_id.to_owned(), combine: order.combine, runs })
    }

    /// Each execution's row has a copy, so a wide fan-out keeps only the start.
    fn logged_briefing(&self, order: &Order) -> Option<Arc<str>> {
        // Scrubbed first, since half a secret would not be found.
        let whole = self.config().scrub(order.briefing.as_deref()?, None);
        Some(whole[..whole.floor_char_boundary(MAX_ORDER_BYTES / order.tasks.len().max(1))].into())
    }

    fn fresh<'p>(&self, task: &'p Task, planner: &mut Planner<'p>) -> Result<Run, String> {
        let agent = match &task.agent {
            Some(name) => planner.roster.iter().copied().find(|agent| *agent.name == **name),
            None => default_agent(&planner.roster),
        };
        let agent = agent.ok_or_else(|| {
            let names: Vec<_> = planner.roster.iter().map(|agent| &*agent.name).collect();
            format!(
                "`{}` is not an agent that you can use. Choose from: {}.",
                task.agent.as_deref().unwrap_or_default(),
                names.join(", ")
            )
        })?;
        let mut run = self.run_of(agent, task, planner);
        let known =
            planner.openings.iter().find(|known| *known.asked == task.tools && known.opening.agent == agent.name);
        let KnownOpening { opening, size, .. } = match known {
            Some(known) => known.clone(),
            None => {
                let tools = self.chosen_tools(task, planner)?;
                let opening = self.opening(agent, tools, run.channel.is_some(), &planner.shared, planner.terms.depth);
                let size = size_of_first(&opening, opening.messages.len() - planner.shared.len()) + planner.shared_size;
                planner.openings.push_mut(KnownOpening { asked: &task.tools, opening: Arc::new(opening), size }).clone()
            }
        };
        let size = size + Size::text(task.task.len());
        run.brief = Some(planner.brief(opening, task, Vec::new(), size));
        self.check_fit(&mut run, agent, size, planner);
        Ok(run)
    }

    async fn resumed(&self, handle: &str, task: &Task, planner: &Planner<'_>) -> Run {
        let handle: Option<Id> = handle.parse().ok().filter(|_| planner.terms.depth == 1);
        let mut found = None;
        if let Some(handle) = handle
            && self.load(handle).await
        {
            let transcripts = self.transcripts.lock();
            let transcript = &transcripts[&handle];
            let size = transcript.messages.iter().map(Message::size).sum::<Size>();
            // Its prompt so far stays as it is, for the cache's sake, so what is new comes with the task.
            found = Some((transcript.opening.clone(), size, new_to(transcript, &planner.shared)));
        }
        let agent =
            found.as_ref().and_then(|(opening, ..)| planner.roster.iter().find(|agent| agent.name == opening.agent));
        let (Some(agent), Some((opening, size, added))) = (agent, found) else {
            let mut run = self.run_of(&self.config().agents["fast"], task, planner);
            self.refuse(&mut run, "This conversation has no such sub-agent, or it is gone. Start a new one.".into());
            return run;
        };
        let mut run = self.run_of(agent, task, planner);
        let size = size + size_of(&opening) + added.iter().map(|part| part.size()).sum() + Size::text(task.task.len());
        run.handle = handle;
        run.brief = Some(planner.brief(opening, task, added, size));
        self.check_fit(&mut run, agent, size, planner);
        run
    }

    fn run_of(&self, agent: &Agent, task: &Task, planner: &Planner) -> Run {
        let (order, terms) = (planner.order, planner.terms);
        let mut limits = self.key().delegation.limits(agent, &terms.limits);
        let is_channel =
            terms.may_use_channel && self.knows_rules() && agent.output.unwrap_or(order.output) == Output::Channel;
        if is_channel || !terms.is_a_models {
            limits.max_result_tokens = u32::MAX;
        }
        let live = order.combine != Combine::Best && agent.guardrails.is_empty() && agent.output_schema.is_none();
        Run {
            agent: agent.name.clone(),
            title: task.task.chars().take(TITLE_CHARS).collect::<String>().into(),
            handle: None,
            tally: None,
            start: 0,
            limits,
            passed_down: 0,
            channel: is_channel.then_some(ChannelUse { live, ..ChannelUse::default() }),
            competes: order.combine == Combine::Best,
            state: State::Ready,
            brief: None,
        }
    }

    fn chosen_tools(&self, task: &Task, planner: &Planner) -> Result<Vec<Granted>, String> {
        let Some(names) = &task.tools else { return Ok(planner.tools.clone()) };
        let means = |name: &String, granted: &Granted| {
            // OpenAI's models know their tools by this prefix.
            name.trim_start_matches("functions.") == granted.tool.name
                || matches!(&granted.source, Source::Server { server, tool } if server == name || tool == name)
        };
        let is_withheld = |name: &String| {
            name.ends_with("delegate") || self.site.thread.is_some_and(|thread| thread.request().has_tool(name))
        };
        let is_unknown =
            |name: &&String| !planner.tools.iter().any(|granted| means(name, granted)) && !is_withheld(name);
        if let Some(unknown) = names.iter().find(is_unknown).filter(|_| planner.knows_all_tools) {
            let known: Vec<_> = planner.tools.iter().map(|granted| granted.tool.name.as_str()).collect();
            return Err(format!(
                "`{unknown}` is not a tool that a sub-agent can have. Those are: [{}].",
                known.join(", ")
            ));
        }
        Ok(planner.tools.iter().filter(|granted| names.iter().any(|name| means(name, granted))).cloned().collect())
    }

    fn check_fit(&self, run: &mut Run, agent: &Agent, size: Size, planner: &Planner) {
        let tokens = size.likely_tokens();
        let holds = |agent: &Agent| {
            self.model_of(agent).is_some_and(|model| model.context_window.is_none_or(|window| tokens < window.into()))
        };
        let is_judge = planner.terms.depth == OWN_QUESTION && !agent.is_tier();
        match self.model_of(agent) {
            None => self.refuse(run, format!("No model is set for `{}`. Set one under [tiers].", agent.name)),
            Some(model) if !is_judge && !self.key().may_use_model(&model.name) => {
                self.refuse(run, format!("This key may not use the model of `{}`.", agent.name));
            }
            Some(_) if !holds(agent) => {
                let larger: Vec<_> =
                    planner.roster.iter().filter(|other| holds(other)).map(|other| &*other.name).collect();
                let advice = if larger.is_empty() {
                    "No agent can hold it".into()
                } else {
                    format!("These can: {}", larger.join(", "))
                };
                self.refuse(
                    run,
                    format!("That is about {tokens} tokens, which `{}` cannot hold. {advice}.", agent.name),
                );
            }
            Some(_) => {}
        }
    }

    fn refuse(&self, run: &mut Run, reason: String) {
        self.site.tab.credits.metrics.refused("task");
        (run.handle, run.brief, run.state) = (None, None, State::Ended(End::new(Status::Refused, reason)));
    }

    /// Brings a sub-agent's transcript into this request, if the conversation has it.
    pub(super) async fn load(&self, handle: Id) -> bool {
        if self.transcripts.lock().contains_key(&handle) {
            return true;
        }
        let Some(thread) = self.site.thread else { return false };
        thread.transcript(handle).await.map(|transcript| self.transcripts.lock().insert(handle, transcript)).is_some()
    }
}

/// Shares what is left of a budget evenly among the runs that are to start, and the client's output limit among those
/// that write to it.
pub fn split_budget(batches: &mut [Batch], left: Nanos, client_limit: Option<i64>) {
    let starting = |batch: &Batch| batch.runs.iter().filter(|run| run.end().is_none()).count();
    let writing = |batch: &Batch| {
        let count = batch.runs.iter().filter(|run| run.end().is_none() && run.channel.is_some()).count();
        if batch.combine == Combine::Best { count.min(1) } else { count }
    };
    let budget = left.max(0) / batches.iter().map(starting).sum::<usize>().max(1) as i64;
    let output = client_limit.map(|limit| (limit / batches.iter().map(writing).sum::<usize>().max(1) as i64).max(1));
    for run in batches.iter_mut().flat_map(|batch| &mut batch.runs) {
        run.limits.budget = run.limits.budget.min(budget);
        if let (Some(channel), Some(output)) =
            (&mut run.channel, output.filter(|output| *output <= run.limits.max_output_tokens.into()))
        {
            (run.limits.max_output_tokens, channel.has_clients_limit) = (output as u32, true);
        }
    }
}
