use std::fs;
use std::time::{Duration, Instant};

use headrace_core::{MemoryState, Role, StateStore, Write, Writes};
use headrace_store::{DataDir, Options};
use tempfile::tempdir;

use crate::{open, put, scope, store};

#[test]
fn stored_state_answers_as_a_map_does_through_flushes_and_restarts() {
    let (folder, model) = (tempdir().unwrap(), MemoryState::default());
    let mut random = fastrand::Rng::with_seed(7);
    // One lane's name begins another's, and keys begin one another.
    let scopes = [scope("a", "in"), scope("a", "in/1"), scope("a", ""), scope("b", "in")];
    let keys: Vec<Vec<u8>> = (0..60)
        .map(|_| (0..random.usize(0..4)).map(|_| random.choice(*b"\0/1\xff").unwrap()).collect())
        .collect();
    let keys: Vec<_> = keys.iter().map(Vec::as_slice).collect();

    let mut data = open(&folder);
    for now in 0..120 {
        let mut writes = || Writes {
            scope: random.choice(&scopes).unwrap().clone(),
            writes: (0..20)
                .map(|_| Write {
                    key: random.choice(&keys).unwrap().to_vec().into(),
                    value: random
                        .choice([None, Some(0), Some(9), Some(30_000)])
                        .unwrap()
                        .map(|size| vec![now as u8; size].into()),
                    expires_ms: random.bool().then(|| now + random.i64(0..20)),
                })
                .collect(),
        };
        let writes = [writes(), writes(), writes()];
        model.store(&writes, now).unwrap();
        data.state().store(&writes, now).unwrap();
        if now % 10 == 9 {
            if random.bool() {
                data.close();
            }
            drop(data);
            data = open(&folder);
        }
        let (state, scope) = (data.state(), random.choice(&scopes).unwrap());
        assert_eq!(state.get(scope, &keys, now), model.get(scope, &keys, now));
        let prefix = random.choice(&keys).unwrap();
        let (prefix, after) = (&prefix[..prefix.len().min(1)], random.choice(&keys).copied());
        for after in [None, after] {
            let scan = |state: &dyn StateStore| state.scan(scope, prefix, after, 5, now);
            assert_eq!(scan(&*state), scan(&model));
        }
    }
}

/// So many writes in so many lanes are applied by several threads.
#[test]
fn a_store_for_many_lanes_gives_each_its_own_writes_also_after_a_crash() {
    let folder = tempdir().unwrap();
    let scopes = Vec::from_iter((0..40).map(|lane| scope("node", &format!("in/{lane}"))));
    let keys = Vec::from_iter((0..300).map(|key: u32| key.to_be_bytes()));
    let value = |lane: &str, key: &[u8]| [lane.as_bytes(), key].concat();
    let writes = Vec::from_iter(scopes.iter().map(|scope| Writes {
        scope: scope.clone(),
        writes: keys.iter().map(|key| put(*key, value(&scope.lane, key), None)).collect(),
    }));
    let check = |data: DataDir| {
        for scope in &scopes {
            let expected = keys.iter().map(|key| Some(value(&scope.lane, key).into()));
            let keys = Vec::from_iter(keys.iter().map(|key| &key[..]));
            assert_eq!(data.state().get(scope, &keys, 0).unwrap(), Vec::from_iter(expected));
        }
    };

    let data = open(&folder);
    data.state().store(&writes, 0).unwrap();
    check(data);
    check(open(&folder));
}

