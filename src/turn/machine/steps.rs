//! What an agent does within one attempt: taking a step back, and retrying or falling back by itself.

use super::Turn;
use crate::{model::Event, producer::Retry};

impl Turn {
    pub(super) fn mark(&mut self) {
        let here = self.log.seal();
        self.chain.progress.current.iter_mut().for_each(|current| current.mark = Some(here));
    }

    pub(super) fn retract(&mut self, reason: &str) {
        self.log.seal();
        let mark = self.chain.progress.current.as_ref().and_then(|current| current.mark);
        if let Some(to_seq) = mark.and_then(|mark| self.log.fold.retraction_to(mark)) {
            self.log.push(Event::Retract { to_seq });
            let id = format!("model-retry-{}", self.next_notice("model-retry-"));
            self.log.push(Event::warning(id, format!("{reason} The unfinished text before this notice is void.")));
        }
    }

    pub(super) fn retried(&mut self, retry: &Retry) {
        if let Some((from, to)) = self.chain.retried(retry) {
            self.log.seal();
            let id = format!("model-fallback-{}", self.next_notice("model-fallback-"));
            self.log.push(Event::warning(id, format!("{from} was left. {} {to} answers instead.", retry.reason)));
        }
        self.progress_due = (true, true);
    }
}
