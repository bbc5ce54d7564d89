//! Runs a workflow's steps in order, each as one order to the crew.

use http::StatusCode;
use minijinja::Value;
use minijinja::value::Serde;
use serde_json::json;
use tokio::sync::Semaphore;

use super::fan_out::Level;
use super::order::{Order, Task};
use super::plan::{Terms, split_budget};
use super::template::Values;
use super::{Crew, Material};
use crate::config::file::{OnError, Step};
use crate::config::{Combine, Output, Workflow};
use crate::store::{Nanos, Status};
use crate::threads::{Batch, Run};
use crate::wire::{Finish, Message, Part, Refusal, Text};

/// One run of a workflow.
pub struct Flow<'a> {
    workflow: &'a Workflow,
    values: Values<'a>,
    /// The images and files of the user's message, which every step gets.
    attachments: Vec<Part>,
}

impl<'a> Flow<'a> {
    /// Refuses input that does not fit, before anything is spent.
    pub fn new(workflow: &'a Workflow, message: &Message) -> Result<Self, Refusal> {
        let text = message.text();
        let text = text.decode();
        let object = serde_json::from_str::<serde_json::Value>(&text).ok().filter(serde_json::Value::is_object);
        let values = Values::checked(workflow, &object.unwrap_or_else(|| text.into())).map_err(|problem| {
            let problem = problem.trim_end_matches('.');
            Refusal::invalid(format!("The input to {} does not fit: {problem}.", workflow.model_name))
        })?;
        let attachments = message.parts().iter().filter(|part| part.text().is_none()).cloned().collect();
        Ok(Self { workflow, values, attachments })
    }

    /// Says the last step's result on the crew's stage.
    pub async fn run(mut self, crew: &Crew<'_>, level: Level<'_>) -> Result<Finish, Refusal> {
        let stage = crew.site.stage.expect("a workflow answers a client");
        let client_limit = crew.site.thread.and_then(|thread| thread.request().max_output);
        let mut left = crew.key().delegation.turn_budget;
        for (index, step) in self.workflow.steps.iter().enumerate() {
            stage.progress(&|| json!({"event": "phase", "phase": step.name}));
            let slots =
                Semaphore::new(step.max_parallel.map_or(crew.key().delegation.max_parallel, Into::into) as usize);
            let level = Level { phase: Some(&step.name), slots: Some(&slots), ..level };
            let mut order = match self.values.order(step) {
                Ok(order) => order,
                // The error can quote an earlier result.
                Err(unfilled) => {
                    return Err(failed(step, &checked(&unfilled.problem, Status::Failed, crew, level).await));
                }
            };
            if !step.route.is_empty() {
                left -= route(step, &mut order, left, crew, level).await?;
            }
            let is_last = index + 1 == self.workflow.steps.len();
            let mut batch = [self.plan(step, order, is_last, crew).await.map_err(|problem| failed(step, &problem))?];
            split_budget(&mut batch, left, client_limit);
            crew.advance(&mut batch, level).await;
            let [batch] = batch;
            left -= batch.spent();

            let is_shown = batch.runs.iter().any(|run| run.channel.is_some_and(|channel| channel.shown));
            if is_shown && batch.runs.iter().any(|run| run.end().is_some_and(|end| end.cut_by_length)) {
                return Ok(Finish::Length);
            }
            let results = crew.successes(&batch);
            let is_fatal = step.on_error == OnError::Fail || is_last && results.is_empty();
            if is_fatal
                && !batch.has_succeeded()
                && let Some(fault) = fault_in(&batch, step, "", crew, level).await
            {
                return Err(fault);
            }
            if is_last && !is_shown {
                stage.begin_section();
                stage.say(Text::join(&results).bytes())?;
            }
            self.values.steps.insert(step.name.clone(), value_of(step, &batch, results, crew));
        }
        Ok(Finish::Stop)
    }

    /// A step that fans out over a result, or routes, is shown once, on its first agent.
    pub async fn forecast(&self, crew: &Crew<'_>) -> Result<Vec<serde_json::Value>, Refusal> {
        let mut entries = Vec::new();
        for step in &self.workflow.steps {
            // The input has been tried, so only a placeholder can fail here.
            let order =
                self.values.order(step).unwrap_or_else(|_| Order::single(step.first_agent(), step.task.clone()));
            let mut batches = Vec::new();
            if !step.route.is_empty() {
                batches.push(plan_routing(step, &order, crew).await.map_err(Refusal::invalid)?);
            }
            batches.push(self.plan(step, order, false, crew).await.map_err(Refusal::invalid)?);
            for batch in batches.chunks_mut(1) {
                split_budget(batch, crew.key().delegation.turn_budget, None);
                for mut entry in crew.forecast(&batch[0]).await.map_err(Refusal::invalid)? {
                    entry["phase"] = step.name.as_str().into();
                    if !step.route.is_empty() {
                        entry["route"] = json!(step.route);
                    }
                    entries.push(entry);
                }
            }
        }
        Ok(entries)
    }

