//! What limits loads across keys: policies, their budgets, and the deny list.

mod applicant;
pub mod auto;
pub mod breaker;
mod bucket;
mod callers;
mod controller;
pub mod denials;
mod flights;
pub mod load_end;
pub mod policies;
pub mod policy;
mod prefix_tree;
pub mod protection;
pub mod share;
#[cfg(test)]
mod simulated_database;
