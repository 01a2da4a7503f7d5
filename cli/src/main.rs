//! The `wireup` command.

fn main() -> std::process::ExitCode {
    wireup_cli::main()
}
