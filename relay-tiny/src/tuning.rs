//! Two requests to Linux that only save memory and time. The relay works the same if they are refused.
#![allow(unsafe_code, reason = "only the C library can be told")]

/// Each of glibc's heaps for threads wastes about 150 KiB and reserves 64 MiB of address space.
/// With four, the threads seldom wait for each other.
pub fn use_few_heaps() {
    #[cfg(all(target_os = "linux", target_env = "gnu"))]
    {
        let is_capped = rustix::process::getrlimit(rustix::process::Resource::As).current.is_some();
        // SAFETY: mallopt takes two integers, and holds the allocator's lock.
        unsafe { libc::mallopt(libc::M_ARENA_MAX, if is_capped { 1 } else { 4 }) };
    }
}

/// Threads that `start` makes do not interrupt the one that wakes them. So a busy gate fills many
/// lanes before any of them runs, and switching between threads is no longer most of the work.
#[cfg(target_os = "linux")]
pub fn with_patient_threads<T>(start: impl FnOnce() -> T) -> T {
    // A policy that the operator chose is left alone.
    let change = |from, to| {
        // SAFETY: both calls concern this thread and use pointers to locals, and zeros are a valid `sched_param`.
        unsafe {
            let (thread, mut policy, mut priority) = (libc::pthread_self(), 0, std::mem::zeroed());
            libc::pthread_getschedparam(thread, &mut policy, &mut priority) == 0
                && policy == from
                && libc::pthread_setschedparam(thread, to, &priority) == 0
        }
    };
    let changed = change(libc::SCHED_OTHER, libc::SCHED_BATCH);
    let started = start();
    if changed {
        change(libc::SCHED_BATCH, libc::SCHED_OTHER);
    }
    started
}

#[cfg(not(target_os = "linux"))]
pub fn with_patient_threads<T>(start: impl FnOnce() -> T) -> T {
    start()
}
