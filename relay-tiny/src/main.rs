/// A release's own allocator rounds each size up to a power of two, which costs a held poll half as much again.
#[cfg(target_env = "musl")]
#[global_allocator]
static ALLOCATOR: dlmalloc::GlobalDlmalloc = dlmalloc::GlobalDlmalloc;

fn main() -> std::process::ExitCode {
    relay_tiny::cli::main()
}
