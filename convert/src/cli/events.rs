//! `funcmon events`

use std::io::{self, Write};

use analysis::format::{counted, escape_control};
use monitor_core::counters::{CatalogEntry, catalog};
use serde_json::json;

use crate::doctor::wrapped;

const WIDTH: usize = 98;
/// Events that fail for one reason are named only up to this many.
const MOST_NAMED: usize = 8;

#[derive(clap::Args)]
#[command(after_help = "Examples:
  funcmon events
  FUNCMON_EVENTS=cycles:u,page-faults,r11 python train.py    Raw codes and PMU terms work too")]
pub struct EventsArgs {
    /// Print every event as JSON
    #[arg(long)]
    json: bool,
}

pub fn run(arguments: EventsArgs) -> super::Outcome {
    let events = catalog();
    let mut out = io::stdout().lock();
    if arguments.json {
        let row = |event: &CatalogEntry| {
            let (opens, reason) = (event.counts.is_ok(), event.counts.as_ref().err());
            json!({"name": event.name, "aliases": event.aliases, "kind": event.kind.name(), "opens": opens, "reason": reason})
        };
        writeln!(out, "{:#}", json!({"events": events.iter().map(row).collect::<Vec<_>>()}))?;
    } else {
        write_text(&mut out, &events)?;
    }
    Ok(super::SUCCESS)
}

fn write_text(out: &mut impl Write, events: &[CatalogEntry]) -> io::Result<()> {
    let mut refused: Vec<(&str, Vec<&str>)> = Vec::new();
    let opening = events.iter().filter(|event| event.counts.is_ok()).count();
    writeln!(
        out,
        "This user can count {} here (name them in FUNCMON_EVENTS)",
        counted(opening as u64, "event")
    )?;
    for event in events {
        match &event.counts {
            Ok(()) if event.aliases.is_empty() => {
                writeln!(out, "  {:9} {}", event.kind.name(), escape_control(&event.name))?
            }
            Ok(()) => {
                writeln!(out, "  {:9} {} (or {})", event.kind.name(), event.name, event.aliases.join(", "))?
            }
            Err(why) => match refused.iter_mut().find(|(reason, _)| reason == why) {
                Some((_, names)) => names.push(&event.name),
                None => refused.push((why, vec![&event.name])),
            },
        }
    }
    for (reason, names) in refused {
        let mut list = names[..names.len().min(MOST_NAMED)].join(", ");
        if names.len() > MOST_NAMED {
            list += &format!(" and {} more (--json has all)", names.len() - MOST_NAMED);
        }
        writeln!(out, "\n{}", wrapped(&format!("Not counted: {list}"), WIDTH, 2))?;
        writeln!(out, "  {}", wrapped(&format!("Why: {reason}"), WIDTH, 2))?;
    }
    Ok(())
}
