//! `funcmon run --ftrace`: records the scheduler in an ftrace instance of its own, which changes nothing for others.

use std::fs::{self, File, OpenOptions};
use std::io::{BufWriter, ErrorKind, Read, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};
use std::sync::mpsc::{Receiver, RecvTimeoutError, Sender, channel};
use std::thread::JoinHandle;
use std::time::Duration;

use analysis::profiles::ftrace::line::VECTORS;
use anyhow::{Context, Result, anyhow, bail};
use nix::sys::signal::{SigSet, SigmaskHow};

const MOUNTS: [&str; 2] = ["/sys/kernel/tracing", "/sys/kernel/debug/tracing"];
const PREFIX: &str = "funcmon-";
const NEEDED_EVENTS: [&str; 2] = ["sched/sched_switch", "sched/sched_wakeup"];
const OTHER_EVENTS: [&str; 6] = [
    "sched/sched_wakeup_new",
    "sched/sched_migrate_task",
    "irq/irq_handler_entry",
    "irq/irq_handler_exit",
    "irq/softirq_entry",
    "irq/softirq_exit",
];
/// A launcher for which one of these is not 0 is not the first of its host.
const LOCAL_TASK_NUMBERS: [&str; 3] = ["SLURM_LOCALID", "OMPI_COMM_WORLD_LOCAL_RANK", "MPI_LOCALRANKID"];
/// A core's buffer of 1.4 MB holds about 25,000 events.
const POLL_INTERVAL: Duration = Duration::from_millis(50);

pub struct FtraceRecorder {
    path: PathBuf,
    stop: Sender<()>,
    copier: JoinHandle<Result<()>>,
}

impl FtraceRecorder {
    /// One recording has all of a host's cores, so of several launchers there only the first makes one.
    pub fn is_first_local_task() -> bool {
        LOCAL_TASK_NUMBERS.into_iter().find_map(std::env::var_os).is_none_or(|number| number == "0")
    }

    /// Records to a new file in `folder`, until that has `max_bytes`. The error says what is needed.
    pub fn start(folder: &Path, max_bytes: u64) -> Result<Self> {
        let stamp = format!("{}_{}", std::process::id(), chrono::Utc::now().timestamp_millis());
        let instance = TraceInstance::make(&stamp)?;
        let host = nix::unistd::gethostname().unwrap_or_default().to_string_lossy().replace('/', "_");
        let path = folder.join(format!("ftrace_{host}_{stamp}.txt"));
        let file = fs::create_dir_all(folder)
            .and_then(|()| OpenOptions::new().write(true).create_new(true).mode(0o640).open(&path))
            .with_context(|| format!("cannot write {}", path.display()))?;
        let (stop, stopped) = channel();
        // The launcher waits for the job's signals on its main thread, and no other may take them.
        let old_mask = SigSet::all().thread_swap_mask(SigmaskHow::SIG_BLOCK)?;
        let copier = std::thread::Builder::new()
            .name("funcmon-ftrace".into())
            .spawn(move || instance.copy(file, max_bytes, &stopped));
        old_mask.thread_set_mask()?;
        Ok(Self { path, stop, copier: copier? })
    }

    /// Gives the recording, and why it ended early if it did.
    pub fn finish(self) -> (PathBuf, Option<String>) {
        drop(self.stop);
        let outcome = self.copier.join().unwrap_or_else(|_| Err(anyhow!("its thread failed")));
        (self.path, outcome.err().map(|error| format!("the ftrace recording ends early: {error:#}")))
    }
}

/// The fields are dropped in this order: the kernel removes no instance whose files are open.
struct TraceInstance {
    pipe: File,
    /// When this is closed, even by SIGKILL, the kernel stops the instance and frees its buffers.
    _free_buffer: File,
    folder: InstanceDir,
}

struct InstanceDir(PathBuf);

