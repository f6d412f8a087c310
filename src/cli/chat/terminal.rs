//! The chat's input and output. The answer alone goes to stdout, so that it can be piped.

use std::{
    borrow::Cow,
    cell::Cell,
    io::{self, IsTerminal, Write},
    thread,
};

use nix::sys::termios::{self, FlushArg, LocalFlags, SetArg, Termios};
use tokio::sync::oneshot;

/// Keeps the answer, the reasoning and remarks from running into each other's lines.
#[derive(Default)]
pub struct Screen {
    answer_is_open: Cell<bool>,
    reasoning_is_open: Cell<bool>,
}

impl Screen {
    /// Writes a piece of the answer: exactly, unless it goes to a terminal.
    pub fn answer(&self, text: &str) -> io::Result<()> {
        if text.is_empty() {
            return Ok(());
        }
        self.end_reasoning();
        self.answer_is_open.set(!text.ends_with('\n'));
        let mut out = io::stdout().lock();
        let text = if out.is_terminal() { harmless(text) } else { text.into() };
        out.write_all(text.as_bytes()).and_then(|()| out.flush())
    }

    /// Ends the answer's last line.
    pub fn finish(&self) -> io::Result<()> {
        self.end_reasoning();
        if self.answer_is_open.get() { self.answer("\n") } else { Ok(()) }
    }

    pub fn reasoning(&self, text: &str) {
        self.prompt(text);
        self.reasoning_is_open.set(!text.ends_with('\n'));
    }

    /// Writes a line beside the answer.
    pub fn remark(&self, text: &str) {
        self.end_reasoning();
        self.prompt(&format!("{text}\n"));
    }

    /// Writes beside the answer, and leaves the line open.
    pub fn prompt(&self, text: &str) {
        let shared = io::stdout().is_terminal() && io::stderr().is_terminal();
        let gap = if shared && self.answer_is_open.take() { "\n" } else { "" };
        // The answer matters more than a stderr that nobody reads.
        let _ = write!(io::stderr(), "{gap}{}", harmless(text));
    }

    fn end_reasoning(&self) {
        if self.reasoning_is_open.take() {
            self.prompt("\n");
        }
    }
}

/// Shows control characters as pictures, so that no text can move the cursor, set the title or fill the clipboard.
/// It goes by single characters, so a sequence that is split over two deltas is harmless too.
pub fn harmless(text: &str) -> Cow<'_, str> {
    let acts = |c: char| c.is_control() && !matches!(c, '\n' | '\t');
    if !text.contains(acts) {
        return text.into();
    }
    let picture = |c: char| match c {
        '\r' => None,
        c if !acts(c) => Some(c),
        ..' ' => char::from_u32(0x2400 + u32::from(c)),
        _ => Some(char::REPLACEMENT_CHARACTER),
    };
    text.chars().filter_map(picture).collect()
}

/// Reads stdin only when asked to, on a thread that does not keep the process from ending, as tokio's would.
#[derive(Default)]
pub struct Keyboard {
    reading: Option<oneshot::Receiver<Option<io::Result<String>>>>,
}

impl Keyboard {
    /// The next line, or `None` at the end of the input. If the call is dropped, the next one gets its line.
    pub async fn line(&mut self) -> io::Result<Option<String>> {
        let reading = self.reading.get_or_insert_with(|| {
            let (sender, receiver) = oneshot::channel();
            thread::spawn(move || sender.send(io::stdin().lines().next()));
            receiver
        });
        let line = reading.await;
        self.reading = None;
        line.map_err(io::Error::other)?.transpose()
    }

    /// As [`Keyboard::line`], without showing what is typed after `prompt` has run.
    pub async fn secret(&mut self, prompt: impl FnOnce()) -> io::Result<Option<String>> {
        struct Restore(Termios);
        impl Drop for Restore {
            fn drop(&mut self) {
                // Flushing keeps half a secret from becoming the next message.
                let _ = termios::tcsetattr(io::stdin(), SetArg::TCSAFLUSH, &self.0);
            }
        }
        let restore = Restore(termios::tcgetattr(io::stdin())?);
        let mut quiet = restore.0.clone();
        quiet.local_flags = (quiet.local_flags - LocalFlags::ECHO) | LocalFlags::ECHONL;
        termios::tcsetattr(io::stdin(), SetArg::TCSANOW, &quiet)?;
        prompt();
        self.line().await
    }

    /// Drops what was typed ahead, which cannot be meant for a question that nobody has seen yet.
    pub fn forget(&mut self) {
        let _ = termios::tcflush(io::stdin(), FlushArg::TCIFLUSH);
        self.reading.take_if(|reading| reading.try_recv().is_ok());
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn control_characters_become_pictures_and_text_stays() {
        assert_eq!(harmless("a\x1b]52;c;eA==\x07\r\n\tb\u{9b}2J\x08 é😀"), "a␛]52;c;eA==␇\n\tb\u{fffd}2J␈ é😀");
    }
}
