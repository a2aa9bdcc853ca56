//! Gives freed memory back to the system, which glibc by itself seldom does. Other C libraries need no help.

use std::convert::Infallible;
use std::time::Duration;

const TRIM_INTERVAL: Duration = Duration::from_secs(15);

/// Makes glibc map each large block by itself from now on, so that freeing one returns it.
///
/// By default, freeing such a block raises that threshold. The next ones then come from a thread's heap and stay there.
#[cfg_attr(target_env = "gnu", expect(unsafe_code))]
pub fn return_large_blocks_when_freed() {
    #[cfg(target_env = "gnu")]
    // SAFETY: this only sets tuning values, under the allocator's lock.
    unsafe {
        libc::mallopt(libc::M_MMAP_THRESHOLD, 1 << 20);
        libc::mallopt(libc::M_TRIM_THRESHOLD, 512 << 10);
    }
}

/// Returns the free pages in the middle of the heaps too, where one small block keeps all below it.
pub async fn keep_trimmed() -> Infallible {
    return_large_blocks_when_freed();
    loop {
        tokio::time::sleep(TRIM_INTERVAL).await;
        crate::tasks::aside(trim).await;
    }
}

/// For a small process, where the heap that glibc gives each thread would be a large part.
#[cfg_attr(target_env = "gnu", expect(unsafe_code))]
pub fn use_one_arena() {
    #[cfg(target_env = "gnu")]
    // SAFETY: this only sets a tuning value, under the allocator's lock.
    unsafe {
        libc::mallopt(libc::M_ARENA_MAX, 1);
    }
}

/// Returns the free pages now.
#[cfg_attr(target_env = "gnu", expect(unsafe_code))]
pub fn trim() {
    #[cfg(target_env = "gnu")]
    // SAFETY: this touches only free blocks, under the allocator's locks.
    unsafe {
        libc::malloc_trim(0);
    }
}
