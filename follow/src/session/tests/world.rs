//! Just enough of a database and of Redis.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::sync::mpsc::{self, Sender};
use std::time::{Duration, Instant};

use anyhow::Result;
use cacheguard_core::slots::slot_of;
use redis::Value;

use crate::cache::lock::Lock;
use crate::cache::{Link, Primary, Reply, Router, Slots, Words};
use crate::file::File;
use crate::session::{Follower, Now, Session};
use crate::source::{Event, Place, Source, Stream, Survey};

#[derive(Clone, Default)]
pub struct Node {
    pub slots: String,
    pub moving: &'static str,
    pub keys: BTreeMap<String, String>,
    /// Those that were invalidated.
    pub tags: Vec<String>,
    pub is_full: bool,
}

pub struct Database {
    pub log: &'static str,
    pub shape: Result<u64, String>,
    pub is_visible: bool,
    pub confirmed: u64,
    /// The transaction at which the stream breaks.
    pub unreadable: Option<usize>,
    /// A position is a number of these.
    transactions: Vec<Vec<Event>>,
    reader: Option<Sender<Result<Event>>>,
}

pub struct World {
    pub nodes: RefCell<Vec<Node>>,
    pub database: RefCell<Database>,
    file: File,
}

pub struct Run<'s, 'f, 'r> {
    session: Session<'s, 'f, 'r>,
    now: Instant,
}

pub fn changed(old: Option<&str>, new: Option<&str>) -> Event {
    let [old, new] = [old, new].map(|id| id.map(|id| vec![Some(id.into())]));
    Event::Changed { table: 0, old, new }
}

impl Node {
    fn run(&mut self, command: &Words) -> Reply {
        let text = |text: Option<String>| text.map_or(Value::Nil, |it| Value::BulkString(it.into()));
        let words: Vec<_> = command.iter().map(|word| str::from_utf8(word).unwrap()).collect();
        Ok(match words[..] {
            ["SET", ..] if self.is_full => return Err("OOM".into()),
            ["SET", key, value, ..] => text(self.keys.insert(key.into(), value.into())),
            ["GET" | "GETRANGE", key, ..] => text(self.keys.get(key).cloned()),
            ["CACHE.INVALIDATE" | "DEL", key, ..] => text(self.keys.remove(key)),
            ["CACHE.INVALIDATETAG", tag, ..] => {
                self.tags.push(tag.into());
                Value::Okay
            }
            ["SCAN", ..] => Value::Array(vec![
                text(Some("0".into())),
                Value::Array(self.keys.keys().cloned().map(Some).map(text).collect()),
            ]),
            ["LOCK.EXTEND" | "HSET" | "CACHE.VOID", ..] => Value::Int(1),
            _ => panic!("{words:?}"),
        })
    }
}

impl Link for &World {
    fn primaries(&mut self) -> Result<Vec<Primary>> {
        let nodes = self.nodes.borrow();
        let primary = |(index, Node { slots, moving, .. }): (usize, &Node)| Primary {
            id: index.to_string(),
            slots: (nodes.len() > 1)
                .then(|| Slots::of_line(&format!("- - - - - - {index} - {slots} {moving}"))),
        };
        Ok(nodes.iter().enumerate().map(primary).collect())
    }

    fn exchange(&mut self, pipelines: &[(&str, Vec<&Words>)]) -> Result<Vec<Vec<Reply>>> {
        let run = |id: &str, command| self.nodes.borrow_mut()[id.parse::<usize>().unwrap()].run(command);
        Ok(pipelines.iter().map(|(id, all)| all.iter().map(|command| run(id, command)).collect()).collect())
    }
}

impl Database {
    fn place(&self, position: usize) -> Place {
        Place { log: self.log.into(), position: position as u64, check: 0 }
    }

    fn send_from(&self, position: usize) {
        for (index, changes) in self.transactions.iter().enumerate().skip(position) {
            if self.unreadable == Some(index) {
                _ = self.reader.as_ref().unwrap().send(Err(anyhow::anyhow!("it is torn")));
                return;
            }
            let events =
                [&[Event::Began(index.to_string())], &changes[..], &[Event::Reached(self.place(index + 1))]];
            events.concat().into_iter().for_each(|event| _ = self.reader.as_ref().unwrap().send(Ok(event)));
        }
    }
}

