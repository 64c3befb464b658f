fn main() -> std::process::ExitCode {
    funcmon_convert::cli::log2trace(std::env::args_os().collect()).into()
}
