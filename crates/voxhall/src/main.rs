//! The `voxhall` command.

mod access;
mod announce;
mod bench;
mod check;
mod compat;
mod keys;
mod logging;
mod model_source;
mod models;
mod output;
mod progress;
mod pull;
mod say;
mod serve;
mod settings;
mod settings_file;
mod startup;
mod table;
mod transcribe;
mod voices;

use std::io::Write;
use std::process::ExitCode;

use anyhow::Result;
use clap::{CommandFactory, Parser, Subcommand};

/// Model code makes and frees a buffer for every layer of every chunk, which the system allocator
/// would turn into page faults.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// A speech server that batches its callers and streams to each in time
#[derive(Parser)]
#[command(version)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Run the HTTP server
    Serve(Box<settings::Settings>),
    /// Speak a text or a book, aloud or into audio files
    Say(Box<say::Arguments>),
    /// Turn recordings into text or subtitles
    Transcribe(transcribe::Arguments),
    /// Confirm that a model speaks intelligibly on this machine
    Check(check::Arguments),
    /// Measure throughput, first audio and gaps
    Bench(bench::Arguments),
    /// List voices, and add, remove and export cloned ones
    Voices(voices::Arguments),
    /// List, find and remove models
    Models(models::Arguments),
    /// Download models ahead of time, and print where they are
    Pull(pull::Arguments),
    /// Print completions for a shell
    Completions { shell: clap_complete::Shell },
}

fn main() -> ExitCode {
    voxhall_text::isolate_espeak();
    voxhall_text::isolate_pdf_reader();
    let command = Cli::parse().command;
    logging::start();
    voxhall_models::install_tls_provider();

    match run(command) {
        Ok(()) => ExitCode::SUCCESS,
        // The reader of a pipe, such as `head`, has all that it wants.
        Err(error) if error.downcast_ref().is_some_and(is_broken_pipe) => ExitCode::SUCCESS,
        Err(error) if logging::is_json() => {
            tracing::error!("{error:#}");
            ExitCode::FAILURE
        }
        Err(error) => {
            eprintln!("error: {error:#}");
            ExitCode::FAILURE
        }
    }
}

fn run(command: Command) -> Result<()> {
    match command {
        Command::Serve(settings) => serve::run(*settings),
        Command::Say(arguments) => say::run(*arguments),
        Command::Transcribe(arguments) => transcribe::run(arguments),
        Command::Check(arguments) => check::run(arguments),
        Command::Bench(arguments) => bench::run(&arguments),
        Command::Voices(arguments) => voices::run(arguments),
        Command::Completions { shell } => {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Cli::command(), "voxhall", &mut script);
            Ok(std::io::stdout().write_all(&script)?)
        }
        Command::Models(arguments) => models::run(arguments),
        Command::Pull(arguments) => pull::run(arguments),
    }
}

fn is_broken_pipe(error: &std::io::Error) -> bool {
    error.kind() == std::io::ErrorKind::BrokenPipe
}
