//! `POST /v1/delegations`: the tool's arguments in and its result out, for code that fans out by itself.

use bytes::Bytes;
use serde_json::{Value, json};

use super::Job;
use super::access::{check_judges_priced, model_named};
use crate::agents::{Crew, Level, Order, Terms, split_budget};
use crate::credits::{Execution, Tally, Worker};
use crate::store::{Status, Trigger};
use crate::wire::Refusal;

/// `model` stands in for the client's own, where tiers are left to their defaults.
pub async fn delegations(mut job: Job, order: Order, model: Option<&str>) -> Result<Bytes, Refusal> {
    job.require_delegation()?;
    let config = job.gateway.config.clone();
    let model = model.map(|name| model_named(name, &config, &job.caller.key)).transpose()?;
    job.tab.trigger = Trigger::Api;
    job.passport.addressed = model.as_ref().map(|model| &model.provider).or(config.default_provider()).cloned();
    job.passport.check_own_key()?;
    check_judges_priced(None, model.as_ref(), &job.tab)?;

    let crew = Crew::new(job.site(model.as_ref()), 0);
    let team: Vec<_> =
        config.agents.values().filter(|agent| !agent.is_tier()).map(|agent| agent.name.to_string()).collect();
    let mut batch = [crew.plan("", &order, &Terms { team: &team, ..Terms::PLAIN }).await.map_err(Refusal::invalid)?];
    split_budget(&mut batch, job.caller.key.delegation.turn_budget, None);
    if job.options.dry_run {
        let plan = crew.forecast(&batch[0]).await.map_err(Refusal::invalid)?;
        return Ok(json!({"plan": plan}).to_string().into());
    }
    let mut tally = Tally::root(&job.tab);
    let worker = Worker { agent: "delegations".into(), tier: "none", model: None, task: None };
    let mut execution = Execution::open(&job.tab, &mut tally, worker, &job.tab.span);
    execution.checkpoint();
    crew.advance(&mut batch, Level::under(&execution)).await;

    let (mut report, rules) = (crew.report(&batch[0]), config.guardrails_for(None));
    if !rules.is_empty() {
        let level = Level::under(&execution);
        let check = async |entry: &mut Value, status: Status| {
            if let Some(reason) = entry["reason"].as_str() {
                entry["reason"] = crew.check_reason(reason, status, &rules, level).await.into();
            }
            let Some(result) = entry["result"].as_str() else { return };
            match crew.check(result, &rules, level).await {
                Ok(checked) => entry["result"] = checked.into(),
                Err(blocked) => {
                    job.tab.credits.metrics.refused("guardrail");
                    (entry["result"], entry["status"], entry["reason"]) =
                        ("".into(), json!(Status::Refused), blocked.to_string().into());
                }
            }
        };
        check(&mut report, Status::Ok).await;
        let statuses = batch[0].runs.iter().map(|run| run.end().map_or(Status::Running, |end| end.status));
        let mut entries: Vec<_> = report["results"].as_array_mut().into_iter().flatten().zip(statuses).collect();
        for entries in entries.chunks_mut(job.caller.key.delegation.max_parallel as usize) {
            let mut checks = Vec::new();
            for (entry, status) in entries {
                checks.push(check(entry, *status));
            }
            futures_util::future::join_all(checks).await;
        }
    }
    execution.end(if batch[0].has_succeeded() { Status::Ok } else { Status::Partial }, None);
    report["usage"] = json!(job.tab.bill(rules.is_empty()));
    Ok(report.to_string().into())
}
