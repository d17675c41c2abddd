//! `top`: what the nodes are doing, summed.

mod live;
mod sample;
mod sampler;
mod summary;
mod tables;
mod view;

use std::ffi::OsString;
use std::io::{IsTerminal, Write, stdout};
use std::os::unix::ffi::OsStringExt;
use std::thread::sleep;
use std::time::Duration;

use anyhow::{Result, ensure};

use self::sampler::Sampler;
use crate::fleet::Fleet;
use crate::text;

#[derive(clap::Args)]
pub struct Options {
    /// Print it once as text, after one interval. That is the default without a terminal
    #[arg(long)]
    once: bool,
    /// Print it once as JSON
    #[arg(long)]
    json: bool,
    /// Show only the policies and hot keys that start so
    #[arg(long)]
    prefix: Option<OsString>,
    /// The time between two readings
    #[arg(long, value_name = "SECONDS", default_value = "1", value_parser = text::seconds)]
    interval: Duration,
}

pub fn run(mut fleet: Fleet, Options { once, json, prefix, interval }: Options) -> Result<bool> {
    let prefix = prefix.unwrap_or_default().into_vec();
    ensure!(prefix.len() <= sample::LONGEST_NAME, "--prefix is longer than {} bytes", sample::LONGEST_NAME);
    fleet.enter()?;
    let mut sampler = Sampler::new(fleet, prefix);
    if !once && !json && stdout().is_terminal() {
        live::show(sampler, interval)?;
        return Ok(true);
    }
    sleep(interval);
    let summary = sampler.next();
    let printed = if json { text::json(&summary)? + "\n" } else { tables::as_text(&summary) };
    write!(stdout(), "{printed}")?;
    Ok(summary.nodes.iter().all(|node| node.error.is_none()))
}
