//! Reading a database's log on a thread of its own.

use std::sync::mpsc::{self, Receiver, SyncSender};
use std::thread;

use anyhow::{Context, Result};
use cacheguard_follow::source::Event;

const EVENTS_READ_AHEAD: usize = 4_096;

/// `read` must end when nobody listens any more.
pub fn read_ahead(read: impl FnOnce(&Events) -> Result<()> + Send + 'static) -> Receiver<Result<Event>> {
    let (sender, receiver) = mpsc::sync_channel(EVENTS_READ_AHEAD);
    let events = Events(sender);
    thread::spawn(move || read(&events).or_else(|error| events.0.send(Err(error))));
    receiver
}

pub struct Events(SyncSender<Result<Event>>);

impl Events {
    pub fn send(&self, event: Event) -> Result<()> {
        self.0.send(Ok(event)).ok().context("nobody listens")
    }
}
