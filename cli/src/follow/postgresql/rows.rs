//! The messages of `pgoutput` that hold rows. The library reads only those that begin and end a transaction.

use std::collections::HashMap;

use anyhow::{Context, Result, bail, ensure};
use bytes::{Buf, Bytes};
use cacheguard_follow::source::{Event, Row};

use super::catalog::Attribute;

/// A table of the file.
#[derive(Clone)]
pub struct Followed {
    pub table: usize,
    /// Each with whether its old value is needed.
    pub columns: Vec<(Attribute, bool)>,
}

enum Cell {
    Null,
    /// A large value, which an update has left as it was.
    Unchanged,
    Text(Bytes),
}

/// A relation's columns at this point of the log, each with whether it is in the replica identity.
type Layout = Vec<(Bytes, bool)>;

pub struct Decoder {
    /// By a relation's id.
    followed: HashMap<u32, Vec<Followed>>,
    layouts: HashMap<u32, Layout>,
}

fn take(message: &mut Bytes, length: usize) -> Result<Bytes> {
    ensure!(length <= message.len(), "a message of PostgreSQL is cut short");
    Ok(message.split_to(length))
}

fn name(message: &mut Bytes) -> Result<Bytes> {
    let length = message.iter().position(|byte| *byte == 0).context("a name has no end")?;
    Ok(take(message, length + 1)?.slice(..length))
}

fn layout(message: &mut Bytes) -> Result<Layout> {
    let (_schema, _table, _identity) = (name(message)?, name(message)?, message.try_get_u8()?);
    let count = message.try_get_u16()?;
    let column = |_| {
        let (flags, name, _type) = (message.try_get_u8()?, name(message)?, take(message, 8)?);
        Ok((name, flags & 1 == 1))
    };
    (0..count).map(column).collect()
}

fn cells(message: &mut Bytes) -> Result<Vec<Cell>> {
    let count = message.try_get_u16()?;
    let cell = |_| match message.try_get_u8()? {
        b'n' => Ok(Cell::Null),
        b'u' => Ok(Cell::Unchanged),
        b't' => message
            .try_get_u32()
            .map_err(Into::into)
            .and_then(|length| take(message, length as usize))
            .map(Cell::Text),
        kind => bail!("a value of PostgreSQL is of the unknown kind {kind}"),
    };
    (0..count).map(cell).collect()
}

fn spelled(kind: &str, text: &[u8]) -> Option<Vec<u8>> {
    match kind {
        "bool" => Some((text == b"t").to_string().into()),
        "bytea" => const_hex::decode(text.strip_prefix(br"\x")?).ok(),
        _ => Some(text.into()),
    }
}

impl Followed {
    /// `None` if the message lacks a value. `earlier` stands in for those that are unchanged.
    fn row(&self, layout: &Layout, cells: &[Cell], earlier: Option<&[Cell]>) -> Option<Row> {
        let value = |(attribute, _): &(Attribute, bool)| {
            let index = layout.iter().position(|(name, _)| *name == attribute.name)?;
            match (cells.get(index)?, earlier.and_then(|earlier| earlier.get(index))) {
                (Cell::Null, _) => Some(None),
                (Cell::Text(text), _) | (Cell::Unchanged, Some(Cell::Text(text))) => {
                    spelled(&attribute.kind, text).map(Some)
                }
                (Cell::Unchanged, _) => None,
            }
        };
        self.columns.iter().map(value).collect()
    }

    fn change(
        &self,
        layout: &Layout,
        is_insert: bool,
        old: Option<&[Cell]>,
        new: Option<&[Cell]>,
    ) -> Option<Event> {
        let is_logged =
            |name: &String| layout.iter().any(|(own, is_in_identity)| *is_in_identity && own == name);
        if !is_insert
            && self.columns.iter().any(|(attribute, needs_old)| *needs_old && !is_logged(&attribute.name))
        {
            return None;
        }
        let row = |cells: Option<&[Cell]>, earlier| {
            cells.map_or(Some(None), |it| self.row(layout, it, earlier).map(Some))
        };
        Some(Event::Changed { table: self.table, old: row(old, None)?, new: row(new, old)? })
    }

    fn gap(&self, cause: &'static str) -> Event {
        Event::Gap { table: Some(self.table), cause }
    }
}

impl Decoder {
    pub fn new(followed: HashMap<u32, Vec<Followed>>) -> Self {
        Self { followed, layouts: HashMap::new() }
    }

    fn tables_of(&self, relation: u32) -> &[Followed] {
        self.followed.get(&relation).map_or(&[], Vec::as_slice)
    }

    pub fn events(&mut self, mut message: Bytes) -> Result<Vec<Event>> {
        let message = &mut message;
        let mut events = Vec::new();
        match message.try_get_u8()? {
            b'R' => _ = self.layouts.insert(message.try_get_u32()?, layout(message)?),
            kind @ (b'I' | b'U' | b'D') => {
                let (relation, mut old, mut new) = (message.try_get_u32()?, None, None);
                while message.has_remaining() {
                    let row = if message.try_get_u8()? == b'N' { &mut new } else { &mut old };
                    *row = Some(cells(message)?);
                }
                let layout =
                    self.layouts.get(&relation).context("PostgreSQL has sent a row before its table")?;
                events.extend(self.tables_of(relation).iter().map(|table| {
                    let change = table.change(layout, kind == b'I', old.as_deref(), new.as_deref());
                    change.unwrap_or_else(|| table.gap("a row in the log lacks a column"))
                }));
            }
            b'T' => {
                let (count, _options) = (message.try_get_u32()?, message.try_get_u8()?);
                for _ in 0..count {
                    events.extend(
                        self.tables_of(message.try_get_u32()?).iter().map(|it| it.gap("it was truncated")),
                    );
                }
            }
            _ => {}
        }
        Ok(events)
    }
}
