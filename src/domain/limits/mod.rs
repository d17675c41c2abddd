//! What limits loads across keys: policies, their budgets, and the deny list.

mod bucket;
mod callers;
pub mod denials;
mod flights;
pub mod load_end;
pub mod policies;
pub mod policy;
mod prefix_tree;
pub mod protection;
