//! Groups the threads of many processes by their stacks, and puts the odd one first.

use foldhash::HashMap;
use log_format::stacks::{Dump, DumpedThread};

use super::origin::{Origins, ShownFrame};

/// Where a rank waits for the others.
const COLLECTIVES: [&str; 2] = ["torch/distributed/", "torch/nn/parallel/"];

pub struct DumpedProcess<'a> {
    pub host: &'a str,
    pub pid: u32,
    /// A worker has its parent's.
    pub rank: Option<i64>,
    pub worker: bool,
    pub origins: Origins,
    pub dump: &'a Dump,
}

#[derive(Clone, Copy)]
pub struct Member<'a> {
    pub process: &'a DumpedProcess<'a>,
    pub thread: &'a DumpedThread,
}

/// Threads that stand at the same lines, wherever their libraries are installed.
pub struct StackGroup<'a> {
    /// Innermost first. Empty for the threads that have no frames to show.
    pub stack: Vec<ShownFrame>,
    /// By rank, host and id.
    pub members: Vec<Member<'a>>,
}

/// The ranks' main threads come first, then those of launchers and the like, and then all other threads. Within
/// each of these, a smaller group is odder, unless it only waits for the other ranks.
pub fn group<'a>(processes: &'a [DumpedProcess<'a>]) -> Vec<StackGroup<'a>> {
    let threads = |process: &'a DumpedProcess| {
        process.dump.threads.iter().map(move |thread| Member { process, thread })
    };
    let mut members = Vec::from_iter(processes.iter().flat_map(threads));
    members.sort_by_key(|Member { process, thread }| (process.rank, process.host, process.pid, thread.tid));
    let (mut groups, mut positions) = (Vec::new(), HashMap::default());
    for member in members {
        let frames = member.thread.stack.iter().filter_map(|at| member.process.dump.frames.get(*at as usize));
        let stack = member.process.origins.shown(frames);
        let place = |it: &ShownFrame| (it.short_file().to_owned(), it.frame.line, it.frame.function.clone());
        let position = *positions.entry(Vec::from_iter(stack.iter().map(place))).or_insert_with(|| {
            groups.push(StackGroup { stack, members: Vec::new() });
            groups.len() - 1
        });
        groups[position].members.push(member);
    }
    groups.sort_by_cached_key(|group| {
        let standing = group.members.iter().map(Member::standing).min();
        let is_all_libraries = !group.stack.iter().any(ShownFrame::is_users);
        (group.stack.is_empty(), standing, group.is_in_a_collective(), is_all_libraries, group.members.len())
    });
    groups
}

#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum Standing {
    MainThreadOfRank,
    MainThread,
    HolderOfGil,
    Other,
}

impl Member<'_> {
    fn standing(&self) -> Standing {
        let is_main = self.thread.tid == self.process.pid && !self.process.worker;
        match self.process.rank {
            Some(_) if is_main => Standing::MainThreadOfRank,
            None if is_main => Standing::MainThread,
            _ if self.thread.holds_gil => Standing::HolderOfGil,
            _ => Standing::Other,
        }
    }
}

impl StackGroup<'_> {
    fn is_in_a_collective(&self) -> bool {
        self.stack
            .first()
            .is_some_and(|frame| COLLECTIVES.iter().any(|path| frame.short_file().starts_with(path)))
    }
}

#[cfg(test)]
mod tests {
    use log_format::stacks::Frame;

    use super::*;

    /// Each process has its rank, and for each thread its innermost file. Gives each group's thread ids.
    fn grouped(processes: &[(Option<i64>, &[&str])]) -> Vec<Vec<u32>> {
        let dump = |(pid, (_, files)): (u32, &(_, &[&str]))| {
            let frame = |file: &&str| Frame { file: file.to_string(), line: 1, function: "f".into() };
            let thread =
                |at: u32| DumpedThread { tid: pid + at, stack: vec![at + 1, 0, 99], ..Default::default() };
            let frames = ["train.py"].iter().chain(*files).map(frame).collect();
            Dump { at_ns: 0, frames, threads: (0..files.len() as u32).map(thread).collect() }
        };
        let dumps = Vec::from_iter((0..).step_by(10).zip(processes).map(dump));
        let processes = Vec::from_iter(dumps.iter().zip(processes).map(|(dump, &(rank, _))| {
            let (pid, origins) = (dump.threads[0].tid, Origins::default());
            DumpedProcess { host: "a", pid, rank, worker: false, origins, dump }
        }));
        group(&processes).iter().map(|group| group.members.iter().map(|it| it.thread.tid).collect()).collect()
    }

    #[test]
    fn the_odd_rank_comes_before_the_others_the_launcher_and_lone_helpers() {
        let groups = grouped(&[
            (None, &["launch.py"]),
            (Some(0), &["/a/site-packages/torch/autograd.py", "progress.py"]),
            (Some(1), &["/b/site-packages/torch/autograd.py"]),
            (Some(2), &["load.py"]),
        ]);
        assert_eq!(groups, [vec![30], vec![10, 20], vec![0], vec![11]]);
    }

    #[test]
    fn a_rank_that_waits_for_the_others_is_not_the_odd_one() {
        let waits = "/a/site-packages/torch/distributed/distributed_c10d.py";
        let groups = grouped(&[(Some(0), &[waits]), (Some(1), &["load.py"]), (Some(2), &["load.py"])]);
        assert_eq!(groups, [vec![10, 20], vec![0]]);
    }
}
