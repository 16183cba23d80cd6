fn main() -> std::process::ExitCode {
    relay_tiny::cli::main()
}
