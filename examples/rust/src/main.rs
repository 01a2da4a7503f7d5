fn main() -> std::process::ExitCode {
    wireup_cli::main_with(mesh::protocols())
}
