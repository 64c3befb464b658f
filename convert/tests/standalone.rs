//! What only the stand-alone binary can do. The tests of the wheel cover all that both have in common.

use std::process::Command;

#[test]
fn a_job_gets_sigpipe_and_sigxfsz_as_the_launcher_got_them() {
    let folder = tempfile::tempdir().unwrap();
    let launcher = [env!("CARGO_BIN_EXE_funcmon"), "run", "-o", "logs", "--"];
    for set_up in ["true", "trap '' PIPE", "trap '' XFSZ"] {
        let ignored = |prefix: &[&str]| {
            let script = format!(r#"{set_up}; exec "$@" grep SigIgn /proc/self/status"#);
            let output =
                Command::new("sh").args(["-c", &script, "sh"]).args(prefix).current_dir(&folder).output();
            String::from_utf8(output.unwrap().stdout).unwrap()
        };
        assert!(ignored(&[]).starts_with("SigIgn"));
        assert_eq!(ignored(&launcher), ignored(&[]), "{set_up}");
    }
}
