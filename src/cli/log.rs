//! `sublet log`: list executions.

use std::io::{self, Write};

use super::table::{credits, write_json, write_table};
use crate::admin::{ExecutionQuery, ExecutionView, Rate, executions_csv};
use crate::store::{Filter, Store, Text};

const PAGE: usize = 200;
const SHOWN_CHARS: usize = 100;

#[derive(Debug, clap::Args)]
pub struct Args {
    #[command(flatten)]
    query: ExecutionQuery,
    /// How many to list, newest first
    #[arg(long, short = 'n', default_value_t = 20)]
    limit: usize,
    /// List every match
    #[arg(long, conflicts_with = "limit")]
    all: bool,
    /// Print one JSON object per line, with all of its text
    #[arg(long)]
    json: bool,
    /// Print CSV, without text
    #[arg(long, conflicts_with = "json")]
    csv: bool,
}

pub async fn run(store: &Store, credits_per_usd: f64, args: Args) -> anyhow::Result<()> {
    write(store, Rate(credits_per_usd), args, &mut io::stdout()).await
}

/// Writes what [`run`] prints.
pub async fn write(store: &Store, rate: Rate, args: Args, out: &mut impl Write) -> anyhow::Result<()> {
    let (mut filter, limit) = (Filter::from(args.query), if args.all { usize::MAX } else { args.limit });
    if args.csv {
        return executions_csv(store, rate, filter, limit, out).await.map(drop);
    }
    let text = if args.json { Text::Whole } else { Text::Start(SHOWN_CHARS) };
    let mut written = 0;
    while written < limit {
        let page = store.executions(filter.clone(), PAGE.min(limit - written), text).await?;
        let Some(last) = page.last() else { break };
        filter.before = Some(last.id);
        written += page.len();
        let mut rows = page.into_iter().map(|row| ExecutionView::new(row, rate));
        if args.json {
            rows.try_for_each(|row| write_json(out, &row))?;
        } else {
            write_table(out, HEADINGS, rows.map(cells))?;
        }
    }
    if written == 0 && !args.json {
        writeln!(out, "No executions match.")?;
    }
    Ok(())
}

const HEADINGS: [&str; 10] =
    ["STARTED (UTC)", "REQUEST", "AGENT", "MODEL", "KEY", "USER", "STATUS", ">SECONDS", ">CREDITS", "TASK"];

fn cells(row: ExecutionView) -> [String; 10] {
    [
        row.started_at.strftime("%F %T").to_string(),
        row.request_id,
        row.title,
        row.model,
        row.key,
        row.user.unwrap_or_default(),
        row.status.as_str().into(),
        format!("{:.1}", row.duration_ms as f64 / 1000.0),
        format!("{}{}", if row.estimated && row.credits.is_some() { "~" } else { "" }, credits(row.credits)),
        row.task.unwrap_or_default(),
    ]
}
