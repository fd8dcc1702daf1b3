//! A small HTTP server on loopback, whose answers a test scripts.

use std::collections::HashMap;
use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::{Arc, Mutex};
use std::thread;

use serde_json::{Value, json};

#[derive(Clone, Debug)]
pub struct Request {
    pub method: String,
    pub target: String,
    /// Names are in lower case.
    pub headers: HashMap<String, String>,
    pub body: String,
    /// How many requests with this target and body came before.
    pub repeats: usize,
}

/// A status, header lines that each end in CRLF, and a body. The server adds `Content-Length`,
/// unless the headers have that or `Transfer-Encoding`.
pub struct Answer<Body = String>(pub u16, pub &'static str, pub Body);

impl Answer {
    pub fn status(status: u16) -> Self {
        Self(status, "", String::new())
    }

    pub fn json(status: u16, body: impl ToString) -> Self {
        Self(status, "Content-Type: application/json; charset=utf-8\r\n", body.to_string())
    }
}

pub struct Server {
    pub url: String,
    requests: Arc<Mutex<Vec<Request>>>,
}

impl Server {
    pub fn start<Body: AsRef<[u8]>>(
        answer: impl Fn(&Request) -> Answer<Body> + Send + Sync + 'static,
    ) -> Self {
        Self::on_port(0, answer)
    }

    /// Each request has a thread of its own, so `answer` may wait for another.
    pub fn on_port<Body: AsRef<[u8]>>(
        port: u16,
        answer: impl Fn(&Request) -> Answer<Body> + Send + Sync + 'static,
    ) -> Self {
        let listener = TcpListener::bind(("127.0.0.1", port)).unwrap();
        let server = Self {
            url: format!("http://{}", listener.local_addr().unwrap()),
            requests: Arc::default(),
        };
        let (requests, answer) = (server.requests.clone(), Arc::new(answer));
        thread::spawn(move || {
            for stream in listener.incoming().flatten() {
                let (requests, answer) = (requests.clone(), answer.clone());
                thread::spawn(move || serve(&stream, &requests, &*answer));
            }
        });
        server
    }

    /// The node's `allow` for this server.
    pub fn allow(&self) -> Value {
        json!({"http": [self.url]})
    }

    pub fn requests(&self) -> Vec<Request> {
        self.requests.lock().unwrap().clone()
    }
}

fn serve<Body: AsRef<[u8]>>(
    mut stream: &TcpStream,
    log: &Mutex<Vec<Request>>,
    answer: &dyn Fn(&Request) -> Answer<Body>,
) -> io::Result<()> {
    let mut reader = BufReader::new(stream);
    let head: Vec<_> =
        reader.by_ref().lines().map_while(Result::ok).take_while(|line| !line.is_empty()).collect();
    let Some((start, headers)) = head.split_first() else { return Ok(()) };
    let start: Vec<_> = start.split(' ').collect();
    let headers = headers.iter().filter_map(|line| line.split_once(": "));
    let headers: HashMap<_, _> =
        headers.map(|(name, value)| (name.to_lowercase(), value.to_owned())).collect();
    let body = io::read_to_string(
        reader.take(headers.get("content-length").map_or(0, |it| it.parse().unwrap())),
    )?;

    let mut requests = log.lock().unwrap();
    let repeats = requests
        .iter()
        .filter(|earlier| earlier.target == start[1] && earlier.body == body)
        .count();
    let request =
        Request { method: start[0].into(), target: start[1].into(), headers, body, repeats };
    requests.push(request.clone());
    drop(requests);

    let Answer(status, headers, body) = answer(&request);
    write!(stream, "HTTP/1.1 {status} X\r\n{headers}Connection: close\r\n")?;
    if !headers.contains("Content-Length") && !headers.contains("Transfer-Encoding") {
        write!(stream, "Content-Length: {}\r\n", body.as_ref().len())?;
    }
    stream.write_all(&[b"\r\n", body.as_ref()].concat())
}
