//! Why a connection's task was woken, so that it polls no more than it must.

use std::cell::Cell;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::task::{Wake, Waker};

/// The waker of hyper and all that runs within it. A wake that did not ring it is the lane's.
pub struct Bell {
    task: Waker,
    is_ringing: AtomicBool,
}

impl Bell {
    /// It starts out ringing, for the first poll.
    pub fn for_task(task: Waker) -> Arc<Self> {
        Arc::new(Self { task, is_ringing: true.into() })
    }

    pub fn is_ringing(&self) -> bool {
        self.is_ringing.load(SeqCst)
    }

    pub fn take_ring(&self) -> bool {
        self.is_ringing() && self.is_ringing.swap(false, SeqCst)
    }
}

impl Wake for Bell {
    fn wake(self: Arc<Self>) {
        self.wake_by_ref();
    }

    fn wake_by_ref(self: &Arc<Self>) {
        self.is_ringing.store(true, SeqCst);
        self.task.wake_by_ref();
    }
}

thread_local! {
    static IS_NEW: Cell<bool> = const { Cell::new(true) };
}

/// Call it before each poll of a connection, and when a stream starts.
pub fn begin() {
    IS_NEW.set(true);
}

/// True once after each `begin`. hyper polls a body three times for each chunk, and only the first can find anything
/// new: whatever happens later wakes the task again.
pub fn is_new() -> bool {
    IS_NEW.replace(false)
}