    /// A last step of one task is heard as it is written.
    async fn plan(&self, step: &Step, mut order: Order, is_last: bool, crew: &Crew<'_>) -> Result<Batch, String> {
        let may_use_channel = is_last && order.tasks.len() == 1;
        order.output = Output::Channel;
        order.context.extend((!self.attachments.is_empty()).then(|| "all".to_owned()));
        let material = &|| Material { messages: vec![Message::User(self.attachments.clone())], ..Material::default() };
        let terms = Terms { limits: step.limits(), may_use_channel, is_operators: true, material, ..Terms::PLAIN };
        crew.plan("", &order, &terms).await
    }
}

fn failed(step: &Step, problem: &str) -> Refusal {
    Refusal::new(StatusCode::BAD_GATEWAY, "workflow_failed", format!("The step `{}` failed: {problem}", step.name))
}

/// The step's failure, if a run did not succeed. Where Sublet refused a call, as for a spent budget, the client gets
/// the status and code that it would get from any other model.
async fn fault_in(batch: &Batch, step: &Step, lead: &str, crew: &Crew<'_>, level: Level<'_>) -> Option<Refusal> {
    let failed = |reason: &str| failed(step, &format!("{lead}{reason}"));
    if let Some(refusal) = batch.refusal() {
        return Some(refusal.clone().with_message(&failed(&refusal.message).message));
    }
    let (reason, status) =
        batch.runs.iter().filter_map(Run::end).find_map(|end| Some((end.reason.as_ref()?, end.status)))?;
    Some(failed(&checked(reason, status, crew, level).await))
}

async fn checked(reason: &str, status: Status, crew: &Crew<'_>, level: Level<'_>) -> String {
    crew.check_reason(reason, status, &crew.config().guardrails_for(None), level).await
}

/// One question to the router for each task.
async fn plan_routing(step: &Step, order: &Order, crew: &Crew<'_>) -> Result<Batch, String> {
    let choices: String =
        step.route.iter().map(|name| format!("- {name}: {}\n", crew.config().agents[name].description)).collect();
    let question = |task: &Task| Task {
        task: format!(
            "Agents:\n{choices}\nWhich one suits this task? Reply with its name alone.\n\n{}",
            json!(task.task)
        ),
        agent: Some(Step::ROUTER.to_owned()),
        ..Task::default()
    };
    crew.plan("", &Order { tasks: order.tasks.iter().map(question).collect(), ..Order::default() }, &Terms::ALONE).await
}

/// Gives each task the agent that is picked for it, and returns what the picking cost.
async fn route(
    step: &Step,
    order: &mut Order,
    budget: Nanos,
    crew: &Crew<'_>,
    level: Level<'_>,
) -> Result<Nanos, Refusal> {
    let mut batch = [plan_routing(step, order, crew).await.map_err(|problem| failed(step, &problem))?];
    split_budget(&mut batch, budget, None);
    crew.advance(&mut batch, level.for_own_question()).await;
    let asked = order.tasks.len();
    for (task, run) in order.tasks.iter_mut().zip(&batch[0].runs) {
        let answer = if run.is_ok() { crew.result_of(run).decode().into_owned() } else { String::new() };
        let mut words =
            answer.split(|c: char| !c.is_alphanumeric() && !"-_.".contains(c)).map(|word| word.trim_matches('.'));
        task.agent = words.find_map(|word| step.route.iter().find(|name| name.eq_ignore_ascii_case(word))).cloned();
    }
    order.tasks.retain(|task| task.agent.is_some());
    if order.tasks.len() < asked && (step.on_error == OnError::Fail || order.tasks.is_empty()) {
        let unpicked = format!("no agent of {} was picked. ", step.route.join(", "));
        let fault = fault_in(&batch[0], step, &unpicked, crew, level).await;
        return Err(fault.unwrap_or_else(|| failed(step, &format!("{unpicked}The router named none of them."))));
    }
    Ok(batch[0].spent())
}

/// What later steps read: a list where the step fans out into one, and data where its agent has a schema.
fn value_of(step: &Step, batch: &Batch, results: Vec<Text>, crew: &Crew) -> Value {
    let is_data = batch.runs.iter().all(|run| crew.config().agents[&*run.agent].output_schema.is_some());
    let value = |text: &Text| match serde_json::from_str::<serde_json::Value>(&text.decode()) {
        Ok(data) if is_data => Serde(data).into(),
        _ => Value::from(&*text.decode()),
    };
    if step.combine == Combine::List && step.fans_out() {
        results.iter().map(value).collect()
    } else {
        value(&Text::join(&results))
    }
}
