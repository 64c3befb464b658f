fn main() -> std::process::ExitCode {
    funcmon_convert::cli::funcmon(std::env::args_os().collect()).into()
}