impl Source for &World {
    fn survey(&mut self) -> Result<Survey> {
        let database = self.database.borrow();
        Ok(Survey {
            shapes: vec![database.shape.clone()],
            end: database.transactions.len() as u64,
            ..Survey::default()
        })
    }

    fn stream(&mut self, from: Option<&Place>) -> Result<Stream> {
        let (mut database, (sender, events)) = (self.database.borrow_mut(), mpsc::channel());
        let from = from.filter(|it| it.log == database.log && it.position >= database.confirmed);
        let position = from.map_or(database.transactions.len(), |place| place.position as usize);
        database.reader = Some(sender);
        database.send_from(position);
        Ok(Stream { events, start: database.place(position), is_resumed: from.is_some() })
    }

    fn is_visible(&mut self, _: &[String]) -> Result<bool> {
        Ok(self.database.borrow().is_visible)
    }

    fn give_up_log(&mut self) -> Result<()> {
        Ok(())
    }

    fn confirm(&mut self, position: u64) {
        self.database.borrow_mut().confirmed = position;
    }
}

impl World {
    /// One primary, or a cluster of three.
    pub fn with(primaries: usize, settings: &str) -> Self {
        let text = format!(
            "{settings}\n[[table]]\nname = 't'\nkeys = ['p:{{id}}']\ntags = ['t:{{id}}']\nclear = ['p:']"
        );
        let nodes = ["0-5460", "5461-10922", "10923-16383"]
            .map(|slots| Node { slots: slots.into(), ..Node::default() });
        let database = Database {
            log: "one",
            shape: Ok(1),
            is_visible: true,
            confirmed: 0,
            unreadable: None,
            transactions: Vec::new(),
            reader: None,
        };
        let file = File::parse(&text, Some("mysql://u@db/shop")).unwrap();
        Self { nodes: nodes[..primaries].to_vec().into(), database: database.into(), file }
    }

    /// Its first start is over.
    pub fn settled(primaries: usize) -> Self {
        let world = Self::with(primaries, "");
        world.follow(|run| run.pass(1));
        world
    }

    /// One session, which ends as in a crash.
    pub fn follow(&self, play: impl FnOnce(&mut Run)) {
        let mut follower = Follower {
            file: &self.file,
            lock: Lock::new("shop", 1),
            status: Default::default(),
            log: &|_| (),
        };
        let (mut link, mut source, now) = (self, self, Instant::now());
        let mut router = Router::new(&mut link).unwrap();
        play(&mut Run {
            session: Session::begin(&mut follower, &mut router, &mut source, now).unwrap(),
            now,
        });
    }

    pub fn commit(&self, changes: impl Into<Vec<Event>>) {
        let mut database = self.database.borrow_mut();
        database.transactions.push(changes.into());
        database.send_from(database.transactions.len() - 1);
    }

    pub fn cache(&self, keys: &str) {
        let mut nodes = self.nodes.borrow_mut();
        for key in keys.split(' ') {
            let slot = if nodes.len() > 1 { slot_of(key.as_bytes()) } else { 0 };
            nodes[[5461, 10923].partition_point(|first| *first <= slot)]
                .keys
                .insert(key.into(), "old".into());
        }
    }

    pub fn cached(&self) -> String {
        let keys: BTreeMap<_, _> = self.nodes.borrow().iter().flat_map(|node| node.keys.clone()).collect();
        keys.into_keys().filter(|key| !key.starts_with("cacheguard:")).collect::<Vec<_>>().join(" ")
    }
}

impl Run<'_, '_, '_> {
    pub fn step(&mut self, after: Duration) -> Result<()> {
        self.now += after;
        let now = Now { instant: self.now, unix_ms: 0 };
        self.session.step(Duration::ZERO, || now)
    }

    pub fn try_pass(&mut self, seconds: u32) -> Result<()> {
        (0..10 * seconds).try_for_each(|_| self.step(Duration::from_millis(100)))
    }

    pub fn pass(&mut self, seconds: u32) {
        self.try_pass(seconds).unwrap();
    }
}
