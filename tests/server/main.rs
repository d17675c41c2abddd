//! Tests against real servers, which they start and stop.

mod access;
mod arguments;
mod cluster;
mod failover;
mod filters;
mod formats;
mod gates;
mod harness;
mod history;
mod leases;
mod limits;
mod locks;
mod memory;
mod model;
mod monitoring;
mod packaging;
mod panics;
mod policies;
mod replication;
mod settings;
mod stale;
mod transcripts;
mod upgrades;
mod waiting;
