//! A socket to one of the URL's hosts, with TLS as its `sslmode` says.

use std::io::{self, Read, Write};
use std::net::{SocketAddr, TcpStream, ToSocketAddrs};
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::time::Duration;

use bytes::BytesMut;
use native_tls::HandshakeError;
use postgres_protocol::message::frontend;
use rustix::net::sockopt::{self, Timeout};
use tokio_postgres::config::{Host, SslMode};

use crate::url::Server;

/// How long the server may take over each step before it is logged in to.
pub const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
/// A server whose machine has acknowledged nothing for this long is taken to be gone.
const SILENCE: Duration = Duration::from_secs(60);

pub trait Duplex: Read + Write {}

impl<T: Read + Write> Duplex for T {}

pub struct Socket {
    pub stream: Box<dyn Duplex>,
    /// With TLS, the digest of the server's certificate, to which a login can be bound.
    pub certificate_digest: Option<Vec<u8>>,
    /// The same socket as the stream's, for its options.
    handle: OwnedFd,
}

impl Socket {
    /// Connects to the URL's host with this index.
    pub fn open(server: &Server, index: usize) -> io::Result<Self> {
        let (config, ports) = (&server.config, server.config.get_ports());
        let port = ports.get(index).or(ports.first()).copied().unwrap_or(5432);
        let name = match &config.get_hosts()[index] {
            Host::Tcp(name) => name,
            Host::Unix(folder) => {
                let stream = UnixStream::connect(folder.join(format!(".s.PGSQL.{port}")))?;
                let handle = stream.try_clone()?.into();
                return Ok(Self { stream: Box::new(stream), certificate_digest: None, handle });
            }
        };
        let addresses = match config.get_hostaddrs().get(index) {
            Some(&address) => vec![SocketAddr::new(address, port)],
            None => (name.as_str(), port).to_socket_addrs()?.collect(),
        };
        let timeout = config.get_connect_timeout().copied().unwrap_or(CONNECT_TIMEOUT);
        let mut stream = connect(&addresses, timeout)?;
        let handle = stream.try_clone()?.into();
        if !agrees_on_tls(&mut stream, config.get_ssl_mode())? {
            return Ok(Self { stream: Box::new(stream), certificate_digest: None, handle });
        }
        let stream = server.tls.connect(name, stream).map_err(|error| match error {
            HandshakeError::Failure(error) => io::Error::other(format!("TLS: {error}")),
            HandshakeError::WouldBlock(_) => no_answer(),
        })?;
        let certificate_digest = stream.tls_server_end_point().ok().flatten();
        Ok(Self { stream: Box::new(stream), certificate_digest, handle })
    }

    pub fn set_read_timeout(&self, timeout: Duration) -> io::Result<()> {
        Ok(sockopt::set_socket_timeout(&self.handle, Timeout::Recv, Some(timeout))?)
    }
}

pub fn no_answer() -> io::Error {
    io::Error::other("it does not answer")
}

fn connect(addresses: &[SocketAddr], timeout: Duration) -> io::Result<TcpStream> {
    let mut outcome = Err(io::Error::other("its name has no address"));
    for address in addresses {
        outcome = outcome.or_else(|_| TcpStream::connect_timeout(address, timeout));
    }
    let stream = outcome?;
    stream.set_nodelay(true)?;
    stream.set_read_timeout(Some(timeout))?;
    stream.set_write_timeout(Some(SILENCE))?;
    sockopt::set_socket_keepalive(&stream, true)?;
    sockopt::set_tcp_keepidle(&stream, SILENCE / 2)?;
    sockopt::set_tcp_keepintvl(&stream, SILENCE / 6)?;
    sockopt::set_tcp_keepcnt(&stream, 3)?;
    #[cfg(target_os = "linux")]
    sockopt::set_tcp_user_timeout(&stream, SILENCE.as_millis() as u32)?;
    Ok(stream)
}

fn agrees_on_tls(stream: &mut TcpStream, mode: SslMode) -> io::Result<bool> {
    if mode == SslMode::Disable {
        return Ok(false);
    }
    let (mut request, mut answer) = (BytesMut::new(), [0]);
    frontend::ssl_request(&mut request);
    stream.write_all(&request)?;
    match stream.read_exact(&mut answer) {
        Err(error) if error.kind() == io::ErrorKind::WouldBlock => Err(no_answer()),
        Err(error) => Err(error),
        Ok(()) if answer == *b"S" => Ok(true),
        Ok(()) if mode == SslMode::Prefer => Ok(false),
        Ok(()) => Err(io::Error::other("it does not offer TLS, which `sslmode` asks for")),
    }
}
