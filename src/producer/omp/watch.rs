//! Ends the agents that hold too much memory or disk. bubblewrap limits neither, and an unprivileged turnd has no
//! cgroup or quota to hand out, so it looks.

use std::{
    cell::RefCell,
    collections::HashMap,
    path::{Path, PathBuf},
    process::Command,
    rc::{Rc, Weak},
    time::{Duration, Instant},
};

use anyhow::{Context, Result};
use tokio::time::sleep;

use super::{folders::blocking, process::Group};

const MEMORY_EVERY: Duration = Duration::from_millis(500);
/// The shortest pause between two looks at the disk. Large workspaces lengthen it.
const DISK_EVERY: Duration = Duration::from_secs(2);

#[derive(Clone, Copy)]
pub enum Limit {
    Memory,
    Disk,
}

#[derive(Clone)]
struct Watched {
    group: Weak<Group>,
    folder: PathBuf,
    disk_bytes: u64,
}

#[derive(Default)]
pub struct Watch(RefCell<Vec<Watched>>);

impl Watch {
    /// Watches the group for as long as it lives. Its thread's folder may grow to `disk_bytes`.
    pub fn add(&self, group: &Rc<Group>, folder: PathBuf, disk_bytes: u64) {
        self.0.borrow_mut().push(Watched { group: Rc::downgrade(group), folder, disk_bytes });
    }

    fn living(&self) -> Vec<Watched> {
        self.0.borrow_mut().retain(|it| it.group.strong_count() > 0);
        self.0.borrow().clone()
    }

    pub async fn limit_memory(&self, limit: u64) {
        loop {
            sleep(MEMORY_EVERY).await;
            let groups: Vec<_> = self.living().iter().filter_map(|it| it.group.upgrade()).collect();
            if groups.is_empty() {
                continue;
            }
            let ids: Vec<_> = groups.iter().map(|group| group.id).collect();
            let held = blocking(move || Ok(memory_of(&ids))).await.unwrap_or_default();
            for (group, _) in groups.iter().zip(held).filter(|(_, bytes)| *bytes > limit) {
                group.kill_for(Limit::Memory);
            }
        }
    }

    pub async fn limit_disk(&self) {
        loop {
            let began = Instant::now();
            for Watched { group, folder, disk_bytes } in self.living() {
                if blocking(move || disk_of(&folder)).await.is_ok_and(|bytes| bytes > disk_bytes)
                    && let Some(group) = group.upgrade()
                {
                    group.kill_for(Limit::Disk);
                }
            }
            sleep(DISK_EVERY.max(began.elapsed() * 10)).await;
        }
    }
}

/// `du` follows no link, and copes with a tree of any depth that changes under it.
pub fn disk_of(folder: &Path) -> Result<u64> {
    let output = Command::new("du").arg("-sk").arg(folder).stderr(std::process::Stdio::null()).output();
    let text = String::from_utf8_lossy(&output.context("cannot run du")?.stdout).into_owned();
    let kibibytes = text.split_whitespace().next().and_then(|word| word.parse::<u64>().ok());
    Ok(kibibytes.with_context(|| format!("du cannot measure {}", folder.display()))? * 1024)
}

/// The bytes of memory that each of these processes holds with all its descendants. Zero where there is no `/proc`.
fn memory_of(roots: &[i32]) -> Vec<u64> {
    let read = |pid: i32, file| {
        String::from_utf8_lossy(&std::fs::read(format!("/proc/{pid}/{file}")).unwrap_or_default()).into_owned()
    };
    let mut children = HashMap::<i32, Vec<i32>>::new();
    let entries = std::fs::read_dir("/proc").into_iter().flatten().flatten();
    for pid in entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok()) {
        // The name, in brackets, may hold anything. The state and the parent follow it.
        let parent =
            read(pid, "stat").rsplit_once(')').and_then(|(_, rest)| rest.split_whitespace().nth(1)?.parse().ok());
        children.entry(parent.unwrap_or(0)).or_default().push(pid);
    }
    let kibibytes = |line: &str| {
        let (key, value) = line.split_once(':')?;
        matches!(key, "RssAnon" | "RssShmem" | "VmSwap")
            .then(|| value.split_whitespace().next()?.parse::<u64>().ok())?
    };
    let tree = |root: &i32| {
        let (mut waiting, mut total) = (vec![*root], 0);
        while let Some(pid) = waiting.pop() {
            total += read(pid, "status").lines().filter_map(kibibytes).sum::<u64>() * 1024;
            waiting.extend(children.remove(&pid).unwrap_or_default());
        }
        total
    };
    roots.iter().map(tree).collect()
}
