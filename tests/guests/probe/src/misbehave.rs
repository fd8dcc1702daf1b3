//! Spending without end, and malformed arguments.

use std::hint::black_box;
use std::time::Duration;

use wasip2::http::outgoing_handler::handle;
use wasip2::http::types::{Fields, OutgoingRequest};

use crate::headrace::processor::session::{self, Outputs};
use crate::headrace::processor::types::{Column, Pairs};
use crate::headrace::processor::{logging, state, streams};
use crate::{column, emit};

const PIECE: &[u8] = &[b'x'; 1000];

pub fn obey(input: u32, how: &str) {
    let ends = |ends: &[u32]| Column { ends: ends.to_vec(), ..column(b"abc") };
    let child = || Outputs {
        parents: vec![input],
        parent_ends: Vec::new(),
        relationships: Vec::new(),
        contents: column(b""),
    };
    let attribute = |value: &[u8]| {
        session::set_attributes(
            &[0],
            &Pairs { ends: vec![1], names: column(b"a"), values: column(value) },
        );
    };
    match how {
        "leak" => _ = black_box(PIECE.to_vec().leak()),
        "chatter" => (0..20_000).for_each(|_| {
            logging::log("info", "chatter");
            eprintln!("chatter");
            // It names no server, which the host's HTTP library would warn of.
            _ = handle(OutgoingRequest::new(Fields::new()), None);
        }),
        "shout" => (0..20_000).for_each(|_| eprint!("{}", str::from_utf8(PIECE).unwrap())),

        "sleep" => std::thread::sleep(Duration::MAX),
        "memory" => forever(|| _ = black_box(Vec::<u8>::with_capacity(1 << 20).leak())),
        "handles" => forever(|| std::mem::forget(Fields::new())),
        "bytes" => forever(|| emit(&[input], column(PIECE))),
        "records" => forever(|| session::emit(&child())),
        "attributes" => {
            session::emit(&child());
            forever(|| attribute(PIECE));
        }
        "state" => forever(|| state::put(&[input], &column(b"key"), &column(PIECE), &[])),
        "events" => forever(|| session::report(input, "SEND", "", true)),
        "streams" => forever(|| _ = streams::create()),
        "counters" => (0..u32::MAX).for_each(|name| session::add_count(&name.to_string(), 1)),

        "ends-out-of-order" => emit(&[input], ends(&[4, 3])),
        "ends-out-of-range" => emit(&[input], ends(&[u32::MAX])),
        "mark" => emit(&[input], Column { marks: vec![9], ..column(b"") }),
        "parent" => emit(&[u32::MAX], column(b"")),
        "relationship" => session::emit(&Outputs { relationships: vec![7], ..child() }),
        "utf-8" => {
            session::emit(&child());
            attribute(b"\xff");
        }
        _ => panic!("no such misbehaviour: {how}"),
    }
}

fn forever(mut step: impl FnMut()) {
    loop {
        step();
    }
}
