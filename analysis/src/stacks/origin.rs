//! Whose code a frame is: the user's, a library's, or funcmon's own, which no output shows.

use std::collections::BTreeMap;

use log_format::stacks::{Frame, OWN_PACKAGE, STANDARD_LIBRARY};

const PACKAGE_FOLDERS: [&str; 2] = ["/site-packages/", "/dist-packages/"];
/// In the names of the code that `torch.fx` and Inductor write, which the user cannot change.
const GENERATED_BY_TORCH: [&str; 2] = ["<eval_with_key>", "/torchinductor_"];
/// A generated wrapper has the file and first line of the function that it calls, and this before its name.
const WRAPPER_PREFIX: &str = "monitored_";

#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum Origin {
    User,
    /// With the file's path inside the standard library or `site-packages`, such as `torch/optim/adam.py`.
    Library(String),
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct ShownFrame {
    pub frame: Frame,
    pub origin: Origin,
}

impl ShownFrame {
    pub fn is_users(&self) -> bool {
        self.origin == Origin::User
    }

    /// The file, without the folder that a library is installed in.
    pub fn short_file(&self) -> &str {
        match &self.origin {
            Origin::User => &self.frame.file,
            Origin::Library(path) => path,
        }
    }

    /// The name by which the frame's library is imported: `torch`, `threading`.
    pub fn library(&self) -> Option<&str> {
        let Origin::Library(path) = &self.origin else { return None };
        path.trim_start_matches("<frozen ").split(['/', '.', '>']).next()
    }
}

/// The line to change: the innermost of the user's own, or else the innermost.
pub fn where_in(stack: &[ShownFrame]) -> Option<&ShownFrame> {
    stack.iter().find(|frame| frame.is_users()).or(stack.first())
}

/// Where one process has its standard library and funcmon.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Origins {
    standard_library: Option<String>,
    own_packages: Vec<String>,
}

impl Origins {
    /// From the `environment` of the process's header.
    pub fn new(environment: &BTreeMap<String, String>) -> Self {
        let folder =
            |key| environment.get(key).map(|path| path.trim_end_matches('/')).filter(|it| !it.is_empty());
        let own_packages = folder(OWN_PACKAGE).into_iter().flat_map(|package| {
            let parent = package.trim_end_matches(|character| character != '/');
            [format!("{package}/"), format!("{parent}function_monitor/")]
        });
        Self {
            standard_library: folder(STANDARD_LIBRARY).map(|path| format!("{path}/")),
            own_packages: own_packages.collect(),
        }
    }

    /// A stack without funcmon's own frames. Both have the innermost frame first.
    pub fn shown<'a>(&self, stack: impl IntoIterator<Item = &'a Frame>) -> Vec<ShownFrame> {
        let stack = Vec::from_iter(stack);
        let shown = (0..stack.len()).filter(|at| !self.is_own(&stack, *at)).map(|at| stack[at]);
        shown.map(|frame| ShownFrame { frame: frame.clone(), origin: self.of_file(&frame.file) }).collect()
    }

    /// For a frame that is not funcmon's own.
    pub fn of_file(&self, file: &str) -> Origin {
        let in_packages = PACKAGE_FOLDERS.iter().find_map(|folder| Some(file.rsplit_once(folder)?.1));
        let path = in_packages
            .or_else(|| file.strip_prefix(self.standard_library.as_ref()?))
            .or(file.starts_with("<frozen ").then_some(file))
            .or(GENERATED_BY_TORCH.iter().any(|mark| file.contains(mark)).then_some("torch/<generated>"));
        path.map_or(Origin::User, |path| Origin::Library(path.into()))
    }

    /// Whether `stack[at]` is funcmon's. Its neighbours tell a wrapper from a user's function with such a name.
    pub fn is_own(&self, stack: &[&Frame], at: usize) -> bool {
        let frame = stack[at];
        if !frame.function.starts_with(WRAPPER_PREFIX) || self.is_own_file(&frame.file) {
            return self.is_own_file(&frame.file);
        }
        // A wrapper never leaves its first line.
        if stack.get(at + 1).is_some_and(|caller| wraps(caller, frame) && caller.line != frame.line) {
            return false;
        }
        stack[..at].last().is_none_or(|callee| self.is_own_file(&callee.file) || wraps(frame, callee))
    }

    fn is_own_file(&self, file: &str) -> bool {
        let is_launchers =
            |folder: &str| folder.rsplit('/').next().is_some_and(|it| it.starts_with("funcmon-run-"));
        self.own_packages.iter().any(|package| file.starts_with(package))
            || file.strip_suffix("/sitecustomize.py").is_some_and(is_launchers)
    }
}

