//! Compares the windows with those of a plain model, which keeps every record and works each window out from nothing.

use std::collections::{BTreeMap, BTreeSet};

use fastrand::Rng;
use headrace_agenda::Memory;
use serde_json::{Value as Json, json};

use super::*;

const ALL_VALUES: &[(&str, &str)] = &[
    ("count", "count"),
    ("given", "count(.n)"),
    ("sum", "sum(.n)"),
    ("mean", "mean(.n)"),
    ("min", "min(.n)"),
    ("max", "max(.n)"),
    ("first", "first(.n)"),
    ("last", "last(.n)"),
    ("distinct", "distinct(.n)"),
    ("top", "top(3; .n)"),
];

#[derive(Clone, Copy, Debug)]
enum Layout {
    Hopping { size: i64, step: i64 },
    Sessions { gap: i64 },
}

#[derive(Clone)]
struct Event {
    key: String,
    time: i64,
    origin: [u8; 4],
    content: Json,
}

/// The plugin without its session.
struct Rig {
    window: Window,
    memory: Memory,
    progress: Progress,
    outputs: Vec<Json>,
}

fn configure(layout: Layout, values: &[(&str, &str)]) -> Result<Window, Refusal> {
    let length = |ms: i64| Some(Duration::from_millis(ms as u64));
    let (size, step, gap) = match layout {
        Layout::Hopping { size, step } => (length(size), length(step), None),
        Layout::Sessions { gap } => (None, None, length(gap)),
    };
    let values = Map(values.iter().map(|&(name, text)| (name.into(), text.into())).collect());
    Window::new(Config { size, step, gap, zone: None, values }, &mut Setup::default())
}

impl Rig {
    fn new(layout: Layout, values: &[(&str, &str)]) -> Self {
        let (memory, progress, outputs) = Default::default();
        Self { window: configure(layout, values).unwrap(), memory, progress, outputs }
    }

    /// Returns the events that were not late.
    fn add(&mut self, events: &[Event], mark: Option<i64>) -> Vec<Event> {
        let Window { shape, values, sampler, .. } = &mut self.window;
        let (mut batch, mut taken) = (Batch::default(), Vec::new());
        for event in events {
            let Some(slice) = shape.slice_of(event.time, mark.max(self.progress.closed)) else {
                continue;
            };
            let content = event.content.to_string();
            let content =
                sampler.document.load_content(Some(content.as_bytes()), Format::Json).unwrap();
            sampler.run(values, content).unwrap();
            batch.add(
                values,
                Some(event.key.as_bytes()),
                slice,
                (event.time, &event.origin),
                sampler,
            );
            taken.push(event.clone());
        }
        shape.store(&self.memory, values, batch, &mut self.progress);
        taken
    }

    /// One tick, which stops after about `room` items.
    fn tick(&mut self, advance: Advance, room: usize) -> bool {
        let Window { shape, values, formatter, .. } = &mut self.window;
        self.memory.room.set(room);
        shape.close(&self.memory, values, advance, &mut self.progress, &mut |window| {
            self.outputs.push(serde_json::from_slice(formatter.format(values, &window)).unwrap());
        })
    }

    fn finish(&mut self) {
        while !self.tick(Advance::End(None), usize::MAX) {}
        assert_eq!(self.memory.entries.borrow().keys().next(), None, "state is left behind");
    }
}

fn event(index: usize, key: &str, time: i64, content: Json) -> Event {
    Event { key: key.to_owned(), time, origin: (index as u32).to_be_bytes(), content }
}

