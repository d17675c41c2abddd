//! `exporter`: serves `/metrics`. The nodes are read afresh for each scrape.

mod metrics;

use std::io::{Write, stdout};

use anyhow::{Result, anyhow};
use prometheus_client::encoding::prometheus_text::CONTENT_TYPE;
use tiny_http::{Header, Method, Response, Server};

use crate::fleet::Fleet;
use crate::{figures, followers};

#[derive(clap::Args)]
pub struct Options {
    /// Where to listen. A port alone is on loopback
    #[arg(long, value_name = "HOST:PORT", default_value = "127.0.0.1:9390")]
    listen: String,
}

pub fn run(mut fleet: Fleet, Options { listen }: Options) -> Result<bool> {
    let listen = listen.trim();
    let address = match listen.trim_start_matches(':').parse::<u16>() {
        Ok(port) => format!("127.0.0.1:{port}"),
        Err(_) => listen.to_owned(),
    };
    let server = Server::http(&address).map_err(|error| anyhow!("can't listen on {address:?}: {error}"))?;
    // It runs on all the same, since it is often started before Redis is.
    if let Err(error) = fleet.enter() {
        eprintln!("warning: {error}");
    }
    writeln!(stdout(), "Serving http://{}/metrics", server.server_addr())?;
    let content_type = Header::from_bytes("Content-Type", CONTENT_TYPE).expect("it is ASCII");
    for request in server.incoming_requests() {
        let response = match (request.method(), request.url().split('?').next()) {
            (Method::Get | Method::Head, Some("/metrics")) => {
                fleet.discover();
                let nodes = fleet
                    .each(|node| Ok((figures::read(node)?, figures::settings(node), followers::read(node)?)));
                Response::from_string(metrics::encode(&nodes)?).with_header(content_type.clone())
            }
            _ => Response::from_string("The metrics are at /metrics\n").with_status_code(404),
        };
        // A scraper that stops reading must not hold up the next.
        std::thread::spawn(|| request.respond(response));
    }
    Err(anyhow!("the listening socket has failed"))
}
