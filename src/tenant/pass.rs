//! How a revocation reaches the streams that are already open.

use std::{
    pin::Pin,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
    task::{Context, Waker},
};

use tokio::sync::{Notify, futures::OwnedNotified};

/// Shared by all requests with one credential. Once withdrawn, it stays so.
#[derive(Clone, Default)]
pub struct Pass(Arc<State>);

#[derive(Default)]
struct State {
    withdrawn: AtomicBool,
    watchers: Arc<Notify>,
}

impl Pass {
    pub fn is_withdrawn(&self) -> bool {
        self.0.withdrawn.load(Ordering::SeqCst)
    }

    pub(super) fn withdraw(&self) {
        self.0.withdrawn.store(true, Ordering::SeqCst);
        self.0.watchers.notify_waiters();
    }

    pub fn watch(self) -> PassWatch {
        PassWatch { notified: Box::pin(self.0.watchers.clone().notified_owned()), pass: self, waker: None }
    }
}

pub struct PassWatch {
    pass: Pass,
    notified: Pin<Box<OwnedNotified>>,
    waker: Option<Waker>,
}

impl PassWatch {
    /// If it is not withdrawn, the task is woken when it is. A stream asks for each token, so the lock that all
    /// watchers share is only taken for a new waker.
    pub fn is_withdrawn(&mut self, cx: &mut Context<'_>) -> bool {
        if self.waker.as_ref().is_none_or(|known| !known.will_wake(cx.waker())) {
            self.waker = Some(cx.waker().clone());
            _ = self.notified.as_mut().poll(cx);
        }
        self.pass.is_withdrawn()
    }
}
