//! A socket to a server. The Redis client's own connections take no verifier of certificates.

use std::io::{self, Read, Write};
use std::net::{TcpStream, ToSocketAddrs};
use std::os::unix::net::UnixStream;
use std::sync::Arc;
use std::time::Duration;

use redis::{Parser, RedisResult, Value};
use rustls::pki_types::ServerName;
use rustls::{ClientConfig, ClientConnection, StreamOwned};

use crate::address::Address;

trait Stream: Read + Write + Send {}

impl<T: Read + Write + Send> Stream for T {}

pub struct Connection {
    stream: Box<dyn Stream>,
    parser: Parser,
}

fn dial(Address { host, port }: &Address, timeout: Duration) -> io::Result<TcpStream> {
    let mut outcome = Err(io::Error::other("its name has no address"));
    for address in (&**host, *port).to_socket_addrs()? {
        outcome = outcome.or_else(|_| TcpStream::connect_timeout(&address, timeout));
    }
    let stream = outcome?;
    stream.set_nodelay(true)?;
    stream.set_read_timeout(Some(timeout))?;
    stream.set_write_timeout(Some(timeout))?;
    Ok(stream)
}

impl Connection {
    pub fn open(address: &Address, tls: Option<&Arc<ClientConfig>>, timeout: Duration) -> io::Result<Self> {
        let stream: Box<dyn Stream> = match tls {
            Some(config) => {
                let name = ServerName::try_from(address.host.clone()).map_err(io::Error::other)?;
                let client = ClientConnection::new(config.clone(), name).map_err(io::Error::other)?;
                Box::new(StreamOwned::new(client, dial(address, timeout)?))
            }
            None if address.is_socket() => {
                let stream = UnixStream::connect(&address.host)?;
                stream.set_read_timeout(Some(timeout))?;
                stream.set_write_timeout(Some(timeout))?;
                Box::new(stream)
            }
            None => Box::new(dial(address, timeout)?),
        };
        Ok(Self { stream, parser: Parser::new() })
    }

    pub fn send(&mut self, packed: &[u8]) -> RedisResult<()> {
        Ok(self.stream.write_all(packed).and_then(|()| self.stream.flush())?)
    }

    pub fn receive(&mut self) -> RedisResult<Value> {
        self.parser.parse_value(&mut self.stream)
    }
}
