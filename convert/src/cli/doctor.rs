//! `funcmon doctor`

use std::io::Write;

use super::console;
use crate::doctor;

#[derive(clap::Args)]
#[command(after_help = "Run it where the job runs: in its container, as its user, with its variables.

Examples:
  funcmon doctor
  srun funcmon doctor --json")]
pub struct DoctorArgs {
    /// Print the findings as JSON
    #[arg(long)]
    json: bool,
}

pub fn run(arguments: DoctorArgs) -> super::Outcome {
    let diagnosis = host::doctor::diagnose();
    let mut out = std::io::stdout().lock();
    if arguments.json {
        writeln!(out, "{}", serde_json::to_string_pretty(&diagnosis)?)?;
    } else {
        let colour = console::wants_colour(&out);
        doctor::write(&mut out, &diagnosis, colour)?;
    }
    Ok(super::SUCCESS)
}
