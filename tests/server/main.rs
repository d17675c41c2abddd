//! Tests against real servers, which they start and stop.

mod harness;
mod leases;
mod transcripts;
