//! A loopback HTTP server that counts what reaches it.

use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::TcpListener;
use std::process::Command;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::thread;

use headrace_tests::Project;
use native_tls::{Identity, TlsAcceptor};

pub struct Server {
    pub port: u16,
    connections: Arc<AtomicUsize>,
}

impl Server {
    pub fn plain() -> Self {
        Self::start(None)
    }

    /// Its certificate is for `localhost` alone, and is left in the project's `cert.pem`.
    pub fn tls(project: &Project) -> Self {
        let arguments = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 2 \
            -subj /CN=localhost -addext subjectAltName=DNS:localhost -keyout key.pem -out cert.pem";
        let mut openssl = Command::new("openssl");
        openssl.args(arguments.split_whitespace()).current_dir(project.root());
        assert!(openssl.output().unwrap().status.success());
        let identity = Identity::from_pkcs8(&project.bytes("cert.pem"), &project.bytes("key.pem"));
        Self::start(Some(TlsAcceptor::new(identity.unwrap()).unwrap()))
    }

    fn start(tls: Option<TlsAcceptor>) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let server =
            Self { port: listener.local_addr().unwrap().port(), connections: Arc::default() };
        let connections = server.connections.clone();
        thread::spawn(move || {
            for stream in listener.incoming().flatten() {
                connections.fetch_add(1, Ordering::SeqCst);
                let tls = tls.clone();
                thread::spawn(move || match tls {
                    Some(tls) => serve(tls.accept(stream).ok()?).ok(),
                    None => serve(stream).ok(),
                });
            }
        });
        server
    }

    pub fn url(&self) -> String {
        format!("http://127.0.0.1:{}", self.port)
    }

    pub fn connections(&self) -> usize {
        self.connections.load(Ordering::SeqCst)
    }
}

fn serve(stream: impl Read + Write) -> io::Result<()> {
    let mut stream = BufReader::new(stream);
    loop {
        let head = read_until(&mut stream, "")?;
        let mut request = head[0].split(' ');
        let (method, path) = (request.next().unwrap(), request.next().unwrap());
        if method == "POST" {
            // The last chunk has the size 0, and the probe's data has no line ends.
            read_until(&mut stream, "0")?;
            read_until(&mut stream, "")?;
        }
        let ok =
            |length: usize, body: &str| format!("200 OK\r\ncontent-length: {length}\r\n\r\n{body}");
        let answer = match path.split_once('?') {
            Some(("/redirect", to)) => {
                format!("302 Found\r\nlocation: {to}\r\ncontent-length: 0\r\n\r\n")
            }
            _ if path == "/silent" => continue,
            _ if path == "/stalls" => ok(10, "half"),
            _ if path == "/large" => ok(3 << 20, &"x".repeat(3 << 20)),
            _ => ok(path.len(), path),
        };
        stream.get_mut().write_all(format!("HTTP/1.1 {answer}").as_bytes())?;
    }
}

fn read_until(stream: &mut impl BufRead, last: &str) -> io::Result<Vec<String>> {
    let mut lines = Vec::new();
    for line in stream.lines() {
        match line? {
            line if line == last => return Ok(lines),
            line => lines.push(line),
        }
    }
    Err(io::ErrorKind::UnexpectedEof.into())
}
