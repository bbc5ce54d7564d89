//! Fills in a workflow's templates, which makes an order of each step.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::sync::Arc;

use minijinja::value::{Enumerator, Object, ObjectRepr, Serde};
use minijinja::{Value, context};
use serde_json::json;

use super::order::{Order, Task, check_size};
use super::results::unfenced;
use crate::config::Workflow;
use crate::config::file::{Perspective, Step};

/// What the templates read. Input and results are only ever values in a template, never templates themselves.
pub struct Values<'a> {
    workflow: &'a Workflow,
    input: Value,
    /// A step that has not run has a placeholder.
    pub steps: BTreeMap<String, Value>,
}

/// Why a step makes no order.
pub struct Unfilled {
    field: &'static str,
    pub problem: String,
}

impl Unfilled {
    fn of(field: &'static str, error: &minijinja::Error) -> Self {
        let detail = error.detail().map(|detail| format!(": {detail}")).unwrap_or_default();
        Self { field, problem: format!("its {field} cannot be filled in: {}{detail}", error.kind()) }
    }

    /// MiniJinja has no one kind of error for this: a filter or an operator reports an invalid operation.
    fn is_for_want_of_a_value(&self) -> bool {
        self.problem.contains("undefined")
    }
}

impl<'a> Values<'a> {
    /// Tries every step on the input. An error says how that does not fit.
    pub fn checked(workflow: &'a Workflow, input: &serde_json::Value) -> Result<Self, String> {
        workflow.input_schema.as_ref().map_or(Ok(()), |schema| schema.check(input))?;
        let (values, mut needed) = (Self::new(workflow, input), BTreeSet::new());
        for step in &workflow.steps {
            let Err(unfilled) = values.order(step) else { continue };
            if unfilled.is_for_want_of_a_value() {
                needed.extend(needed_paths(workflow, step, input));
            }
            // A placeholder can fail where the result that it stands for would not.
            let reads_results = |field| workflow.read_results.contains(&format!("{}.{field}", step.name));
            if needed.is_empty() && !reads_results(unfilled.field) && !reads_results("for_each") {
                return Err(format!("in the step `{}`, {}", step.name, unfilled.problem));
            }
        }
        let needed: Vec<_> = needed.iter().map(|path| format!("`{path}`")).collect();
        if needed.is_empty() { Ok(values) } else { Err(format!("it must be a JSON object with {}", needed.join(", "))) }
    }

    fn new(workflow: &'a Workflow, input: &serde_json::Value) -> Self {
        let unknown = |step: &Step| (step.name.clone(), Unknown::value(&step.name.as_str().into(), Unknown::DEPTH));
        Self { workflow, input: Serde(input).into(), steps: workflow.steps.iter().map(unknown).collect() }
    }

    pub fn order(&self, step: &Step) -> Result<Order, Unfilled> {
        let (templates, steps) = (&self.workflow.templates, Value::from(self.steps.clone()));
        let values = |item: Value| context! { input => self.input.clone(), steps => steps.clone(), item };
        let render = |field: &'static str, item| {
            let template = templates.get_template(&format!("{}.{field}", step.name));
            template.and_then(|template| template.render(values(item))).map_err(|error| Unfilled::of(field, &error))
        };
        let bad_list = |problem| Unfilled { field: "for_each", problem };
        let items = match &step.for_each {
            Some(source) => {
                let list = templates
                    .compile_expression_owned(source.clone())
                    .and_then(|expression| expression.eval(values(Value::UNDEFINED)))
                    .map_err(|error| Unfilled::of("for_each", &error))?;
                items_of(&list).map_err(|kind| bad_list(format!("`{source}` must be a list, and is {kind}")))?
            }
            None => vec![Value::UNDEFINED],
        };
        let (mut tasks, mut bytes) = (Vec::new(), 0);
        for item in items {
            let task = render("task", item)?;
            let views = step.perspectives.iter().map(|view| format!("{}\n\n{task}", stance(view)));
            for task in views.chain(step.perspectives.is_empty().then(|| task.clone())) {
                bytes += task.len();
                check_size(tasks.len() + 1, bytes).map_err(bad_list)?;
                tasks.push(Task { task, agent: Some(step.first_agent().to_owned()), ..Task::default() });
            }
        }
        let briefing = step.briefing.as_ref().map(|_| render("briefing", Value::UNDEFINED)).transpose()?;
        Ok(Order { tasks, briefing, combine: step.combine, ..Order::default() })
    }
}

