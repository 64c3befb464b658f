//! Groups of stacks, for scripts. Nothing is folded.

use analysis::stacks::groups::{Member, StackGroup};
use analysis::stacks::origin::where_in;
use serde_json::{Value, json};

pub fn of(groups: &[StackGroup], warnings: &[String]) -> Value {
    json!({ "groups": Vec::from_iter(groups.iter().map(group)), "warnings": warnings })
}

fn group(group: &StackGroup) -> Value {
    json!({
        "threads": Vec::from_iter(group.members.iter().map(thread)),
        "stack": Vec::from_iter(group.stack.iter().map(|shown| &shown.frame)),
        "where": where_in(&group.stack).map(|shown| &shown.frame),
    })
}

fn thread(Member { process, thread }: &Member) -> Value {
    json!({
        "host": process.host,
        "rank": process.rank.unwrap_or(-1),
        "pid": process.pid,
        "worker": process.worker,
        "tid": thread.tid,
        "thread": thread.thread,
        "state": thread.state,
        "waiting_on": thread.waiting_on,
        "holds_gil": thread.holds_gil,
    })
}