/// SQLite refuses a row of 1 GB. `STORE_MIB=1100` tries a store of that size.
#[test]
fn a_large_store_is_split_into_small_rows_and_is_still_all_or_nothing() {
    const MIB: usize = 1 << 20;
    let count = std::env::var("STORE_MIB").map_or(20, |mib| mib.parse::<usize>().unwrap());
    let (folder, scope) = (tempdir().unwrap(), scope("a", "in"));
    let value = bytes::Bytes::from(vec![7; MIB]);
    let write = |key: usize| Write { value: Some(value.clone()), ..put(key.to_string(), "", None) };
    let writes = [Writes { scope: scope.clone(), writes: (0..count).map(write).collect() }];
    let stored = |data: &DataDir| {
        let get = |key: usize| data.state().get(&scope, &[key.to_string().as_bytes()], 0).unwrap();
        (0..count).filter(|&key| get(key) == [Some(value.clone())]).count()
    };

    let data = open(&folder);
    let db = rusqlite::Connection::open(folder.path().join("headrace.db")).unwrap();
    db.execute_batch(
        "CREATE TRIGGER third_row BEFORE INSERT ON state_writes
         WHEN (SELECT count(*) FROM state_writes) = 2 BEGIN SELECT raise(ABORT, 'no'); END",
    )
    .unwrap();
    data.state().store(&writes, 0).unwrap_err();
    assert_eq!(stored(&data), 0);
    drop(data);
    let data = open(&folder);
    assert_eq!(stored(&data), 0);

    db.execute_batch("DROP TRIGGER third_row").unwrap();
    data.state().store(&writes, 0).unwrap();
    let largest =
        db.query_row("SELECT max(length(writes)) FROM state_writes", (), |row| row.get(0));
    assert!(largest.is_ok_and(|bytes: i64| bytes < 6 * MIB as i64));
    assert_eq!(stored(&data), count);
    drop(data);

    // The first opening applies the rows, and the second reads the files that closing has written.
    for _ in 0..2 {
        let data = open(&folder);
        assert_eq!(stored(&data), count);
        data.close();
    }
}

#[test]
fn a_key_that_is_written_again_and_again_does_not_pile_up_rows_for_the_next_start() {
    let (folder, scope) = (tempdir().unwrap(), scope("a", "in"));
    let (data, value) = (open(&folder), |round: u8| bytes::Bytes::from(vec![round; 1 << 20]));
    let db = rusqlite::Connection::open(folder.path().join("headrace.db")).unwrap();
    for round in 0..80 {
        let write = Write { value: Some(value(round)), ..put("key", "", None) };
        data.state()
            .store(&[Writes { scope: scope.clone(), writes: vec![write].into() }], 0)
            .unwrap();
        let rows: i64 =
            db.query_row("SELECT count(*) FROM state_writes", (), |row| row.get(0)).unwrap();
        assert!(rows <= 33, "{rows} MiB of rows");
    }
    drop(data);
    assert_eq!(open(&folder).state().get(&scope, &[b"key"], 0).unwrap(), [Some(value(79))]);
}

#[test]
fn expired_keys_give_their_space_back_even_if_keys_only_rise() {
    const MIB: usize = 1 << 20;
    let folder = tempdir().unwrap();
    let (data, scope) = (open(&folder), scope("a", "in"));
    store(&data, &scope, [put("lasting", "value", None)], 0);
    let (start, mut now) = (Instant::now(), 0);
    // Three keys are alive at any time.
    while now < 80 || data.state().exceeds("a", 48 * MIB as u64, now) {
        assert!(start.elapsed() < Duration::from_secs(180), "the state only grew");
        now += 1;
        store(&data, &scope, [put(format!("{now:09}"), vec![1; MIB], Some(now + 2))], now);
    }
    let keys = [b"lasting".as_slice(), b"000000001"];
    assert_eq!(data.state().get(&scope, &keys, now).unwrap(), [Some("value".into()), None]);
}

#[test]
fn state_at_its_limit_gets_below_it_once_its_keys_have_expired() {
    const HOUR_MS: i64 = 3_600_000;
    let folder = tempdir().unwrap();
    let (data, scope) = (open(&folder), scope("a", "in"));
    store(&data, &scope, [put("large", vec![1; 1 << 20], Some(HOUR_MS)), put("k", "v", None)], 0);
    assert!(data.state().exceeds("a", 100_000, 1));

    let start = Instant::now();
    while data.state().exceeds("a", 100_000, HOUR_MS) {
        assert!(start.elapsed() < Duration::from_secs(180), "the state stayed full");
        std::thread::sleep(Duration::from_millis(5));
    }
    assert_eq!(data.state().get(&scope, &[b"k"], HOUR_MS).unwrap(), [Some("v".into())]);
}

