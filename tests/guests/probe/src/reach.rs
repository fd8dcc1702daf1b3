//! Files, variables and sockets.

use std::net::{TcpStream, UdpSocket};
use std::{env, fs, io};

pub fn obey(verb: &str, text: &str) -> io::Result<String> {
    let done = |()| "done".to_owned();
    match verb {
        "read" => fs::read_to_string(text),
        "write" => fs::write(text, "written").map(done),
        "delete" => fs::remove_file(text).map(done),
        "variables" => Ok(format!("{:?}", env::vars().collect::<Vec<_>>())),
        "stdin" => io::read_to_string(io::stdin()).map(|text| format!("{text:?}")),
        "tcp" => TcpStream::connect(text).map(drop).map(done),
        "udp" => UdpSocket::bind("127.0.0.1:0")?.connect(text).map(done),
        _ => panic!("no such order: {verb}"),
    }
}