impl TraceInstance {
    fn make(stamp: &str) -> Result<Self> {
        let remedy = "it needs root, and in a container also --privileged and --pid=host";
        let mounted = |instances: &PathBuf| {
            !instances.metadata().is_err_and(|error| error.kind() == ErrorKind::NotFound)
        };
        let instances = MOUNTS.into_iter().map(|mount| Path::new(mount).join("instances")).find(mounted);
        let instances = instances.with_context(|| {
            format!("tracefs is not mounted; run `mount -t tracefs nodev {}`; {remedy}", MOUNTS[0])
        })?;
        remove_stale_instances(&instances);
        let path = instances.join(format!("{PREFIX}{stamp}"));
        fs::create_dir(&path).map_err(|error| {
            anyhow!("cannot make an instance in {} ({error}); {remedy}", instances.display())
        })?;
        Self::set_up(InstanceDir(path)).map_err(|error| anyhow!("{error:#}; {remedy}"))
    }

    fn set_up(folder: InstanceDir) -> Result<Self> {
        let free_buffer = OpenOptions::new().write(true).open(folder.0.join("free_buffer"))?;
        let pipe =
            OpenOptions::new().read(true).custom_flags(libc::O_NONBLOCK).open(folder.0.join("trace_pipe"))?;
        let instance = Self { pipe, _free_buffer: free_buffer, folder };
        // An instance starts with the options of the system's own buffer, and these would change the text.
        for option in ["latency-format", "raw", "hex", "bin", "fields", "stacktrace", "userstacktrace"] {
            let _ = instance.set(&format!("options/{option}"), "0");
        }
        for (file, value) in [
            ("tracing_on", "0"),
            ("options/context-info", "1"),
            ("options/disable_on_free", "1"),
            ("trace_clock", "mono_raw"),
        ] {
            instance.set(file, value)?;
        }
        let enable = |event: &str| instance.set(&format!("events/{event}/enable"), "1");
        NEEDED_EVENTS.into_iter().try_for_each(enable)?;
        let vectors = VECTORS
            .iter()
            .flat_map(|name| ["entry", "exit"].map(|edge| format!("irq_vectors/{name}_{edge}")));
        OTHER_EVENTS.map(String::from).into_iter().chain(vectors).for_each(|event| _ = enable(&event));
        instance.set("tracing_on", "1")?;
        Ok(instance)
    }

    fn set(&self, file: &str, value: &str) -> Result<()> {
        let opened = OpenOptions::new().write(true).open(self.folder.0.join(file));
        opened
            .and_then(|mut opened| opened.write_all(value.as_bytes()))
            .with_context(|| format!("cannot set {file} to {value}"))
    }

    fn copy(self, file: File, max_bytes: u64, stopped: &Receiver<()>) -> Result<()> {
        let mut out = BufWriter::with_capacity(256 << 10, file);
        writeln!(out, "# tracer: nop\n# trace_clock: mono_raw")?;
        let (mut block, mut written, mut ending) = ([0; 16 << 10], 0, false);
        loop {
            // The kernel gives whole lines.
            let length = match (&self.pipe).read(&mut block) {
                Err(error) if matches!(error.kind(), ErrorKind::WouldBlock | ErrorKind::Interrupted) => 0,
                result => result?,
            };
            written += length as u64;
            if written > max_bytes {
                out.flush()?;
                bail!("it reached the size of FUNCMON_MAX_LOG_MB");
            }
            out.write_all(&block[..length])?;
            if length == 0 {
                out.flush()?;
                if ending {
                    return Ok(());
                }
            }
            let pause = if length == 0 { POLL_INTERVAL } else { Duration::ZERO };
            if !ending && stopped.recv_timeout(pause) != Err(RecvTimeoutError::Timeout) {
                self.set("tracing_on", "0")?;
                ending = true;
            }
        }
    }
}

impl Drop for InstanceDir {
    fn drop(&mut self) {
        let _ = fs::remove_dir(&self.0);
    }
}

/// A launcher that was killed leaves its instance, stopped. The kernel refuses to remove one that is in use.
fn remove_stale_instances(instances: &Path) {
    for entry in fs::read_dir(instances).into_iter().flatten().flatten() {
        let stamp = entry
            .file_name()
            .to_str()
            .and_then(|name| name.strip_prefix(PREFIX)?.split_once('_')?.1.parse::<u64>().ok());
        if stamp.is_some()
            && fs::read(entry.path().join("tracing_on")).is_ok_and(|state| state.starts_with(b"0"))
        {
            let _ = fs::remove_dir(entry.path());
        }
    }
}
