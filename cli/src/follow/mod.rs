//! `follow`: its connections and its life as a process. The crate `cacheguard-follow` does the rest.

mod database;
mod events;
mod link;
mod mysql;
mod postgresql;
mod service;

use std::fs;
use std::io::{Read, Write, stdout};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use cacheguard_follow::cache::Router;
use cacheguard_follow::cache::lock::Lock;
use cacheguard_follow::cache::records::Records;
use cacheguard_follow::file::File;
use cacheguard_follow::file::database::Kind;

use crate::fleet::Fleet;
use crate::login::variable;
use crate::text::shown_lines;
use link::{Finder, Primaries};

const LARGEST_FILE: u64 = 1 << 20;

#[derive(clap::Args)]
pub struct Options {
    /// Names the database, and the keys, tags and gate of each table.
    /// CACHEGUARD_DATABASE_URL takes the place of its database, and CACHEGUARD_DATABASE_PASSWORD can hold the password
    file: PathBuf,
    /// Make what it needs in the database, and stop
    #[arg(long, conflicts_with = "remove")]
    setup: bool,
    /// Undo that, and remove its keys from Redis
    #[arg(long)]
    remove: bool,
}

fn read(path: &Path) -> Result<File> {
    let mut text = String::new();
    let opened = fs::File::open(path)?;
    ensure!(opened.metadata()?.len() <= LARGEST_FILE, "it is over 1 MB");
    opened.take(LARGEST_FILE).read_to_string(&mut text)?;
    let mut file = File::parse(&text, variable("CACHEGUARD_DATABASE_URL").as_deref())?;
    file.database.password = file.database.password.or(variable("CACHEGUARD_DATABASE_PASSWORD"));
    Ok(file)
}

fn set_up(file: &File) -> Result<Vec<String>> {
    let made = match file.database.kind {
        Kind::PostgreSql => postgresql::set_up(file)?,
        Kind::MySql => database::require_set_up(file).map(|_| Vec::new())?,
    };
    Ok(if made.is_empty() { vec!["The database is ready. Nothing had to be made.".into()] } else { made })
}

fn remove(file: &File, finder: &Finder) -> Result<Vec<String>> {
    let mut link = Primaries::new(finder);
    let (router, lock) = (&mut Router::new(&mut link)?, Lock::new(&file.name, rand::random()));
    ensure!(lock.hold(router)?, "a follower named {} is running. Stop it first", file.name);
    let undone = match file.database.kind {
        Kind::PostgreSql => postgresql::remove(file),
        Kind::MySql => Ok(Vec::new()),
    };
    lock.release(router)?;
    let mut undone = undone?;
    Records::new(&file.name).remove(router)?;
    lock.remove_status(router)?;
    undone.push("Removed its place and its status from Redis.".into());
    Ok(undone)
}

fn carry_out(fleet: Fleet, options: Options) -> Result<()> {
    let file = read(&options.file).with_context(|| options.file.display().to_string())?;
    let report = if options.setup {
        set_up(&file)?
    } else if options.remove {
        remove(&file, &Finder::start(fleet)?)?
    } else {
        return service::run(&file, fleet);
    };
    Ok(writeln!(stdout(), "{}", shown_lines(&report.join("\n")))?)
}

pub fn run(fleet: Fleet, options: Options) -> Result<bool> {
    // A message can quote the file or the database.
    carry_out(fleet, options).map(|()| true).or_else(|error| bail!(shown_lines(&format!("{error:#}"))))
}