/// The model's windows, by end and key.
fn model(layout: Layout, events: &[Event]) -> BTreeMap<(i64, String), Json> {
    let mut events: Vec<_> = events.iter().collect();
    events.sort_by_key(|event| (&event.key, event.time, event.origin));
    let mut windows = BTreeMap::<_, Vec<&Event>>::new();
    match layout {
        Layout::Hopping { size, step } => {
            for event in events {
                let starts = (event.time - size + 1..=event.time).filter(|start| start % step == 0);
                starts.for_each(|start| {
                    windows.entry((start, start + size, &event.key)).or_default().push(event)
                });
            }
        }
        Layout::Sessions { gap } => {
            for session in events.chunk_by(|a, b| a.key == b.key && b.time - a.time < gap) {
                let (first, last) = (session[0], session[session.len() - 1]);
                windows.insert((first.time, last.time + gap, &first.key), session.to_vec());
            }
        }
    }
    let text = |time: i64| format!("{:.3}", calendar::timestamp(time)).replace(".000", "");
    let window = |((start, end, key), events): ((i64, i64, &String), Vec<&Event>)| {
        let numbers: Vec<_> =
            events.iter().filter_map(|event| event.content["n"].as_i64()).collect();
        let sum = numbers.iter().copied().reduce(|a, b| a + b);
        let mean =
            sum.map_or("null".to_owned(), |sum| (sum as f64 / numbers.len() as f64).to_string());
        let mut top: Vec<_> =
            events.iter().map(|event| &event.content).filter(|it| !it["n"].is_null()).collect();
        top.sort_by_key(|content| std::cmp::Reverse(content["n"].as_i64()));
        top.truncate(3);
        let window = json!({
            "key": key, "start": text(start), "end": text(end), "count": events.len(), "given": numbers.len(),
            "sum": sum, "mean": mean.parse::<Json>().unwrap(), "min": numbers.iter().min(),
            "max": numbers.iter().max(), "first": numbers.first(), "last": numbers.last(),
            "distinct": BTreeSet::from_iter(&numbers).len(), "top": top,
        });
        ((end, key.clone()), window)
    };
    windows.into_iter().map(window).collect()
}

fn is_late(layout: Layout, time: i64, mark: i64) -> bool {
    match layout {
        Layout::Hopping { size, step } => {
            (time + 1..=(time + size).min(mark)).any(|end| (end - size) % step == 0)
        }
        Layout::Sessions { .. } => time < mark,
    }
}

fn random_run(seed: u64) {
    let mut random = Rng::with_seed(seed);
    let step = random.i64(1..8);
    let layout = match seed % 4 {
        0 => Layout::Hopping { size: step, step },
        1 => Layout::Hopping { size: step + random.i64(1..20), step },
        2 => Layout::Hopping { size: step + random.i64(20..200), step },
        _ => Layout::Sessions { gap: step * 2 },
    };
    let mut rig = Rig::new(layout, ALL_VALUES);
    let (mut now, mut mark, mut taken, mut index) = (-150, -200, Vec::new(), 0);
    for _ in 0..40 {
        let mut next_event = || {
            now += if random.u8(..) < 2 { 100 } else { random.i64(0..2) };
            index += 1;
            let content =
                json!({"id": index, "n": (random.u8(..5) > 0).then(|| random.i64(-9..30))});
            event(index, ["a", "ab", ""][random.usize(..3)], now - random.i64(0..25), content)
        };
        let events: Vec<_> = (0..12).map(|_| next_event()).collect();
        let on_time = events.iter().filter(|event| !is_late(layout, event.time, mark));
        let added = rig.add(&events, Some(mark));
        assert!(added.iter().map(|it| it.origin).eq(on_time.map(|it| it.origin)), "seed {seed}");
        taken.extend(added);

        mark = mark.max(now - random.i64(10..60));
        // Records may come between a tick that has stopped short and the next.
        if rig.tick(Advance::Mark(mark), [0, 3, 1000][random.usize(..3)]) && random.u8(..8) == 0 {
            assert_eq!(
                rig.outputs.len(),
                model(layout, &taken).range(..(mark + 1, String::new())).count()
            );
        }
    }
    while !rig.tick(Advance::End(Some(now)), random.usize(..20)) {}
    assert!(rig.outputs.iter().eq(model(layout, &taken).values()), "seed {seed}, {layout:?}");
    rig.finish();

    // A later run starts with no mark, and must not open any of these windows again.
    assert!(rig.add(&[event(0, "a", now, json!({}))], None).is_empty());
    let later = rig.add(&[event(0, "a", now + 500, json!({"n": 1}))], None);
    rig.outputs.clear();
    rig.finish();
    assert!(later.len() == 1 && rig.outputs.iter().eq(model(layout, &later).values()));
}

#[test]
fn random_runs_give_the_models_windows() {
    (0..32).for_each(random_run);
}

