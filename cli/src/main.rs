//! The operator's tool: it watches and configures every node of a deployment.

mod address;
mod broadcast;
mod check;
mod connection;
mod exporter;
mod figures;
mod fleet;
mod follow;
mod followers;
mod login;
mod node;
mod peers;
mod policies;
mod reply;
mod text;
mod tls;
mod top;

use std::io::{self, ErrorKind};
use std::process::ExitCode;

use anyhow::Result;
use clap::{Parser, Subcommand};

use crate::fleet::Fleet;
use crate::login::Login;

/// Watches and configures the cacheguard module. Give it any one node, or a Sentinel, and it finds the others.
#[derive(Parser)]
#[command(name = "cacheguard", version)]
struct Arguments {
    #[command(subcommand)]
    command: Command,
    #[command(flatten)]
    login: login::Options,
}

#[derive(Subcommand)]
enum Command {
    /// Show hits, loads, limits and hot keys, summed over the nodes
    Top(top::Options),
    /// Serve /metrics for Prometheus
    Exporter(exporter::Options),
    /// Run CACHE.POLICY on every node, as in: policy set goods: RATE 1000
    Policy(broadcast::PolicyOptions),
    /// Run CACHE.DENY on every node, as in: deny add 203.0.113.7 FOR 1h
    Deny(broadcast::DenyOptions),
    /// Find what will hurt later, and say how to mend it
    Check(check::Options),
    /// Invalidate what changes in PostgreSQL, MySQL or MariaDB, from the database's own log
    Follow(follow::Options),
}

/// False if a node is down or refused, or a check found a problem.
fn run(Arguments { command, login }: Arguments) -> Result<bool> {
    // Its dependencies bring a second provider, and rustls won't choose between two.
    _ = rustls::crypto::aws_lc_rs::default_provider().install_default();
    let fleet = Fleet::new(Login::new(login)?);
    match command {
        Command::Top(options) => top::run(fleet, options),
        Command::Exporter(options) => exporter::run(fleet, options),
        Command::Policy(options) => broadcast::policy(fleet, options),
        Command::Deny(options) => broadcast::deny(fleet, options),
        Command::Check(options) => check::run(fleet, options),
        Command::Follow(options) => follow::run(fleet, options),
    }
}

fn main() -> ExitCode {
    let outcome = match Arguments::try_parse() {
        Ok(arguments) => run(arguments),
        Err(help) if !help.use_stderr() => help.exit(),
        Err(mistake) => {
            eprint!("{}", login::without_passwords(&mistake.to_string()));
            return ExitCode::from(2);
        }
    };
    match outcome {
        Ok(true) => ExitCode::SUCCESS,
        Ok(false) => ExitCode::FAILURE,
        Err(error) => {
            // The reader of a pipe, such as `head`, has seen enough.
            if error.downcast_ref::<io::Error>().is_none_or(|error| error.kind() != ErrorKind::BrokenPipe) {
                eprintln!("error: {}", login::without_passwords(&format!("{error:#}")));
            }
            ExitCode::from(2)
        }
    }
}
