//! The arguments of `delegate`. An error here is a sentence that tells their author how to mend them.

use serde::Deserialize;
use serde_json::Value;

use crate::config::{Combine, Output};

/// In one order, after `for_each`.
pub const MAX_TASKS: usize = 10_000;
/// Bounds whatever grows with the number of tasks: their text, a plan of them, and the log's copies of their briefing.
pub const MAX_ORDER_BYTES: usize = 64 << 20;
const ITEM: &str = "{{item}}";

#[derive(Debug, Default, PartialEq)]
pub struct Order {
    /// One for each run.
    pub tasks: Vec<Task>,
    pub briefing: Option<String>,
    pub context: Vec<String>,
    pub combine: Combine,
    pub output: Output,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Task {
    pub task: String,
    pub agent: Option<String>,
    pub tools: Option<Vec<String>>,
    pub resume: Option<String>,
}

/// Models fill optional fields with null or an empty value, and write one item without its list.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Written {
    tasks: Vec<WrittenTask>,
    briefing: Option<String>,
    context: Option<Names>,
    combine: Option<Combine>,
    output: Option<Output>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = "an object with a `task`")]
struct WrittenTask {
    task: String,
    agent: Option<String>,
    tools: Option<Names>,
    resume: Option<String>,
    for_each: Option<Vec<Value>>,
}

#[derive(Deserialize)]
#[serde(untagged, expecting = "expected a list of strings")]
enum Names {
    One(String),
    Many(Vec<String>),
}

impl Names {
    fn into_vec(self) -> Vec<String> {
        match self {
            Self::One(name) => filled(Some(name)).into_iter().collect(),
            Self::Many(names) => names,
        }
    }
}

impl Order {
    pub fn parse(arguments: &[u8]) -> Result<Self, String> {
        let written: Written = serde_json::from_slice(arguments)
            .map_err(|error| format!(r#"The arguments are not valid: {error}. Send {{"tasks":[{{"task":"…"}}]}}."#))?;
        let (mut tasks, mut bytes) = (Vec::new(), 0);
        for WrittenTask { task, agent, tools, resume, for_each } in written.tasks {
            let items = for_each.filter(|items| !items.is_empty() || task.contains(ITEM));
            let base = Task { task, agent: filled(agent), tools: tools.map(Names::into_vec), resume: filled(resume) };
            if base.task.trim().is_empty() {
                return Err("A `task` is empty. Say what the sub-agent is to do.".into());
            } else if base.resume.is_some() && items.is_some() {
                return Err("A task cannot have both `resume` and `for_each`.".into());
            }
            let Some(items) = items else {
                tasks.push(base);
                continue;
            };
            let (places, template) = (base.task.matches(ITEM).count(), base.task);
            let copied = template.len() + size_of_names(base.agent.iter().chain(base.tools.iter().flatten()));
            for item in &items {
                let item = item.as_str().map_or_else(|| item.to_string(), str::to_owned);
                bytes += copied + item.len() * places.max(1);
                check_size(tasks.len() + 1, bytes)?;
                let task = if places > 0 { template.replace(ITEM, &item) } else { format!("{template}\n\n{item}") };
                tasks.push(Task { task, agent: base.agent.clone(), tools: base.tools.clone(), resume: None });
            }
        }
        check_size(tasks.len(), bytes)?;
        if tasks.is_empty() {
            return Err("`tasks` is empty. Give at least one task, and at least one value in any `for_each`.".into());
        }
        Ok(Self {
            tasks,
            briefing: filled(written.briefing),
            context: written.context.map(Names::into_vec).unwrap_or_default(),
            combine: written.combine.unwrap_or_default(),
            output: written.output.unwrap_or_default(),
        })
    }

    /// One task, for Sublet's own questions to an agent.
    pub fn single(agent: &str, task: String) -> Self {
        Self { tasks: vec![Task { task, agent: Some(agent.to_owned()), ..Task::default() }], ..Self::default() }
    }
}

pub fn check_size(tasks: usize, bytes: usize) -> Result<(), String> {
    if tasks > MAX_TASKS || bytes > MAX_ORDER_BYTES {
        return Err(format!(
            "There can be at most {MAX_TASKS} tasks, with {} MiB of text in all.",
            MAX_ORDER_BYTES >> 20
        ));
    }
    Ok(())
}

/// Even an empty name takes room.
pub fn size_of_names<'a>(names: impl Iterator<Item = &'a String>) -> usize {
    names.map(|name| size_of::<String>() + name.len()).sum()
}

fn filled(text: Option<String>) -> Option<String> {
    text.filter(|text| !text.trim().is_empty())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn tasks(arguments: &str) -> Result<Vec<String>, String> {
        Order::parse(arguments.as_bytes()).map(|order| order.tasks.into_iter().map(|task| task.task).collect())
    }

    #[test]
    fn an_item_is_put_in_as_text() {
        let arguments =
            r#"{"tasks":[{"task":"<{{item}}>","for_each":["{{item}}",2]},{"task":"Look","for_each":["up"]}]}"#;
        assert_eq!(tasks(arguments).unwrap(), ["<{{item}}>", "<2>", "Look\n\nup"]);
    }

    #[test]
    fn empty_optional_fields_mean_nothing() {
        let full = r#"{"tasks":[{"task":"a","agent":"","resume":null,"for_each":[]}],"briefing":"","context":"","output":null}"#;
        assert_eq!(Order::parse(full.as_bytes()), Order::parse(br#"{"tasks":[{"task":"a"}]}"#));
    }

    #[test]
    fn a_fan_out_that_would_fill_memory_is_refused() {
        let arguments =
            serde_json::json!({"tasks": [{"task": "{{item}}".repeat(100_000), "for_each": ["x".repeat(100_000)]}]});
        assert!(tasks(&arguments.to_string()).unwrap_err().contains("MiB"));
    }
}
