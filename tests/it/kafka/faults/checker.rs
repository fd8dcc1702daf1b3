//! Says whether the topics are what the harness's flow must make of its input. It knows the
//! flow's meaning and the records' JSON, and nothing of the host.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::Value;

/// Ids with the same remainder by this number cross to one lane, where so many ids in a row share a window.
pub const SHARDS: u64 = 7;
pub const WINDOW_IDS: u64 = 100;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Promise {
    AtLeastOnce,
    ExactlyOnce,
}

/// The committed values of each topic.
#[derive(Clone, Default)]
pub struct Topics {
    /// `{"id", "user", "parts", "note"}`. An id may repeat, and a note may be `poison`.
    pub input: Vec<Value>,
    /// `{"id", "part"}`, for each part of each good input.
    pub parts: Vec<Value>,
    /// Arrays of the same.
    pub bundles: Vec<Value>,
    /// `{"key", "count"}`, which add up to each user's good inputs. They are written all along, so at
    /// least once they may repeat.
    pub counts: Vec<Value>,
    /// The same, but written only at the end. They are exact in both modes.
    pub totals: Vec<Value>,
    /// `{"first", "count", "sum"}` of the good ids of one shard in one window.
    pub windows: Vec<Value>,
    /// The poisoned inputs.
    pub dead: Vec<Value>,
    pub lag: i64,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Violation {
    Lost(Output),
    Doubled(Output),
    Invented(Output),
    /// Some of this input's outputs are there, and not all.
    Torn(u64),
    Miscounted {
        user: String,
        expected: u64,
        counted: u64,
    },
    Lag(i64),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Output {
    Part { id: u64, part: u64 },
    Bundled { id: u64, part: u64 },
    Dead { id: u64 },
    Window { first: u64, count: u64, sum: u64 },
}

fn number(value: &Value, name: &str) -> u64 {
    value[name].as_u64().unwrap_or_else(|| panic!("no {name} in {value}"))
}

impl Topics {
    fn distinct_inputs(&self) -> BTreeMap<u64, &Value> {
        self.input.iter().map(|input| (number(input, "id"), input)).collect()
    }

    /// Every output that the input must lead to.
    fn expected(&self) -> BTreeSet<Output> {
        let (inputs, mut windows) = (self.distinct_inputs(), BTreeMap::<_, Vec<_>>::new());
        for (&id, _) in inputs.iter().filter(|(_, input)| input["note"] != "poison") {
            windows.entry((id % SHARDS, id / WINDOW_IDS)).or_default().push(id);
        }
        let windows = windows.into_values().map(|ids| Output::Window {
            first: ids[0],
            count: ids.len() as u64,
            sum: ids.iter().sum(),
        });
        inputs.values().flat_map(|input| outputs_of(input)).chain(windows).collect()
    }

    /// How often each output is there.
    fn seen(&self) -> BTreeMap<Output, u64> {
        let parts = self
            .parts
            .iter()
            .map(|it| Output::Part { id: number(it, "id"), part: number(it, "part") });
        let bundled = self.bundles.iter().flat_map(|bundle| bundle.as_array().unwrap());
        let bundled =
            bundled.map(|it| Output::Bundled { id: number(it, "id"), part: number(it, "part") });
        let dead = self.dead.iter().map(|it| Output::Dead { id: number(it, "id") });
        let windows = self.windows.iter().map(|it| {
            let [first, count, sum] = ["first", "count", "sum"].map(|name| number(it, name));
            Output::Window { first, count, sum }
        });
        let mut seen = BTreeMap::new();
        parts
            .chain(bundled)
            .chain(dead)
            .chain(windows)
            .for_each(|output| *seen.entry(output).or_default() += 1);
        seen
    }
}

fn outputs_of(input: &Value) -> Vec<Output> {
    let id = number(input, "id");
    if input["note"] == "poison" {
        return vec![Output::Dead { id }];
    }
    (0..number(input, "parts"))
        .flat_map(|part| [Output::Part { id, part }, Output::Bundled { id, part }])
        .collect()
}

/// For any moment at which no transaction is open.
pub fn check_midway(topics: &Topics, promise: Promise) -> Vec<Violation> {
    let (seen, inputs) = (topics.seen(), topics.distinct_inputs());
    let expected = topics.expected();
    let invented = seen.keys().filter(|output| !expected.contains(output));
    let mut violations: Vec<_> = invented.copied().map(Violation::Invented).collect();
    if promise == Promise::ExactlyOnce {
        violations.extend(
            seen.iter().filter(|(_, times)| **times > 1).map(|(it, _)| Violation::Doubled(*it)),
        );
        let is_torn = |input: &Value| {
            let present: BTreeSet<_> =
                outputs_of(input).iter().map(|it| seen.contains_key(it)).collect();
            present.len() > 1
        };
        violations.extend(
            inputs.iter().filter(|(_, input)| is_torn(input)).map(|(id, _)| Violation::Torn(*id)),
        );
    }
    violations
}

/// For when the flow has read all its input, and has had its last ticks.
pub fn check_end(topics: &Topics, promise: Promise) -> Vec<Violation> {
    let (mut violations, seen, inputs) =
        (check_midway(topics, promise), topics.seen(), topics.distinct_inputs());
    let expected = topics.expected().into_iter();
    violations.extend(expected.filter(|output| !seen.contains_key(output)).map(Violation::Lost));

    for (counts, may_repeat) in
        [(&topics.counts, promise == Promise::AtLeastOnce), (&topics.totals, false)]
    {
        let mut users = BTreeMap::<&str, (u64, u64)>::new();
        for input in inputs.values().filter(|input| input["note"] != "poison") {
            users.entry(input["user"].as_str().unwrap()).or_default().0 += 1;
        }
        for count in counts {
            users.entry(count["key"].as_str().unwrap()).or_default().1 += number(count, "count");
        }
        for (user, (expected, counted)) in users {
            if counted < expected || (counted > expected && !may_repeat) {
                violations.push(Violation::Miscounted { user: user.to_owned(), expected, counted });
            }
        }
    }
    violations.extend((topics.lag != 0).then_some(Violation::Lag(topics.lag)));
    violations
}

mod planted {
    use serde_json::json;

    use super::Promise::*;
    use super::Violation::*;
    use super::*;

    const PART: Output = Output::Part { id: 1, part: 1 };

    fn sound() -> Topics {
        let good = json!({"id": 1, "user": "a", "parts": 2});
        let poison = json!({"id": 2, "user": "a", "parts": 1, "note": "poison"});
        let parts = vec![json!({"id": 1, "part": 0}), json!({"id": 1, "part": 1})];
        Topics {
            input: vec![good.clone(), poison.clone(), good],
            bundles: vec![json!(parts)],
            parts,
            counts: vec![json!({"key": "a", "count": 1})],
            totals: vec![json!({"key": "a", "count": 1})],
            windows: vec![json!({"first": 1, "count": 1, "sum": 1})],
            dead: vec![poison],
            lag: 0,
        }
    }

    #[track_caller]
    fn assert_found(
        plant: fn(&mut Topics),
        at_least_once: &[Violation],
        exactly_once: &[Violation],
    ) {
        let mut topics = sound();
        plant(&mut topics);
        assert_eq!(check_end(&topics, AtLeastOnce), at_least_once);
        assert_eq!(check_end(&topics, ExactlyOnce), exactly_once);
    }

    #[test]
    fn sound_topics_pass() {
        assert_found(|_| {}, &[], &[]);
    }

    #[test]
    fn a_lost_output_is_caught() {
        assert_found(|it| it.parts.truncate(1), &[Lost(PART)], &[Torn(1), Lost(PART)]);
        let letter = [Lost(Output::Dead { id: 2 })];
        assert_found(|it| it.dead.clear(), &letter, &letter);
        let bundled = Lost(Output::Bundled { id: 1, part: 1 });
        assert_found(
            |it| it.bundles = vec![json!([it.parts[0]])],
            std::slice::from_ref(&bundled),
            &[Torn(1), bundled.clone()],
        );
    }

    #[test]
    fn a_doubled_output_is_caught_exactly_once() {
        assert_found(|it| it.parts.push(it.parts[1].clone()), &[], &[Doubled(PART)]);
        assert_found(
            |it| it.dead.push(it.dead[0].clone()),
            &[],
            &[Doubled(Output::Dead { id: 2 })],
        );
        assert_found(
            |it| it.bundles.push(json!([it.parts[0]])),
            &[],
            &[Doubled(Output::Bundled { id: 1, part: 0 })],
        );
    }

    #[test]
    fn an_output_that_no_input_explains_is_caught() {
        let invented = [Invented(Output::Dead { id: 1 })];
        assert_found(|it| it.dead.push(it.input[0].clone()), &invented, &invented);
    }

    #[test]
    fn a_torn_input_is_caught_midway_and_an_unread_one_is_not() {
        let mut topics = Topics { bundles: Vec::new(), ..sound() };
        assert_eq!(check_midway(&topics, ExactlyOnce), [Torn(1)]);
        topics.parts.clear();
        assert_eq!(check_midway(&topics, ExactlyOnce), []);
    }

    #[test]
    fn a_wrong_count_is_caught() {
        let counted = |counted| [Miscounted { user: "a".into(), expected: 1, counted }];
        assert_found(|it| it.counts.clear(), &counted(0), &counted(0));
        assert_found(|it| it.counts.push(it.counts[0].clone()), &[], &counted(2));
        assert_found(|it| it.totals.clear(), &counted(0), &counted(0));
        assert_found(|it| it.totals.push(it.totals[0].clone()), &counted(2), &counted(2));
    }

    #[test]
    fn a_window_that_is_wrong_missing_or_doubled_is_caught() {
        let window = |count| Output::Window { first: 1, count, sum: 1 };
        let wrong = [Invented(window(2)), Lost(window(1))];
        assert_found(|it| it.windows[0]["count"] = json!(2), &wrong, &wrong);
        assert_found(|it| it.windows.clear(), &wrong[1..], &wrong[1..]);
        assert_found(|it| it.windows.push(it.windows[0].clone()), &[], &[Doubled(window(1))]);
    }

    #[test]
    fn lag_is_caught() {
        assert_found(|it| it.lag = 3, &[Lag(3)], &[Lag(3)]);
    }
}
