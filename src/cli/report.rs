//! `sublet report`: sum up spend and savings.

use std::io::{self, Write};

use super::table::{credits, write_json, write_table};
use crate::admin::{Comparison, Group, Holdout, Period, Rate, Report, invoice_csv};
use crate::store::Store;

const SHOWN_GROUPS: usize = 15;

#[derive(Debug, clap::Args)]
pub struct Args {
    #[command(flatten)]
    period: Period,
    /// Print the whole report as JSON
    #[arg(long)]
    json: bool,
    /// Print CSV with a row for each day, provider, model and key, to check an invoice against
    #[arg(long, conflicts_with = "json")]
    csv: bool,
}

pub async fn run(store: &Store, credits_per_usd: f64, args: Args) -> anyhow::Result<()> {
    write(store, Rate(credits_per_usd), args, &mut io::stdout()).await
}

/// Writes what [`run`] prints.
pub async fn write(store: &Store, rate: Rate, args: Args, out: &mut impl Write) -> anyhow::Result<()> {
    let hours = args.period.hours().map_err(anyhow::Error::msg)?;
    if args.csv {
        return invoice_csv(store, rate, hours, out).await;
    }
    let report = Report::read(store, rate, hours).await?;
    if args.json {
        return Ok(write_json(out, &report)?);
    }
    writeln!(out, "From {} to {} UTC\n", report.since.strftime("%F %R"), report.until.strftime("%F %R"))?;
    if report.by_agent.is_empty() {
        return Ok(writeln!(out, "No executions in this period.")?);
    }
    write_totals(out, &report)?;
    for (heading, groups) in [("AGENT", &report.by_agent), ("MODEL", &report.by_model), ("KEY", &report.by_key)] {
        write_groups(out, heading, groups)?;
    }
    match &report.holdout {
        Some(holdout) => write_holdout(out, holdout)?,
        None => writeln!(out, "\nSavings are not measured. Set `holdout = 0.1` under [delegation] to measure them.")?,
    }
    Ok(())
}

fn write_totals(out: &mut impl Write, Report { total, unused_tool, .. }: &Report) -> io::Result<()> {
    let dollars = total.cost.map(|cost| format!(" (${cost:.2})")).unwrap_or_default();
    writeln!(out, "Credits: {}{dollars}", credits(total.credits))?;
    writeln!(out, "Requests: {}, with {} executions", total.requests, total.executions)?;
    writeln!(out, "Cache hit rate: {}", percent(total.cache_hit_rate))?;
    let (spent, requests) = (credits(Some(unused_tool.credits)), unused_tool.requests);
    let plural = if requests == 1 { "" } else { "s" };
    writeln!(out, "Injected tool: about {spent} credits on {requests} request{plural} that did not delegate")?;
    if total.estimated_credits > 0.0 {
        writeln!(out, "Estimated: {} credits, where no usage was reported", credits(Some(total.estimated_credits)))?;
    }
    if total.unpriced_tokens > 0 {
        writeln!(out, "Unpriced: {} tokens, which the credits leave out", total.unpriced_tokens)?;
    }
    Ok(())
}

fn write_groups(out: &mut impl Write, heading: &str, groups: &[Group]) -> io::Result<()> {
    let cells = |Group { title, totals, .. }: &Group| {
        let read = totals.tokens.input + totals.tokens.cached_input + totals.tokens.cache_write;
        let [executions, read, written] =
            [totals.executions, read, totals.tokens.output].map(|count| count.to_string());
        [title.clone(), credits(totals.credits), executions, read, percent(totals.cache_hit_rate), written]
    };
    writeln!(out)?;
    let headings = [heading, ">CREDITS", ">EXECUTIONS", ">TOKENS IN", ">CACHED", ">TOKENS OUT"];
    write_table(out, headings, groups.iter().take(SHOWN_GROUPS).map(cells))?;
    if groups.len() > SHOWN_GROUPS {
        writeln!(out, "and {} more, which --json lists", groups.len() - SHOWN_GROUPS)?;
    }
    Ok(())
}

fn write_holdout(out: &mut impl Write, holdout: &Holdout) -> io::Result<()> {
    let compared = |name: &str, comparison: &Comparison, show: fn(f64) -> String| {
        let [delegating, held_out] =
            [comparison.delegating, comparison.held_out].map(|mean| mean.map_or("-".into(), show));
        let change = comparison.change.map(|change| {
            let [estimate, low, high] = [change.estimate, change.low, change.high].map(|fraction| fraction * 100.0);
            format!("{estimate:+.1}% ({low:+.1}% to {high:+.1}%)")
        });
        [name.to_owned(), delegating, held_out, change.unwrap_or_default()]
    };
    let [delegating, held_out] =
        [holdout.delegating_conversations, holdout.held_out_conversations].map(|n| n.to_string());
    let rows = [
        ["Conversations".into(), delegating, held_out, String::new()],
        compared("Credits per conversation", &holdout.credits_per_conversation, |mean| credits(Some(mean))),
        compared("Seconds per request", &holdout.ms_per_request, |mean| format!("{:.2}", mean / 1000.0)),
    ];
    writeln!(out)?;
    write_table(out, ["HOLDOUT", ">DELEGATING", ">HELD OUT", "CHANGE (95% INTERVAL)"], rows)?;
    writeln!(out, "\n{} {}", holdout.summary, holdout.caveat)
}

fn percent(fraction: Option<f64>) -> String {
    fraction.map_or("-".into(), |fraction| format!("{:.0}%", fraction * 100.0))
}