/// The paths that the input lacks and the step cannot do without: it wants for nothing when all of them are supplied,
/// and does again when that one is left out.
fn needed_paths<'w>(workflow: &'w Workflow, step: &Step, input: &serde_json::Value) -> Vec<&'w String> {
    let is_absent = |path: &&String| input.pointer(&path["input".len()..].replace('.', "/")).is_none();
    let absent: Vec<_> = workflow.inputs.iter().filter(is_absent).collect();
    let wants_without = |left_out: Option<&String>| {
        let mut supplied = input.clone();
        absent.iter().filter(|path| Some(**path) != left_out).for_each(|path| supply(&mut supplied, path));
        Values::new(workflow, &supplied).order(step).is_err_and(|unfilled| unfilled.is_for_want_of_a_value())
    };
    if wants_without(None) {
        return Vec::new();
    }
    absent.iter().copied().filter(|path| wants_without(Some(path))).collect()
}

/// Puts an empty list at a path: that can be written and looped over, and like an absent value it is false.
fn supply(input: &mut serde_json::Value, path: &str) {
    let place = path.split('.').skip(1).fold(input, |parent, name| {
        if !parent.is_object() {
            *parent = json!({});
        }
        &mut parent[name]
    });
    *place = json!([]);
}

fn stance(view: &Perspective) -> String {
    let more = [("Your expertise", &view.expertise), ("Your focus", &view.focus)];
    let more = more.into_iter().filter_map(|(label, text)| Some(format!("\n{label}: {}", text.as_ref()?)));
    format!("Your role: {}{}", view.role, more.collect::<String>())
}

/// A list, or text that is a JSON list, as a model writes one.
fn items_of(list: &Value) -> Result<Vec<Value>, String> {
    if let Some(text) = list.as_str() {
        let items = serde_json::from_str::<Vec<serde_json::Value>>(unfenced(text));
        return Ok(items.map_err(|_| "text")?.iter().map(|item| Serde(item).into()).collect());
    }
    let is_list = matches!(list.kind(), minijinja::value::ValueKind::Seq | minijinja::value::ValueKind::Iterable);
    let items = list.try_iter().ok().filter(|_| is_list).ok_or_else(|| list.kind().to_string())?;
    Ok(items.take(super::order::MAX_TASKS + 1).collect())
}

/// Stands for the result of a step that has not run, and for any part of it.
#[derive(Debug)]
struct Unknown {
    step: Arc<str>,
    /// Levels of parts below it. Without an end, a filter such as `tojson` would never return.
    depth: u8,
}

impl Unknown {
    const DEPTH: u8 = 6;

    fn value(step: &Arc<str>, depth: u8) -> Value {
        let value = Value::from_object(Self { step: step.clone(), depth });
        if depth == 0 { value.to_string().into() } else { value }
    }
}

impl Object for Unknown {
    fn repr(self: &Arc<Self>) -> ObjectRepr {
        ObjectRepr::Iterable
    }

    fn get_value(self: &Arc<Self>, _: &Value) -> Option<Value> {
        Some(Self::value(&self.step, self.depth.saturating_sub(1)))
    }

    fn enumerate(self: &Arc<Self>) -> Enumerator {
        Enumerator::Values(self.get_value(&Value::UNDEFINED).into_iter().collect())
    }

    fn render(self: &Arc<Self>, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "[from the step {}]", self.step)
    }
}
