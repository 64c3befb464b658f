//! `funcmon completions`

use std::io::Write;

use clap::CommandFactory;

#[derive(clap::Args)]
#[command(after_help = "Examples:
  source <(funcmon completions bash)
  funcmon completions zsh > ~/.zfunc/_funcmon
  funcmon completions fish > ~/.config/fish/completions/funcmon.fish")]
pub struct CompletionsArgs {
    shell: clap_complete::Shell,
}

pub fn run(arguments: CompletionsArgs) -> super::Outcome {
    let mut script = Vec::new();
    clap_complete::generate(arguments.shell, &mut super::FuncmonArgs::command(), "funcmon", &mut script);
    std::io::stdout().write_all(&script)?;
    Ok(super::SUCCESS)
}
