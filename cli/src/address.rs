//! Where a node is.

use std::fmt;
use std::path::Path;

use crate::text::shown;

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct Address {
    pub host: String,
    pub port: u16,
}

impl Address {
    pub fn new(host: &str, port: &str) -> Option<Self> {
        Some(Self { host: host.into(), port: port.parse().ok().filter(|port| *port != 0)? })
    }

    /// A cluster drops a node's address when another node answers there. It is then known by its id alone.
    pub fn lost(id: &str) -> Self {
        Self { host: id.into(), port: 0 }
    }

    pub fn socket(path: &Path) -> Self {
        Self { host: path.display().to_string(), port: 0 }
    }

    pub fn is_socket(&self) -> bool {
        self.host.starts_with('/')
    }

    pub fn is_lost(&self) -> bool {
        self.port == 0 && !self.is_socket()
    }
}

impl fmt::Display for Address {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        let (host, port) = (shown(self.host.as_bytes()), self.port);
        if port == 0 {
            formatter.write_str(&host)
        } else if host.contains(':') {
            write!(formatter, "[{host}]:{port}")
        } else {
            write!(formatter, "{host}:{port}")
        }
    }
}
