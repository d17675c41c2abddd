//! What a database must supply.

use std::sync::mpsc::Receiver;

use anyhow::Result;
use serde::{Deserialize, Serialize};

/// A point between two transactions in one log.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Place {
    pub log: String,
    pub position: u64,
    /// Tells this position from the same one in a log that was begun anew.
    pub check: u64,
}

/// The values of a table's [`columns`](crate::file::Table::columns), as applications spell them. `None` is a null.
pub type Row = Vec<Option<Vec<u8>>>;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Event {
    /// The changes that follow are this transaction's. Readers may not see them yet.
    Began(String),
    /// `table` is its index in the file. An update may lack `old` if no column of a key or tag has changed.
    Changed {
        table: usize,
        old: Option<Row>,
        new: Option<Row>,
    },
    /// Rows have changed, and the log doesn't say which. Without a table, they may be any table's.
    Gap {
        table: Option<usize>,
        cause: &'static str,
    },
    Reached(Place),
}

pub struct Stream {
    /// It ends when this is dropped.
    pub events: Receiver<Result<Event>>,
    pub start: Place,
    /// Whether that is the place that was asked for.
    pub is_resumed: bool,
}

/// The database as it is now.
#[derive(Clone, Debug, Default)]
pub struct Survey {
    /// Tells this server from others.
    pub server: String,
    /// For each table, a number that changes with its definition, or why it can't be followed and what mends that.
    pub shapes: Vec<Result<u64, String>>,
    /// A setting that is wrong, and what mends it.
    pub problem: Option<String>,
    /// The position of the log's end.
    pub end: u64,
    pub slot: Option<SlotSize>,
}

/// The log that the database keeps for the follower's sake.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct SlotSize {
    pub bytes: u64,
    pub limit: Option<u64>,
}

impl Survey {
    pub fn first_problem(&self) -> Option<&String> {
        self.problem.as_ref().or_else(|| self.shapes.iter().find_map(|shape| shape.as_ref().err()))
    }
}

pub trait Source {
    /// Fails if the stream must not go on.
    fn survey(&mut self) -> Result<Survey>;

    /// Reads the tables as the last survey found them. If `from` is no longer in the log, it starts at a place before
    /// which readers see every change.
    fn stream(&mut self, from: Option<&Place>) -> Result<Stream>;

    fn is_visible(&mut self, transactions: &[String]) -> Result<bool>;

    /// Something in it can't be read, so the next stream must begin after all that is there now.
    fn give_up_log(&mut self) -> Result<()>;

    /// The log before this position won't be asked for again.
    fn confirm(&mut self, position: u64);
}
