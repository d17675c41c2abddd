//! One unbroken spell of following. Any failure ends it, and the next begins from what Redis has recorded.

mod batch;
mod breaks;
mod gaps;
mod progress;
mod sweep;
#[cfg(test)]
mod tests;

use std::sync::mpsc::{Receiver, RecvTimeoutError};
use std::thread::sleep;
use std::time::{Duration, Instant};

use anyhow::{Result, anyhow, ensure};

use crate::cache::Router;
use crate::cache::lock::Lock;
use crate::cache::records::{Record, Records};
use crate::file::File;
use crate::source::{Event, Place, Source, Survey};
use crate::status::Status;
use batch::Batch;
use breaks::Breaks;
use gaps::Gaps;
use progress::Progress;
use sweep::Sweep;

const TICK: Duration = Duration::from_secs(1);
const MOST_EVENTS_A_BATCH: usize = 2_000;
const LONGEST_PAUSE_FOR_READERS: Duration = Duration::from_millis(20);
/// A resharding pauses between two slots, but not for this long.
const STILL_AFTER: Duration = Duration::from_secs(3);
const UNFOLLOWED_TABLE_IS_CLEARED_EVERY: Duration = Duration::from_secs(30);

#[derive(Clone, Copy)]
pub struct Now {
    pub instant: Instant,
    pub unix_ms: u64,
}

/// What outlasts a session.
pub struct Follower<'a> {
    pub file: &'a File,
    pub lock: Lock,
    pub status: Status,
    pub log: &'a dyn Fn(&str),
}

pub struct Session<'s, 'f, 'r> {
    follower: &'s mut Follower<'f>,
    router: &'s mut Router<'r>,
    source: &'s mut dyn Source,
    records: Records,
    shapes: Vec<Result<u64, String>>,
    events: Receiver<Result<Event>>,
    /// One that readers can't see yet, and how often that has been asked.
    unseen: Option<(Batch, u32)>,
    breaks: Breaks,
    progress: Progress,
    gaps: Gaps,
    sweep: Option<Sweep>,
    /// The layout's fingerprint, and since when no slot has moved.
    still: (u64, Instant),
    next_tick: Instant,
}

impl<'s, 'f, 'r> Session<'s, 'f, 'r> {
    /// The follower must hold its lock.
    pub fn begin(
        follower: &'s mut Follower<'f>,
        router: &'s mut Router<'r>,
        source: &'s mut dyn Source,
        now: Instant,
    ) -> Result<Self> {
        let (file, mut records) = (follower.file, Records::new(&follower.file.name));
        let record = records.read(router)?;
        let shapes = source.survey()?.shapes;
        let stream = source.stream(record.as_ref().ok().map(|record| &record.place))?;
        (follower.log)("following");
        let mut session = Self {
            still: (router.layout.fingerprint, now),
            follower,
            router,
            source,
            records,
            shapes,
            events: stream.events,
            unseen: None,
            breaks: Breaks::default(),
            progress: Progress::at(stream.start),
            gaps: Gaps::new(file.tables.len(), file.lag),
            sweep: None,
            next_tick: now,
        };
        for table in 0..file.tables.len() {
            let cause = match &record {
                Err(cause) => cause,
                Ok(_) if !stream.is_resumed => "the database no longer has the place in its log",
                Ok(record) if session.fingerprint(table).is_some_and(|it| record.tables.contains(&it)) => {
                    continue;
                }
                Ok(_) => "it or its rules have changed, or it was being cleared",
            };
            session.open_gap(table, cause, now);
        }
        Ok(session)
    }

    /// Does a little work. If there is none, it waits up to `patience` for some.
    pub fn step(&mut self, patience: Duration, now: impl Fn() -> Now) -> Result<()> {
        self.send_a_batch(if self.sweep.is_some() { Duration::ZERO } else { patience }, &now)?;
        let now = now();
        self.sweep_a_page(now.instant)?;
        if self.next_tick <= now.instant {
            self.next_tick = now.instant + TICK;
            self.tick(now)?;
        }
        Ok(())
    }

    fn fingerprint(&self, table: usize) -> Option<u64> {
        Some(self.shapes[table].as_ref().ok()? ^ self.follower.file.tables[table].rules)
    }

    fn open_gap(&mut self, table: usize, cause: &str, now: Instant) {
        if self.gaps.open(table, now) {
            self.follower.status.gaps += 1;
            (self.follower.log)(&format!("clearing {}: {cause}", self.follower.file.tables[table].name));
        }
    }

    fn receive(&mut self, patience: Duration) -> Batch {
        let mut batch = Batch::default();
        if self.breaks.cause.is_some() {
            sleep(patience);
            return batch;
        }
        let first = match self.events.recv_timeout(patience) {
            Err(RecvTimeoutError::Disconnected) => Some(Err(anyhow!("the database has ended its stream"))),
            first => first.ok(),
        };
        for event in first.into_iter().chain(self.events.try_iter()).take(MOST_EVENTS_A_BATCH) {
            match event {
                Ok(event) => batch.add(self.follower.file, event),
                Err(error) => self.breaks.cause = Some(format!("{error:#}")),
            }
        }
        batch
    }

