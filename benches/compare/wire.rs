//! A connection for timed load. Requests are encoded before the timing and replies checked after it, so
//! that the client's own work doesn't cool the server's caches between batches.

use std::io::{Read, Write};
use std::net::TcpStream;
use std::time::Duration;

use crate::harness::{Reply, Server};

const PIPELINE: usize = 100;

pub struct Wire {
    socket: TcpStream,
    buffer: Vec<u8>,
}

/// A `PING` marks the end of the batch's replies.
fn batch(commands: &[String]) -> Vec<u8> {
    let mut pipeline = redis::pipe();
    for command in commands {
        pipeline.add_command(redis::Cmd::new()).arg(command.split(' ').collect::<Vec<_>>());
    }
    pipeline.cmd("PING").get_packed_pipeline()
}

impl Wire {
    pub fn to(server: &Server) -> Self {
        let socket = TcpStream::connect(("127.0.0.1", server.port)).unwrap();
        socket.set_nodelay(true).unwrap();
        socket.set_read_timeout(Some(Duration::from_secs(60))).unwrap();
        Self { socket, buffer: vec![0; 1 << 20] }
    }

    fn exchange(&mut self, batch: &[u8], received: &mut Vec<u8>) {
        self.socket.write_all(batch).unwrap();
        loop {
            let length = self.socket.read(&mut self.buffer).unwrap();
            assert!(length > 0, "the server closed the connection");
            received.extend_from_slice(&self.buffer[..length]);
            if let Some(replies) = received.strip_suffix(b"+PONG\r\n") {
                return received.truncate(replies.len());
            }
        }
    }

    fn cpu_micros(&mut self) -> f64 {
        let mut info = Vec::new();
        self.exchange(&batch(&["INFO cpu".into()]), &mut info);
        let info = String::from_utf8(info).unwrap();
        let field =
            |name| info.lines().find_map(|line| line.strip_prefix(name)).unwrap().parse::<f64>().unwrap();
        (field("used_cpu_sys:") + field("used_cpu_user:")) * 1e6
    }

    /// For setting up: the replies need only not be errors.
    pub fn send(&mut self, commands: impl IntoIterator<Item = String>) {
        let mut commands = commands.into_iter().peekable();
        while commands.peek().is_some() {
            let mut received = b"\n".to_vec();
            self.exchange(&batch(&commands.by_ref().take(PIPELINE).collect::<Vec<_>>()), &mut received);
            assert!(!received.windows(2).any(|pair| pair == b"\n-"), "{}", received.escape_ascii());
        }
    }

    /// Microseconds of the server's CPU for each item's command, and the replies, all of which must be right.
    pub fn timed<T>(
        &mut self,
        items: &[T],
        command: impl Fn(&T) -> String,
        is_right: impl Fn(&Reply) -> bool,
    ) -> (f64, Vec<Reply>) {
        let batches: Vec<_> =
            items.iter().map(command).collect::<Vec<_>>().chunks(PIPELINE).map(batch).collect();
        let (mut received, before) = (Vec::new(), self.cpu_micros());
        batches.iter().for_each(|batch| self.exchange(batch, &mut received));
        let micros = (self.cpu_micros() - before) / items.len() as f64;

        let (mut parser, mut unread) = (redis::Parser::new(), &received[..]);
        let replies: Vec<_> = items.iter().map(|_| Reply(parser.parse_value(&mut unread).unwrap())).collect();
        replies.iter().for_each(|reply| assert!(is_right(reply), "wrong reply: {reply}"));
        (micros, replies)
    }

    pub fn cost<T>(
        &mut self,
        items: &[T],
        command: impl Fn(&T) -> String,
        is_right: impl Fn(&Reply) -> bool,
    ) -> f64 {
        self.timed(items, command, is_right).0
    }
}
