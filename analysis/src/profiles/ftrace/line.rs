//! One line of the kernel's `trace` file or of `trace-cmd report`.
//!
//! A task's name may hold spaces, dashes, colons and brackets, so fields are found by what stands around them.

use crate::profiles::event::nanoseconds;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Task<'a> {
    pub name: &'a str,
    /// 0 is a core's idle task.
    pub tid: u32,
}

#[derive(Debug, PartialEq, Eq)]
pub struct Line<'a> {
    /// The task that had the core.
    pub current: Task<'a>,
    pub core: u32,
    pub time_ns: u64,
    /// `None` if the event is one of those below, and out of form.
    pub event: Option<SchedEvent<'a>>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SchedEvent<'a> {
    Switch { previous: Task<'a>, state: &'a str, next: Task<'a> },
    Wake { task: Task<'a>, core: u32 },
    Migrate { task: Task<'a>, core: u32 },
    InterruptEntry(Interrupt<'a>),
    InterruptExit,
    Other,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Interrupt<'a> {
    Device {
        number: &'a str,
        name: &'a str,
    },
    Soft(&'a str),
    /// One of x86's own, such as `local_timer`.
    Vector(&'a str),
}

/// The events of `irq_vectors` that come as `_entry` and `_exit`.
pub const VECTORS: [&str; 5] =
    ["local_timer", "reschedule", "call_function", "call_function_single", "irq_work"];
/// More cores than any kernel has.
const MOST_CORES: u32 = 1 << 14;

/// `  name-123  (  123) [002] d..2.  1995.897092: event: fields`; the group's id and the flags may be absent.
pub fn parse(line: &str) -> Option<Line<'_>> {
    // A name has at most 15 bytes, and so only a few brackets.
    line.match_indices(" [").take(8).find_map(|(at, _)| {
        let (core, rest) = line[at + 2..].split_once("] ")?;
        let core = core_number(core)?;
        let (stamp, rest) = rest.split_once(": ")?;
        // Clocks that count cycles or events have no fraction.
        let time_ns =
            stamp.rsplit(' ').next().filter(|time| time.contains('.')).and_then(nanoseconds::<9>)?;
        let owner = line[..at].trim_ascii_end();
        let owner = owner
            .strip_suffix(')')
            .and_then(|owner| owner.rsplit_once('('))
            .map_or(owner, |(owner, _)| owner);
        let (name, fields) = rest.split_once(':').unwrap_or((rest, ""));
        let event = sched_event(name, fields.trim_ascii());
        Some(Line {
            current: task(owner.trim_ascii().rsplit_once('-')?)?,
            core,
            time_ns: time_ns.try_into().ok()?,
            event,
        })
    })
}

fn sched_event<'a>(name: &'a str, fields: &'a str) -> Option<SchedEvent<'a>> {
    let is_vector = |ending| name.strip_suffix(ending).filter(|vector| VECTORS.contains(vector));
    Some(match name {
        "sched_switch" => switch(fields)?,
        "sched_waking" | "sched_wakeup" | "sched_wakeup_new" => {
            let (task, core) = match fields.rsplit_once(" target_cpu=") {
                Some((woken, core)) => (keyed_task(woken, "comm=", " pid=")?, core),
                None => (short_task(fields)?.0, fields.rsplit_once(" CPU:")?.1),
            };
            SchedEvent::Wake { task, core: core_number(core)? }
        }
        "sched_migrate_task" => {
            let (moved, core) = fields.rsplit_once(" dest_cpu=")?;
            SchedEvent::Migrate { task: keyed_task(moved, "comm=", " pid=")?, core: core_number(core)? }
        }
        "irq_handler_entry" => {
            let (number, name) = fields.strip_prefix("irq=")?.split_once(" name=")?;
            SchedEvent::InterruptEntry(Interrupt::Device { number, name })
        }
        "softirq_entry" => {
            let action =
                fields.split_once("[action=").map_or(fields, |(_, action)| action.trim_end_matches(']'));
            SchedEvent::InterruptEntry(Interrupt::Soft(action))
        }
        "irq_handler_exit" | "softirq_exit" => SchedEvent::InterruptExit,
        _ if is_vector("_exit").is_some() => SchedEvent::InterruptExit,
        _ => is_vector("_entry")
            .map_or(SchedEvent::Other, |name| SchedEvent::InterruptEntry(Interrupt::Vector(name))),
    })
}

fn switch(fields: &str) -> Option<SchedEvent<'_>> {
    fields.match_indices(" ==> ").take(4).find_map(|(at, arrow)| {
        let (before, after) = (&fields[..at], &fields[at + arrow.len()..]);
        Some(match before.rsplit_once(" prev_state=") {
            Some((previous, state)) => SchedEvent::Switch {
                previous: keyed_task(previous, "prev_comm=", " prev_pid=")?,
                state,
                next: keyed_task(after, "next_comm=", " next_pid=")?,
            },
            None => {
                let (previous, state) = short_task(before)?;
                SchedEvent::Switch { previous, state: state.trim_ascii(), next: short_task(after)?.0 }
            }
        })
    })
}

/// `comm=name pid=123 prio=120`
fn keyed_task<'a>(text: &'a str, name_key: &str, tid_key: &str) -> Option<Task<'a>> {
    let (name, rest) = text.strip_prefix(name_key)?.rsplit_once(tid_key)?;
    task((name, rest.split(' ').next()?))
}

/// `name:123 [120]`, as `trace-cmd` shortens it, and what follows.
fn short_task(text: &str) -> Option<(Task<'_>, &str)> {
    let (named, priority) = text.rsplit_once(" [")?;
    Some((task(named.rsplit_once(':')?)?, priority.split_once(']')?.1))
}

fn task<'a>((name, tid): (&'a str, &str)) -> Option<Task<'a>> {
    Some(Task { name, tid: tid.parse().ok()? })
}

