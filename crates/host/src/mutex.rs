//! Locks between threads.

use std::sync::{Mutex, MutexGuard, PoisonError};

/// For what a panic cannot leave half changed, so it takes no notice of one.
pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