#[test]
fn large_values_and_keys_fit_in_state() {
    let layouts = [Layout::Hopping { size: 6000, step: 3000 }, Layout::Sessions { gap: 700 }];
    for layout in layouts {
        let mut rig = Rig::new(layout, &[("top", "top(2500; .n)"), ("ids", "distinct(.id)")]);
        let key = "k".repeat(10_000);
        let content = |n: usize| json!({"n": n, "id": format!("{n:500}")});
        let events: Vec<_> = (0..3000).map(|n| event(n, &key, n as i64, content(n))).collect();
        events.chunks(1000).for_each(|events| _ = rig.add(events, None));
        rig.finish();
        let output = &rig.outputs[0];
        assert_eq!((&output["key"], &output["ids"]), (&json!(key), &json!(3000)));
        assert_eq!(output["top"], Json::from_iter((500..3000).rev().map(content)));
    }
}

#[test]
fn a_hopping_window_costs_little_more_than_a_tumbling_one_of_its_step() {
    let cost = |size| {
        let mut rig = Rig::new(Layout::Hopping { size, step: 1 }, &[("max", "max(.)")]);
        let mut largest = 0;
        for time in 0..5000 {
            rig.add(&[event(0, "a", time, json!(time))], None);
            rig.tick(Advance::Mark(time), usize::MAX);
            largest = largest.max(rig.memory.entries.borrow().values().next().map_or(0, Vec::len));
        }
        (rig.memory.accesses.get(), largest)
    };
    let ((tumbling, _), (hopping, largest)) = (cost(1), cost(3600));
    assert!(hopping < 2 * tumbling && largest < 1000, "{tumbling}, {hopping}, {largest}");
}

#[test]
fn values_can_change_while_a_window_is_open() {
    let layout = Layout::Hopping { size: 10, step: 10 };
    let mut rig = Rig::new(layout, &[("n", "count"), ("gone", "max(.)"), ("total", "sum(.)")]);
    rig.add(&[event(0, "a", 1, json!(5))], None);
    rig.window =
        configure(layout, &[("sum", "sum(.)"), ("new", "distinct(.)"), ("n", "count")]).unwrap();
    rig.add(&[event(1, "a", 2, json!(6)), event(2, "a", 12, json!(7))], None);
    rig.finish();
    let values = |window: &Json| json!([window["sum"], window["new"], window["n"]]);
    assert_eq!(Json::from_iter(rig.outputs.iter().map(values)), json!([[11, null, 2], [7, 1, 1]]));
}

#[test]
fn another_layout_is_taken_on_only_when_no_window_is_open() {
    let mut rig = Rig::new(Layout::Sessions { gap: 5 }, &[]);
    rig.progress.adopt(&rig.memory, "gap: 5ms").unwrap();
    rig.add(&[event(0, "a", 1, json!(5))], None);
    let refusal = rig.progress.adopt(&rig.memory, "size: 1m").unwrap_err();
    assert!(refusal.contains("have `gap: 5ms`, and cannot go on with `size: 1m`"), "{refusal}");
    rig.finish();
    rig.progress.adopt(&rig.memory, "size: 1m").unwrap();
    assert_eq!(rig.progress.closed, Some(6));
}

#[test]
fn strings_count_as_the_numbers_that_they_hold() {
    let values = [
        ("min", "min(.a)"),
        ("max", "max(.a)"),
        ("name", "max(.b)"),
        ("sum", "sum(.c[])"),
        ("n", "distinct(.d)"),
    ];
    let mut rig = Rig::new(Layout::Sessions { gap: 5 }, &values);
    let contents = [
        json!({"a": "9", "b": "Zoe", "c": ["0.1", 0.2], "d": 1}),
        json!({"a": "10", "b": "Al", "c": [], "d": 1.0}),
        json!({"a": "n/a", "c": [null], "d": "1"}),
    ];
    rig.add(&contents.map(|content| event(0, "a", 1, content)), None);
    rig.finish();
    let found = Json::from_iter(values.map(|(name, _)| rig.outputs[0][name].clone()));
    assert_eq!(found, json!([9, 10, "Zoe", 0.3, 2]));
}