#[test]
fn a_long_scan_joins_recent_writes_with_those_in_files() {
    let (folder, model, scope) = (tempdir().unwrap(), MemoryState::default(), scope("a", "in"));
    let (data, mut random) = (open(&folder), fastrand::Rng::with_seed(3));
    for round in 0..3 {
        data.close();
        let write = |_| Write {
            key: random.u16(..4000).wrapping_mul(16_411).to_be_bytes().to_vec().into(),
            value: (random.u8(..4) > 0).then(|| vec![round; 1000].into()),
            expires_ms: random.bool().then_some(5),
        };
        let writes = [Writes { scope: scope.clone(), writes: (0..2500).map(write).collect() }];
        model.store(&writes, 0).unwrap();
        data.state().store(&writes, 0).unwrap();
    }
    for prefix in [&b""[..], b"\x07", b"\xff"] {
        for after in [None, Some(&b"\x07\x80"[..]), Some(b"\xff\xff\xff")] {
            let scan = |state: &dyn StateStore| state.scan(&scope, prefix, after, 1000, 9).unwrap();
            assert!(scan(&*data.state()) == scan(&model), "{prefix:?} after {after:?}");
        }
    }
}

#[test]
fn expired_keys_that_scans_keep_passing_over_are_removed() {
    const HOUR_MS: i64 = 3_600_000;
    let folder = tempdir().unwrap();
    let (data, scope) = (open(&folder), scope("a", "in"));
    let expiring = (0..10_000).map(|number| put(format!("{number:0100}"), "", Some(HOUR_MS)));
    store(&data, &scope, expiring.chain([put("live", "", None)]), 0);
    let first_key = |now| data.state().scan(&scope, b"", None, 1, now).unwrap().remove(0).0;

    for _ in 0..4 {
        assert_eq!(first_key(HOUR_MS), "live");
    }
    // At time 0 nothing has expired, so that scan shows what is still stored.
    let start = Instant::now();
    while first_key(0) != "live" {
        assert!(start.elapsed() < Duration::from_secs(180), "the expired keys stayed");
        std::thread::sleep(Duration::from_millis(5));
    }
}

#[test]
fn a_clock_that_is_set_back_does_not_keep_full_state_from_being_swept() {
    const DAY_MS: i64 = 86_400_000;
    let folder = tempdir().unwrap();
    let (data, scope) = (open(&folder), scope("a", "in"));
    store(&data, &scope, [put("k", "v", None)], 10 * DAY_MS);
    store(&data, &scope, [put("large", vec![1; 1 << 20], Some(DAY_MS))], 0);

    let start = Instant::now();
    while data.state().exceeds("a", 100_000, DAY_MS) {
        assert!(start.elapsed() < Duration::from_secs(180), "the state stayed full");
        std::thread::sleep(Duration::from_millis(5));
    }
}

#[test]
fn fresh_forgets_state_and_what_sources_read_but_not_what_sinks_wrote() {
    let folder = tempdir().unwrap();
    let (data, scope) = (open(&folder), scope("a", "in"));
    store(&data, &scope, [put("key", "value", None)], 0);
    for role in [Role::Source, Role::Sink] {
        data.bookmarks("node", role).save(&[("mark".into(), Some(vec![1]))]).unwrap();
    }
    let first_id = data.first_flowfile_id();
    drop(data);

    let data = DataDir::open(&folder, Options { fresh: true, ..Options::default() }).unwrap();
    assert_eq!(data.state().get(&scope, &[b"key"], 0).unwrap(), [None]);
    assert_eq!(data.bookmarks("node", Role::Source).load().unwrap(), []);
    assert_eq!(data.bookmarks("node", Role::Sink).load().unwrap(), [("mark".into(), vec![1])]);
    assert!(data.first_flowfile_id().0 > first_id.0 + u64::from(u32::MAX));
}

#[test]
fn a_flipped_bit_in_a_tree_is_an_error_and_not_a_missing_key() {
    let folder = tempdir().unwrap();
    let (data, scope) = (open(&folder), scope("a", "in"));
    store(&data, &scope, [put("key", vec![1; 1 << 20], None)], 0);
    data.close();
    drop(data);
    let table = fs::read_dir(folder.path().join("state/1/tables")).unwrap().next();
    let table = table.unwrap().unwrap().path();
    let mut bytes = fs::read(&table).unwrap();
    bytes[500_000] ^= 1;
    fs::write(&table, bytes).unwrap();

    let error = open(&folder).state().get(&scope, &[b"key"], 0).unwrap_err();
    assert!(error.0.contains("state/1 is damaged"), "{error}");
}
