//! The sessions of one node: a bounded number, one for a thread at most, kept warm between turns.

use std::{
    cell::RefCell,
    collections::HashSet,
    path::PathBuf,
    rc::Rc,
    sync::Arc,
    time::{Duration, Instant},
};

use indexmap::IndexMap;
use tokio::sync::{Notify, OwnedSemaphorePermit, Semaphore};

use super::{Setup, folders::Folder, session::Session, watch::Watch};

pub struct Pool {
    pub setup: Arc<Setup>,
    seats: Arc<Semaphore>,
    /// By their thread's folder, the longest idle first.
    idle: RefCell<IndexMap<PathBuf, (Session, Instant)>>,
    held: RefCell<HashSet<PathBuf>>,
    released: Notify,
    pub watch: Watch,
}

/// The sole use of a thread's folder and session. The session that it has when it is dropped stays warm.
pub struct Hold<'a> {
    pool: &'a Pool,
    key: PathBuf,
    pub session: Option<Session>,
}

impl Pool {
    pub fn new(setup: Arc<Setup>) -> Rc<Self> {
        Rc::new(Self {
            seats: Semaphore::new(setup.config.max_sessions.min(Semaphore::MAX_PERMITS)).into(),
            idle: RefCell::default(),
            held: RefCell::default(),
            released: Notify::new(),
            watch: Watch::default(),
            setup,
        })
    }

    /// It waits while a cancelled turn of the thread winds down.
    pub async fn hold(&self, folder: &Folder) -> Hold<'_> {
        let key = folder.path.clone();
        while !self.held.borrow_mut().insert(key.clone()) {
            self.released.notified().await;
        }
        let session = self.idle.borrow_mut().shift_remove(&key).map(|(session, _)| session);
        Hold { pool: self, key, session }
    }

    /// Room for one more process. The session that has been idle longest makes way.
    pub async fn seat(&self) -> OwnedSemaphorePermit {
        loop {
            if let Ok(seat) = self.seats.clone().try_acquire_owned() {
                return seat;
            }
            if self.idle.borrow_mut().shift_remove_index(0).is_none() {
                self.released.notified().await;
            }
        }
    }

    /// Ends the sessions that have been idle for too long, or are past a limit.
    pub async fn keep_watch(self: Rc<Self>) {
        let config = &self.setup.config;
        let expire = async {
            loop {
                tokio::time::sleep(Duration::from_secs(1)).await;
                self.idle.borrow_mut().retain(|_, (_, since)| since.elapsed() < config.keep_warm);
            }
        };
        tokio::join!(expire, self.watch.limit_memory(config.max_memory.as_u64()), self.watch.limit_disk());
    }
}

impl Drop for Hold<'_> {
    fn drop(&mut self) {
        self.pool.held.borrow_mut().remove(&self.key);
        if let Some(session) = self.session.take() {
            self.pool.idle.borrow_mut().insert(self.key.clone(), (session, Instant::now()));
        }
        self.pool.released.notify_waiters();
    }
}
