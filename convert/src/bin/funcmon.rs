// SAFETY: the section holds C functions that run before `main`, and this one only makes system calls.
#[unsafe(link_section = ".init_array")]
#[used]
static BEFORE_MAIN: extern "C" fn() = funcmon_convert::cli::note_ignored_signals;

fn main() -> std::process::ExitCode {
    funcmon_convert::cli::funcmon(std::env::args_os().collect()).into()
}