    fn send_a_batch(&mut self, patience: Duration, now: impl Fn() -> Now) -> Result<()> {
        let (mut batch, looks) = match self.unseen.take() {
            Some(unseen) => unseen,
            None => (self.receive(patience), 0),
        };
        if !batch.transactions.is_empty() && !self.source.is_visible(&batch.transactions)? {
            sleep((Duration::from_micros(200) * looks).min(LONGEST_PAUSE_FOR_READERS).min(patience));
            self.unseen = Some((batch, looks.saturating_add(1)));
            return Ok(());
        }
        batch.send(self.follower.file, self.router)?;
        batch.gaps.into_iter().for_each(|(table, cause)| self.open_gap(table, cause, now().instant));
        self.follower.status.changes += batch.changes;
        if let Some(place) = batch.reached {
            self.progress.sent = place;
        }
        Ok(())
    }

    fn sweep_a_page(&mut self, now: Instant) -> Result<()> {
        let file = self.follower.file;
        let Some(sweep) = &mut self.sweep else {
            let due = self.gaps.take_due(self.still.1 + STILL_AFTER <= now, now);
            self.sweep = (!due.is_empty()).then(|| Sweep::begin(file, due, self.router)).transpose()?;
            return Ok(());
        };
        sweep.clear_a_page(file, self.router)?;
        if sweep.is_over() {
            let was_undisturbed = sweep.was_undisturbed(self.router)?;
            self.gaps.end_sweep(&sweep.tables, was_undisturbed);
            self.still.1 = if was_undisturbed { self.still.1 } else { now };
            (self.sweep, self.next_tick) = (None, now);
        }
        Ok(())
    }

    fn stream_again(&mut self, from: Option<Place>, now: Instant) -> Result<()> {
        let stream = self.source.stream(from.as_ref())?;
        (self.events, self.unseen, self.breaks.cause) = (stream.events, None, None);
        if stream.is_resumed {
            self.progress.sent = stream.start;
        } else {
            self.progress = Progress::at(stream.start);
            (0..self.shapes.len())
                .for_each(|table| self.open_gap(table, "a part of the log can't be read", now));
        }
        Ok(())
    }

    fn mend_stream(&mut self, now: Instant) -> Result<()> {
        let from =
            Some(self.progress.sent.clone()).filter(|place| !self.breaks.is_hopeless(place.position, now));
        if from.is_none() {
            self.source.give_up_log()?;
        }
        self.stream_again(from, now)
    }

    /// PostgreSQL's log says nothing of a changed definition, and nothing at all of a table that was made anew.
    fn heed_shapes(&mut self, survey: &Survey, now: Instant) -> Result<()> {
        let earlier = std::mem::replace(&mut self.shapes, survey.shapes.clone());
        for (table, shape) in survey.shapes.iter().enumerate() {
            if *shape != earlier[table] {
                self.open_gap(table, "its definition has changed", now);
            } else if shape.is_err()
                && !self.gaps.was_swept_within(table, UNFOLLOWED_TABLE_IS_CLEARED_EVERY, now)
            {
                self.open_gap(table, "it can't be followed", now);
            }
        }
        if earlier == survey.shapes {
            Ok(())
        } else {
            self.stream_again(Some(self.progress.sent.clone()), now)
        }
    }

    fn heed_layout(&mut self, now: Instant) -> Result<()> {
        self.router.refresh()?;
        let layout = &self.router.layout;
        if layout.is_moving() || layout.fingerprint != self.still.0 {
            self.still = (layout.fingerprint, now);
        }
        // A tagged key may have moved to such a node before its tag was sent to the others.
        let newcomers = std::mem::take(&mut self.router.newcomers);
        if !newcomers.is_empty() {
            self.records.check_are_new(self.router, &newcomers)?;
            self.stream_again(Some(self.progress.checked.clone()), now)?;
        }
        Ok(())
    }

    fn record(&mut self, now: Instant) -> Result<()> {
        let File { lag, rewind, .. } = *self.follower.file;
        self.progress.check(lag, now);
        let whole = (0..self.shapes.len()).filter(|table| self.gaps.is_closed(*table));
        let tables = whole.filter_map(|table| self.fingerprint(table)).collect();
        let record =
            Record { place: self.progress.lasting.clone(), tables, layout: self.router.layout.fingerprint };
        if self.records.write(self.router, &record)?
            && let Some(position) = self.progress.note_recorded(rewind, now)
        {
            self.source.confirm(position);
        }
        Ok(())
    }

    /// It is also the last thing to do before a follower stops.
    pub fn tick(&mut self, Now { instant: now, unix_ms }: Now) -> Result<()> {
        ensure!(self.follower.lock.hold(self.router)?, "another follower has taken over");
        let survey = self.source.survey()?;
        let problem = self.breaks.cause.as_ref().or(survey.first_problem()).cloned();
        self.heed_shapes(&survey, now)?;
        if self.breaks.cause.is_some() && self.unseen.is_none() {
            self.mend_stream(now)?;
        }
        self.heed_layout(now)?;
        self.record(now)?;

        let status = &mut self.follower.status;
        status.current_at = self.progress.note_end(survey.end, unix_ms).unwrap_or(status.current_at);
        status.server = survey.server;
        problem.iter().filter(|_| problem != status.problem).for_each(|problem| (self.follower.log)(problem));
        (status.written_at, status.slot, status.problem) = (unix_ms, survey.slot, problem);
        self.follower.lock.publish(self.router, &self.follower.status)
    }
}
