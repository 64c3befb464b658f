use std::fs::File;
use std::io::Read;
use std::net::{TcpListener, TcpStream};
use std::os::unix::net::{UnixListener, UnixStream};
use std::process::{Command, Stdio};
use std::sync::mpsc;
use std::time::{Duration, Instant};

use super::*;
use crate::sys::usage::thread_id;

fn start(work: impl FnOnce() + Send + 'static) -> SleepSite {
    let (sender, receiver) = mpsc::channel();
    std::thread::spawn(move || {
        sender.send(thread_id()).unwrap();
        work();
    });
    SleepSite::new(receiver.recv().unwrap())
}

fn assert_comes_to(site: &mut SleepSite, text: Option<&str>) {
    let expected = text.map(|text| Sleep { waiting_on: Some(text.into()), ..Sleep::default() });
    let start = Instant::now();
    while let seen = site.look()
        && seen != expected
    {
        assert!(start.elapsed() < Duration::from_secs(30), "{seen:?} is not {expected:?}");
        std::thread::sleep(Duration::from_millis(1));
    }
}

#[test]
fn a_threads_name_cannot_pass_for_its_state() {
    assert_eq!(state(b"12 (a) D (\xff) S 1 12 12 0"), Some(b'S'));
    assert_eq!(state(b""), None);
}

#[test]
fn it_follows_a_thread_from_sleep_to_sleep_and_to_its_end() {
    let (mut reader, writer) = std::io::pipe().unwrap();
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = listener.local_addr().unwrap();
    let (sender, receiver) = mpsc::channel::<()>();
    let mut site = start(move || {
        _ = reader.read(&mut [0]);
        _ = listener.accept().unwrap().0.read(&mut [0]);
        _ = receiver.recv();
    });
    assert_comes_to(&mut site, Some("read from a pipe"));
    drop(writer);
    assert_comes_to(&mut site, Some(&format!("accept4 on the socket at {address}")));
    let client = TcpStream::connect(address).unwrap();
    assert_comes_to(&mut site, Some(&format!("recvfrom on the socket to {}", client.local_addr().unwrap())));
    drop(client);
    assert_comes_to(&mut site, Some("futex (a lock, queue or event)"));
    drop(sender);
    assert_comes_to(&mut site, None);
    assert_eq!(SleepSite::new(thread_id()).look(), None);
}

#[test]
fn paths_and_children_are_named() {
    let folder = tempfile::tempdir().unwrap();
    // Longer than one piece.
    let (fifo, socket) = (folder.path().join("f".repeat(255)), folder.path().join("socket"));
    nix::unistd::mkfifo(&fifo, nix::sys::stat::Mode::S_IRWXU).unwrap();
    let listener = UnixListener::bind(&socket).unwrap();
    let mut client = UnixStream::connect(&socket).unwrap();
    let mut child = Command::new("cat").stdin(Stdio::piped()).spawn().unwrap();
    let (path, input, pid) = (fifo.clone(), child.stdin.take(), child.id());
    let mut site = start(move || {
        _ = File::open(path).unwrap().read(&mut [0]);
        _ = client.read(&mut [0]);
        _ = child.wait();
    });
    assert_comes_to(&mut site, Some(&format!("openat of {}", fifo.display())));
    let writer = File::create(&fifo).unwrap();
    assert_comes_to(&mut site, Some(&format!("read from {}", fifo.display())));
    drop(writer);
    assert_comes_to(&mut site, Some(&format!("recvfrom on the socket to {}", socket.display())));
    drop(listener);
    assert_comes_to(&mut site, Some(&format!("wait4 for the process {pid}")));
    drop(input);
}

#[test]
fn wild_arguments_leave_the_calls_name() {
    let explain = |line: String| {
        let call = SystemCall::parse(line.as_bytes()).unwrap().explain(thread_id());
        (call.name, call.objects.len())
    };
    for word in ["0x1", "0xffffffffffffffff", "0x7fffffff"] {
        assert_eq!(explain(format!("{} 0x0 {word}", libc::SYS_openat)), ("openat".into(), 0));
        assert_eq!(explain(format!("{} {word} 0x1", libc::SYS_ppoll)), ("ppoll".into(), 0));
        assert_eq!(explain(format!("{} {word} 0x1", libc::SYS_pselect6)), ("pselect6".into(), 0));
    }
    assert_eq!(explain("-1 0x7ffd 0x55".into()), ("a page fault".into(), 0));
    assert_eq!(explain("9999".into()), ("system call 9999".into(), 0));
    assert!(SystemCall::parse(b"running\n").is_none());
}
