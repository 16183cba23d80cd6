fn main() -> std::process::ExitCode {
    control::main()
}
