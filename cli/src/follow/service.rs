//! Follows until it is stopped: it waits for its turn, and starts again after any failure.

use std::cell::RefCell;
use std::io::{Write, stderr};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::thread::{self, sleep};
use std::time::{Duration, Instant, UNIX_EPOCH};

use anyhow::{Result, bail};
use cacheguard_follow::cache::Router;
use cacheguard_follow::cache::lock::Lock;
use cacheguard_follow::file::File;
use cacheguard_follow::session::{Follower, Now, Session};
use cacheguard_follow::status::Status;
use signal_hook::consts::{SIGINT, SIGTERM};
use signal_hook::iterator::Signals;

use super::database;
use super::link::{Finder, Primaries};
use crate::fleet::Fleet;
use crate::text::shown_lines;

const PAUSE: Duration = Duration::from_millis(500);
const PATIENCE: Duration = Duration::from_millis(50);
/// A clean stop only saves the next follower a few seconds, so it isn't worth waiting for a silent server.
const LONGEST_STOP: Duration = Duration::from_secs(5);

static IS_STOPPING: AtomicBool = AtomicBool::new(false);

fn now() -> Now {
    Now { instant: Instant::now(), unix_ms: UNIX_EPOCH.elapsed().unwrap_or_default().as_millis() as u64 }
}

fn stop_at_a_signal() -> Result<()> {
    let mut signals = Signals::new([SIGINT, SIGTERM])?;
    thread::spawn(move || {
        signals.forever().next();
        IS_STOPPING.store(true, Relaxed);
        sleep(LONGEST_STOP);
        std::process::exit(0);
    });
    Ok(())
}

/// False if it was stopped first.
fn await_turn(follower: &Follower, router: &mut Router) -> Result<bool> {
    while !follower.lock.hold(router)? {
        let status = follower.lock.status(router)?;
        (follower.log)(match status.is_some_and(|it| it.rules != follower.file.rules()) {
            true => {
                "standing by: a follower of the same name works, with other rules. For both to work, give one a name"
            }
            false => "standing by: another follower works",
        });
        sleep(PAUSE);
        if IS_STOPPING.load(Relaxed) {
            return Ok(false);
        }
        router.refresh()?;
    }
    router.newcomers.clear();
    Ok(true)
}

fn follow(follower: &mut Follower, router: &mut Router) -> Result<()> {
    let mut source = database::connect(follower.file)?;
    let mut session = Session::begin(follower, router, &mut *source, Instant::now())?;
    while !IS_STOPPING.load(Relaxed) {
        session.step(PATIENCE, now)?;
    }
    session.tick(now())
}

fn take_a_turn(follower: &mut Follower, finder: &Finder) -> Result<()> {
    let mut link = Primaries::new(finder);
    let router = &mut Router::new(&mut link)?;
    if !await_turn(follower, router)? {
        return Ok(());
    }
    if let Some(status) = follower.lock.status(router)? {
        follower.status = Status { rules: follower.file.rules(), problem: None, ..status };
    }
    let outcome = follow(follower, router);
    // Redis may be what has failed. If it is the database, another follower may be able to reach it.
    if let (Err(error), Ok(true)) = (&outcome, follower.lock.hold(router)) {
        (follower.status.written_at, follower.status.problem) = (now().unix_ms, Some(format!("{error:#}")));
        _ = follower.lock.publish(router, &follower.status);
    }
    _ = follower.lock.release(router);
    outcome
}

/// One that has worked before goes on despite a problem, for the sake of its other tables.
fn check_start(file: &File, lock: &Lock, fleet: Fleet) -> Result<Finder> {
    let server = database::require_set_up(file);
    let reached = Finder::start(fleet).and_then(|finder| {
        let status = lock.status(&mut Router::new(&mut Primaries::new(&finder))?)?;
        Ok((finder, status))
    });
    match (server, reached) {
        (Ok(server), Ok((_, Some(status)))) if status.is_following_another(&server, now().unix_ms) => bail!(
            "a follower named {} is following another server. Give this one a name of its own, with name = \"...\"",
            file.name
        ),
        (Err(_), Ok((finder, Some(status)))) if status.rules == file.rules() => Ok(finder),
        (server, reached) => server.and(reached).map(|(finder, _)| finder),
    }
}

pub fn run(file: &File, fleet: Fleet) -> Result<()> {
    let lock = Lock::new(&file.name, rand::random());
    let finder = &check_start(file, &lock, fleet)?;
    stop_at_a_signal()?;
    let latest = RefCell::new(String::new());
    let log = &|line: &str| {
        if latest.replace(line.into()) != line {
            _ = writeln!(stderr(), "{}", shown_lines(line));
        }
    };
    let status = Status { current_at: now().unix_ms, rules: file.rules(), ..Status::default() };
    let mut follower = Follower { file, lock, status, log };
    while !IS_STOPPING.load(Relaxed) {
        if let Err(error) = take_a_turn(&mut follower, finder) {
            log(&format!("will try again: {error:#}"));
            sleep(PAUSE);
        }
    }
    Ok(())
}
