//! A stack as a few lines for people: the user's frames, with libraries' frames and recursion folded.

use analysis::format::{counted, few};
use analysis::stacks::origin::ShownFrame;

/// How many inner frames are shown of a stack that is all libraries'.
const INNER_LIBRARY_FRAMES: usize = 8;
/// The most lines that a recursion's cycle may have.
const LONGEST_CYCLE: usize = 6;
/// A stack with more lines loses some from its middle.
const MOST_LINES: usize = 24;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct StackLine {
    /// Plain text, which may hold anything that a user wrote.
    pub text: String,
    /// Whether it is one frame of the user's own code.
    pub is_users: bool,
    frames: usize,
}

/// `train.py:41 (post)`, or `torch/optim/adam.py:93 (step)` for a library's.
pub fn frame(shown: &ShownFrame) -> String {
    match shown.frame.line {
        0 => format!("{} ({})", shown.short_file(), shown.frame.function),
        line => format!("{}:{line} ({})", shown.short_file(), shown.frame.function),
    }
}

/// Innermost first, as `stack` is.
pub fn lines(stack: &[ShownFrame]) -> Vec<StackLine> {
    let mut lines = fold_recursion(&fold_libraries(stack));
    if lines.len() > MOST_LINES {
        let middle = MOST_LINES / 3 * 2..lines.len() - MOST_LINES / 3 + 1;
        let frames = frames_in(&lines[middle.clone()]);
        lines.splice(middle, [folded(frames, "more")]);
    }
    lines
}

/// The innermost frame stays, and so does the library's function through which the user's code got there.
fn fold_libraries(stack: &[ShownFrame]) -> Vec<StackLine> {
    let inner = stack.iter().position(ShownFrame::is_users);
    let stays = |at: usize| match inner {
        Some(inner) => at == 0 || at + 1 == inner || stack[at].is_users(),
        None => at < INNER_LIBRARY_FRAMES,
    };
    let positions = Vec::from_iter(0..stack.len());
    let line = |run: &[usize]| match *run {
        [at] => StackLine { text: frame(&stack[at]), is_users: stack[at].is_users(), frames: 1 },
        _ => {
            let mut seen = foldhash::HashSet::default();
            let libraries =
                run.iter().filter_map(|at| stack[*at].library()).filter(|name| seen.insert(*name));
            folded(run.len(), &format!("in {}", few(libraries.map(String::from))))
        }
    };
    positions.chunk_by(|one, next| !stays(*one) && !stays(*next)).map(line).collect()
}

fn fold_recursion(mut rest: &[StackLine]) -> Vec<StackLine> {
    let mut lines = Vec::new();
    while !rest.is_empty() {
        let turns = |length: usize| rest.chunks_exact(length).take_while(|it| **it == rest[..length]).count();
        let cycle = (1..=LONGEST_CYCLE).map(|length| (length, turns(length))).find(|(_, turns)| *turns > 3);
        let (length, turns) = cycle.unwrap_or((1, 1));
        lines.extend_from_slice(&rest[..length]);
        if turns > 1 {
            lines.push(folded(frames_in(&rest[length..length * turns]), "more of this recursion"));
        }
        rest = &rest[length * turns..];
    }
    lines
}

fn frames_in(lines: &[StackLine]) -> usize {
    lines.iter().map(|line| line.frames).sum()
}

fn folded(frames: usize, which: &str) -> StackLine {
    StackLine { text: format!("... {} {which}", counted(frames as u64, "frame")), is_users: false, frames }
}

#[cfg(test)]
mod tests {
    use analysis::stacks::origin::Origins;
    use log_format::stacks::Frame;

    use super::*;

    /// Files with a folder are libraries'.
    fn texts<'a>(stack: impl IntoIterator<Item = (&'a str, u32)>) -> Vec<String> {
        let frame = |(file, line): (&str, u32)| {
            let file = if file.contains('/') { format!("/site-packages/{file}") } else { file.into() };
            Frame { file, line, function: "f".into() }
        };
        let stack = Origins::default().shown(&Vec::from_iter(stack.into_iter().map(frame)));
        lines(&stack).into_iter().map(|line| line.text).collect()
    }

    #[test]
    fn libraries_are_folded_but_for_the_way_in_and_the_innermost_frame() {
        let files =
            ["ssl/a.py", "http/b.py", "urllib3/c.py", "requests/d.py", "me.py", "torch/e.py", "torch/f.py"];
        let expected = [
            "ssl/a.py (f)",
            "... 2 frames in http and urllib3",
            "requests/d.py:3 (f)",
            "me.py:4 (f)",
            "... 2 frames in torch",
        ];
        assert_eq!(texts(files.into_iter().zip(0..)), expected);
        assert_eq!(
            texts((1..=20).map(|line| ("vllm/a.py", line)))[7..],
            ["vllm/a.py:8 (f)", "... 12 frames in vllm"]
        );
        assert!(texts([]).is_empty());
    }

    #[test]
    fn a_deep_stack_stays_short() {
        let recursion = (0..500).map(|depth| ("me.py", 1 + depth % 2)).chain([("me.py", 9)]);
        let expected = ["me.py:1 (f)", "me.py:2 (f)", "... 498 frames more of this recursion", "me.py:9 (f)"];
        assert_eq!(texts(recursion), expected);
        let long = texts((1..=100).map(|line| ("me.py", line)));
        assert_eq!((long.len(), &*long[16], &*long[23]), (MOST_LINES, "... 77 frames more", "me.py:100 (f)"));
    }
}