fn core_number(text: &str) -> Option<u32> {
    text.split(' ').next()?.parse().ok().filter(|core| *core < MOST_CORES)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn awkward_names_parse_in_every_form() {
        for name in ["bash", "my hog-1", "kworker/u8:2", "a [001] 1.5: b", "x ==> y", "pid=7 (z)", "-"] {
            let (hog, job) = (Task { name, tid: 42 }, Task { name: "pt main", tid: 7 });
            let keyed = format!(
                "prev_comm={name} prev_pid=42 prev_prio=120 prev_state=R+ ==> next_comm=pt main next_pid=7 next_prio=-1"
            );
            let short = format!("        {name}:42 [120] R+ ==> pt main:7 [-1]");
            for (middle, fields) in [
                ("   [003] d..2.  ", &keyed),
                (" (   40) [003] d..2 ", &keyed),
                (" (-------) [003] ", &keyed),
                (" [003]  ", &short),
            ] {
                let text = format!("  {name}-42{middle}12.000345: sched_switch: {fields}");
                let event = Some(SchedEvent::Switch { previous: hog, state: "R+", next: job });
                assert_eq!(
                    parse(&text),
                    Some(Line { current: hog, core: 3, time_ns: 12_000_345_000, event }),
                    "{text}"
                );
            }
            for fields in [
                format!("comm={name} pid=42 prio=120 target_cpu=002"),
                format!("{name}:42 [120] success=1 CPU:002"),
            ] {
                let text = format!("<idle>-0 [000] 1.5: sched_wakeup: {fields}");
                assert_eq!(
                    parse(&text).unwrap().event,
                    Some(SchedEvent::Wake { task: hog, core: 2 }),
                    "{text}"
                );
            }
        }
    }

    #[test]
    fn interrupts_have_their_names() {
        let entry = |event: &'static str| parse(event).unwrap().event.unwrap();
        let device = Interrupt::Device { number: "36", name: "mlx5 comp-0" };
        assert_eq!(
            entry("a-1 [0] 1.0: irq_handler_entry: irq=36 name=mlx5 comp-0"),
            SchedEvent::InterruptEntry(device)
        );
        assert_eq!(
            entry("a-1 [0] 1.0: softirq_entry: vec=3 [action=NET_RX]"),
            SchedEvent::InterruptEntry(Interrupt::Soft("NET_RX"))
        );
        assert_eq!(entry("a-1 [0] 1.0: local_timer_exit: vector=236"), SchedEvent::InterruptExit);
    }
}
