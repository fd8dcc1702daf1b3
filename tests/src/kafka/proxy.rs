//! A proxy in front of a real broker, with which a test delays, fails or loses chosen answers.

use std::io::{self, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::Arc;
use std::thread;

use super::Kafka;

/// The numbers by which Kafka's protocol knows some kinds of request.
pub mod api {
    pub const PRODUCE: i16 = 0;
    pub const METADATA: i16 = 3;
    pub const OFFSET_FETCH: i16 = 9;
    pub const HEARTBEAT: i16 = 12;
    pub const API_VERSIONS: i16 = 18;
    pub const ADD_OFFSETS_TO_TRANSACTION: i16 = 25;
    pub const END_TRANSACTION: i16 = 26;
    pub const CONSUMER_GROUP_HEARTBEAT: i16 = 68;
}

/// What the client gets for a request, which the broker has carried out in any case.
pub enum Answer {
    AsGiven,
    /// The answer with this error code, unless it has one. It works for heartbeats and for adding offsets to a
    /// transaction.
    Error(i16),
    /// Metadata that lists no broker, as a cluster's last one gives while it shuts down.
    NoBrokers,
    /// The connection is closed.
    Lost,
}

impl Kafka {
    /// Starts a proxy for this one broker, and returns its address. `decide` is told the kind of each
    /// request once the broker has answered. It may block, which holds up that connection.
    pub fn proxy(&self, decide: impl Fn(i16) -> Answer + Send + Sync + 'static) -> String {
        let listener = TcpListener::bind("127.0.0.1:0").expect("a port");
        let address = listener.local_addr().expect("an address").to_string();
        let (broker, own, decide) = (self.address.clone(), address.clone(), Arc::new(decide));
        thread::spawn(move || {
            for client in listener.incoming().flatten() {
                let (broker, own, decide) = (broker.clone(), own.clone(), decide.clone());
                thread::spawn(move || relay(client, &broker, &own, &*decide));
            }
        });
        address
    }
}

/// A broker answers a connection's requests one at a time, so the proxy can too.
fn relay(
    mut client: TcpStream,
    broker: &str,
    own: &str,
    decide: &impl Fn(i16) -> Answer,
) -> io::Result<()> {
    let mut server = TcpStream::connect(broker)?;
    let (broker, own) = (encoded(broker), encoded(own));
    loop {
        let request = read_frame(&mut client)?;
        server.write_all(&request)?;
        let mut answer = read_frame(&mut server)?;
        // Wherever the broker gives its address, the client must come back to the proxy.
        while let Some(at) = answer.windows(broker.len()).position(|bytes| bytes == broker) {
            answer[at..][..own.len()].copy_from_slice(&own);
        }
        let kind = i16::from_be_bytes([request[4], request[5]]);
        match decide(kind) {
            Answer::AsGiven => {}
            Answer::Error(code) => {
                // It follows the length, the request's number and the throttle time. The newer
                // header of a heartbeat has one more byte.
                let at = if kind == api::CONSUMER_GROUP_HEARTBEAT { 13 } else { 12 };
                if answer[at..][..2] == [0, 0] {
                    answer[at..][..2].copy_from_slice(&code.to_be_bytes());
                }
            }
            Answer::NoBrokers => remove_the_broker(&mut answer, &own),
            Answer::Lost => return Ok(()),
        }
        client.write_all(&answer)?;
    }
}

/// Takes the one broker, which has this address, out of an answer with metadata.
fn remove_the_broker(answer: &mut Vec<u8>, address: &[u8]) {
    let at = answer.windows(address.len()).position(|bytes| bytes == address).expect("a broker");
    // Before the address are the list's length plus one, the broker's id and the host's length. After it
    // are an empty rack and no tagged fields.
    answer.splice(at - 6..at + address.len() + 2, [1]);
    let length = answer.len() as u32 - 4;
    answer[..4].copy_from_slice(&length.to_be_bytes());
}

/// A request or an answer, with the length that it starts with.
fn read_frame(stream: &mut TcpStream) -> io::Result<Vec<u8>> {
    let mut length = [0; 4];
    stream.read_exact(&mut length)?;
    let mut frame = length.to_vec();
    frame.resize(4 + u32::from_be_bytes(length) as usize, 0);
    stream.read_exact(&mut frame[4..])?;
    Ok(frame)
}

/// A host and a port, as they follow each other in an answer.
fn encoded(address: &str) -> Vec<u8> {
    let (host, port) = address.split_once(':').expect("a host and a port");
    [host.as_bytes(), &port.parse::<i32>().expect("a port").to_be_bytes()].concat()
}
