//! Groups of stacks, for a terminal.

use std::collections::{BTreeMap, BTreeSet};
use std::io::{self, Write};

use analysis::format::{counted, escape_control, few, listed, numbered, quoted};
use analysis::stacks::groups::{DumpedProcess, Member, StackGroup};
use log_format::stacks::{DumpedThread, ThreadState};

use crate::document::text::paint;
use crate::stack_text;

/// Each thread of a group may wait for a peer of its own.
const MOST_ACTIVITIES: usize = 4;

pub fn write(groups: &[StackGroup], processes: usize, colour: bool, out: &mut impl Write) -> io::Result<()> {
    let members = || groups.iter().flat_map(|group| &group.members);
    let has_hosts = members().map(|member| member.process.host).collect::<BTreeSet<_>>().len() > 1;
    let (threads, processes) =
        (counted(members().count() as u64, "thread"), counted(processes as u64, "process"));
    writeln!(out, "{threads} in {processes}. The innermost frame is first.")?;
    let (plain, bold, dim) =
        (anstyle::Style::new(), anstyle::Style::new().bold(), anstyle::Style::new().dimmed());
    for group in groups {
        writeln!(out, "\n{}", paint(&escape_control(&who(&group.members, has_hosts)), bold, colour))?;
        for activity in activities(&group.members, has_hosts) {
            writeln!(out, "  {}", escape_control(&activity))?;
        }
        if group.stack.is_empty() {
            writeln!(out, "    no Python frames, or none that could be read")?;
        }
        for line in stack_text::lines(&group.stack) {
            let style = if line.is_users { plain } else { dim };
            writeln!(out, "    {}", paint(&escape_control(&line.text), style, colour))?;
        }
    }
    Ok(())
}

/// One line if all do the same. Otherwise the GIL's holders come first, and then what is rarest.
fn activities(members: &[Member], has_hosts: bool) -> Vec<String> {
    let mut doing = BTreeMap::<_, Vec<_>>::new();
    members.iter().for_each(|member| doing.entry(activity(member.thread)).or_default().push(*member));
    if doing.len() == 1 {
        return doing.into_keys().collect();
    }
    let mut doing = Vec::from_iter(doing);
    doing.sort_by_key(|(_, members)| (!members[0].thread.holds_gil, members.len()));
    let others: usize = doing.iter().skip(MOST_ACTIVITIES).map(|(_, members)| members.len()).sum();
    let lines = doing
        .iter()
        .take(MOST_ACTIVITIES)
        .map(|(what, members)| format!("{}: {what}", who(members, has_hosts)));
    lines
        .chain(
            (others > 0)
                .then(|| format!("and {} more; --json has them all", counted(others as u64, "thread"))),
        )
        .collect()
}

fn activity(thread: &DumpedThread) -> String {
    let doing = match (thread.state, &thread.waiting_on) {
        (ThreadState::Cpu, _) => "running".into(),
        (ThreadState::Gil, _) => "waiting for the GIL".into(),
        (ThreadState::Io, Some(call)) => format!("waiting for storage in {call}"),
        (ThreadState::Io, None) => "waiting for storage".into(),
        (_, Some(call)) => format!("sleeping in {call}"),
        (_, None) => "sleeping".into(),
    };
    if thread.holds_gil { format!("holding the GIL, {doing}") } else { doing }
}

/// `` `MainThread` of rank 1 (process 77) ``, `` 3 threads (`MainThread`) of ranks 0, 2-3 ``
fn who(members: &[Member], has_hosts: bool) -> String {
    let name = |Member { thread, .. }: &Member| match thread.thread.as_str() {
        "" => format!("thread {}", thread.tid),
        name => quoted(name),
    };
    let names = few(members.iter().map(name).collect::<BTreeSet<_>>().into_iter());
    let threads = if members.len() == 1 {
        names
    } else {
        format!("{} ({names})", counted(members.len() as u64, "thread"))
    };
    let mut processes = Vec::from_iter(members.iter().map(|member| member.process));
    processes.dedup_by(|one, other| std::ptr::eq(*one, *other));
    let hosts = processes.iter().map(|process| process.host.to_owned()).collect::<BTreeSet<_>>();
    let on = if has_hosts { format!(" on {}", few(hosts.into_iter())) } else { String::new() };
    format!("{threads} of {}{on}", which(&processes))
}

/// Ranks as ranges, with the id of a single process.
fn which(processes: &[&DumpedProcess]) -> String {
    let ranks = |worker| {
        let ranks =
            processes.iter().filter(|process| process.worker == worker).filter_map(|process| process.rank);
        let ranks = Vec::from_iter(ranks.collect::<BTreeSet<_>>());
        (!ranks.is_empty()).then(|| numbered("rank", &ranks))
    };
    match processes {
        [DumpedProcess { rank: Some(rank), worker: true, pid, .. }] => format!("worker {pid} of rank {rank}"),
        [DumpedProcess { rank: Some(rank), pid, .. }] => format!("rank {rank} (process {pid})"),
        _ => {
            let unranked =
                Vec::from_iter(processes.iter().filter(|it| it.rank.is_none()).map(|it| it.pid.to_string()));
            let noun = if unranked.len() == 1 { "process" } else { "processes" };
            let unranked = (!unranked.is_empty()).then(|| format!("{noun} {}", few(unranked.into_iter())));
            let workers = ranks(true).map(|ranks| format!("the workers of {ranks}"));
            listed(&Vec::from_iter([ranks(false), workers, unranked].into_iter().flatten()))
        }
    }
}
