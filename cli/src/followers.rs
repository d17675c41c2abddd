//! The statuses that followers have left on a node.

use cacheguard_follow::status::{STATUSES, Status};

use crate::node::{Node, with, words};
use crate::reply::{Answer, Fields};
use crate::text::shown;

pub struct Follower {
    pub name: String,
    pub is_running: bool,
    pub lag_seconds: f64,
    pub status: Status,
}

/// A node that refuses has none: in a cluster only one has the key, and an older ACL doesn't allow the command.
pub fn read(node: &mut Node) -> Answer<Vec<Follower>> {
    let now_ms = node.info.count("server_time_usec") / 1000;
    let mut followers = Vec::new();
    for database in if node.is_primary() { node.databases() } else { Vec::new() } {
        let (ask, select) = (with("HGETALL", STATUSES.as_bytes()), |it| words(&format!("SELECT {it}")));
        let replies = match database {
            0 => node.ask_all(&[ask])?,
            _ => node.ask_all(&[select(database), ask, select(0)])?,
        };
        let Ok(replies) = replies.into_iter().collect::<Answer<Vec<_>>>() else { continue };
        for (name, json) in replies.iter().flat_map(|reply| Fields::of_map(reply).0) {
            let Ok(status) = serde_json::from_str::<Status>(&json) else { continue };
            followers.push(Follower {
                name: shown(name.as_bytes())
                    + &if database > 0 { format!("/{database}") } else { String::new() },
                is_running: status.is_running(now_ms),
                lag_seconds: now_ms.saturating_sub(status.current_at) as f64 / 1000.0,
                status,
            });
        }
    }
    Ok(followers)
}