fn wraps(caller: &Frame, callee: &Frame) -> bool {
    caller.function.strip_prefix(WRAPPER_PREFIX) == callee.function.rsplit('.').next()
        && caller.file == callee.file
        && (caller.line <= callee.line || callee.line == 0)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn shown(stack: &[(&str, u32, &str)]) -> Vec<ShownFrame> {
        let folders = [(STANDARD_LIBRARY, "/py/lib"), (OWN_PACKAGE, "/src/funcmon")];
        let origins = Origins::new(&folders.map(|(key, path)| (key.into(), path.into())).into());
        let frame = |&(file, line, name): &(&str, u32, &str)| Frame {
            file: file.into(),
            line,
            function: name.into(),
        };
        origins.shown(&Vec::from_iter(stack.iter().map(frame)))
    }

    fn lines(stack: &[(&str, u32, &str)]) -> Vec<u32> {
        shown(stack).iter().map(|shown| shown.frame.line).collect()
    }

    #[test]
    fn the_line_to_change_is_outside_all_libraries() {
        let stack = shown(&[
            ("/py/lib/threading.py", 1, "wait"),
            ("/py/lib/site-packages/torch/utils/data.py", 2, "get"),
            ("<frozen importlib._bootstrap>", 3, "load"),
            ("/src/funcmon/torch/_loaders.py", 4, "next"),
            ("/src/function_monitor/_regions.py", 5, "call"),
            ("/tmp/funcmon-run-x1/sitecustomize.py", 6, "start"),
            ("/py/library/train.py", 7, "main"),
            ("/src/funcmon_job.py", 8, "<module>"),
        ]);
        let libraries = Vec::from_iter(stack.iter().map(ShownFrame::library));
        assert_eq!(libraries, [Some("threading"), Some("torch"), Some("importlib"), None, None]);
        assert_eq!(stack[1].short_file(), "torch/utils/data.py");
        assert_eq!(where_in(&stack).unwrap().frame.line, 7);
        assert_eq!(where_in(&stack[..3]).unwrap().frame.line, 1);
    }

    #[test]
    fn code_that_torch_has_generated_is_torchs() {
        let graph = ("<eval_with_key>.3", 1, "forward");
        let stack = shown(&[("/tmp/torchinductor_me/ab/c.py", 2, "call"), graph, ("train.py", 3, "main")]);
        assert_eq!((stack[0].library(), where_in(&stack).unwrap().frame.line), (Some("torch"), 3));
    }

    #[test]
    fn wrappers_are_hidden() {
        let main = ("a.py", 20, "main");
        assert_eq!(lines(&[("a.py", 5, "Net.step"), ("a.py", 3, "monitored_step"), main]), [5, 20]);
        assert_eq!(lines(&[("a.py", 3, "monitored_step"), main]), [20]);
        let resumed = ("/src/funcmon/_resumables.py", 9, "time_resumes");
        assert_eq!(lines(&[("a.py", 5, "items"), resumed, ("a.py", 3, "monitored_items"), main]), [5, 20]);
    }

    #[test]
    fn a_users_function_with_a_wrappers_name_stays() {
        assert_eq!(lines(&[("a.py", 5, "step"), ("a.py", 9, "monitored_step")]), [5, 9]);
        assert_eq!(lines(&[("b.py", 5, "save"), ("a.py", 3, "monitored_step")]), [5, 3]);
        assert_eq!(lines(&[("a.py", 5, "monitored_step"), ("a.py", 3, "monitored_monitored_step")]), [5]);
    }
}
