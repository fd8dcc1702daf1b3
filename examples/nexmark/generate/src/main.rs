//! Writes Nexmark's events into the folder `data`: `generate [EVENTS [EVENTS_A_SECOND [KIND]...]]`.
//! With kinds, which are `persons`, `auctions` and `bids`, only their files are written.

use std::error::Error;
use std::fs::{self, File};
use std::io::{self, BufWriter, Write};

use nexmark::EventGenerator;
use nexmark::config::NexmarkConfig;
use nexmark::event::Event;
use serde_json::json;

const DEFAULT_EVENTS: usize = 20_000;
/// 2025-01-01T00:00:00Z. The generator would otherwise start at the clock's time, and no two runs
/// would be alike.
const BASE_TIME: u64 = 1_735_689_600_000;
/// In event time. At this rate, a small input spans many windows.
const EVENTS_A_SECOND: usize = 100;
/// Events are shuffled in groups of this many, so one comes at most two seconds out of order.
const SHUFFLED: usize = 200;
const SIDE_ROWS: usize = 10_000;

fn main() -> Result<(), Box<dyn Error>> {
    let mut args = std::env::args().skip(1);
    let mut number = |default: usize| match args.next() {
        Some(text) => text.parse().map_err(|_| format!("`{text}` is not a number of events")),
        None => Ok(default),
    };
    let (count, rate) = (number(DEFAULT_EVENTS)?, number(EVENTS_A_SECOND)?);
    let kinds: Vec<_> = args.collect();
    let open = |kind: &str| -> io::Result<Box<dyn Write>> {
        if kinds.is_empty() || kinds.iter().any(|wanted| wanted == kind) {
            create(&format!("{kind}.jsonl"))
        } else {
            Ok(Box::new(io::sink()))
        }
    };
    let config = NexmarkConfig {
        base_time: BASE_TIME,
        first_rate: rate,
        next_rate: rate,
        out_of_order_group_size: SHUFFLED,
        ..NexmarkConfig::default()
    };

    fs::create_dir_all("data")?;
    let mut persons = open("persons")?;
    let mut auctions = open("auctions")?;
    let mut bids = open("bids")?;
    for event in EventGenerator::new(config).take(count) {
        let (file, record) = match event {
            Event::Person(it) => (
                &mut persons,
                json!({
                    "id": it.id, "name": it.name, "email_address": it.email_address,
                    "credit_card": it.credit_card, "city": it.city, "state": it.state,
                    "date_time": it.date_time, "extra": it.extra,
                }),
            ),
            Event::Auction(it) => (
                &mut auctions,
                json!({
                    "id": it.id, "item_name": it.item_name, "description": it.description,
                    "initial_bid": it.initial_bid, "reserve": it.reserve, "expires": it.expires,
                    "seller": it.seller, "category": it.category,
                    "date_time": it.date_time, "extra": it.extra,
                }),
            ),
            Event::Bid(it) => (
                &mut bids,
                json!({
                    "auction": it.auction, "bidder": it.bidder, "price": it.price,
                    "channel": it.channel, "url": it.url,
                    "date_time": it.date_time, "extra": it.extra,
                }),
            ),
        };
        writeln!(file, "{record}")?;
    }

    let mut side = create("side.csv")?;
    writeln!(side, "key,value")?;
    for key in 0..SIDE_ROWS {
        writeln!(side, "{key},row {key}")?;
    }
    for mut file in [persons, auctions, bids, side] {
        file.flush()?;
    }
    Ok(())
}

fn create(name: &str) -> io::Result<Box<dyn Write>> {
    Ok(Box::new(BufWriter::new(File::create(format!("data/{name}"))?)))
}
