//! Plugins that take memory and time, written in WebAssembly's text format.

use headrace_tests::repository;
use wit_component::{StringEncoding, embed_component_metadata};
use wit_parser::Resolve;

/// A plugin that does `work` in each trigger, and then passes its records on. `work` may use
/// `$count`, which is the number of records, `$bytes`, which is their size, and these functions:
///
/// - `$grow` takes and fills so many MiB more, one at a time. It traps if it is refused.
/// - `$hold` does the same until it has so many MiB.
/// - `$sleep` takes milliseconds, `$now` returns them, and `$spin` takes a number of turns.
/// - `$say` logs "the guest has begun".
pub fn doing(work: &str) -> Vec<u8> {
    with_start("", work)
}

/// Like [`doing`], for a plugin that also does `start` when it is configured.
pub fn with_start(start: &str, work: &str) -> Vec<u8> {
    let mut module = wat::parse_str(format!(
        r#"(module
        (import "headrace:processor/session@0.1.0" "contents" (func $contents (param i32)))
        (import "headrace:processor/session@0.1.0" "settle" (func $settle (param i32 i32)))
        (import "headrace:processor/session@0.1.0" "emit"
            (func $emit (param i32 i32 i32 i32 i32 i32 i32 i32 i32 i32 i32 i32)))
        (import "headrace:processor/logging@0.1.0" "log" (func $log (param i32 i32 i32 i32)))
        (import "wasi_snapshot_preview1" "poll_oneoff"
            (func $poll (param i32 i32 i32 i32) (result i32)))
        (import "wasi_snapshot_preview1" "clock_time_get"
            (func $clock (param i32 i64 i32) (result i32)))
        (memory (export "memory") 2)
        (global $heap (mut i32) (i32.const 8192))
        (global $held (mut i32) (i32.const 0))
        (data (i32.const 16) "\40\00\00\00\0e\00\00\00")
        (data (i32.const 32) "\00\00\00\00\60\00\00\00\02\00\00\00")
        (data (i32.const 64) "{{\"name\":\"wat\"}}")
        (data (i32.const 96) "{{}}")
        (data (i32.const 200) "infothe guest has begun")

        ;; The WASI adapter keeps the whole pages that it asks for. All else lasts for one trigger.
        (func (export "cabi_realloc") (param i32 i32 i32) (param $size i32) (result i32)
            (if (i32.ge_u (local.get $size) (i32.const 65536))
                (then (return (i32.mul (memory.grow (i32.const 1)) (i32.const 65536)))))
            (global.get $heap)
            (global.set $heap (i32.and (i32.const -8)
                (i32.add (global.get $heap) (i32.add (local.get $size) (i32.const 7))))))
        (func $grow (param $mib i32)
            (call $hold (i32.add (global.get $held) (local.get $mib))))
        (func $hold (param $mib i32)
            (loop $more (if (i32.lt_u (global.get $held) (local.get $mib)) (then
                (memory.fill (i32.mul (memory.grow (i32.const 16)) (i32.const 65536))
                    (i32.const 1) (i32.const 1048576))
                (global.set $held (i32.add (global.get $held) (i32.const 1)))
                (br $more)))))
        (func $sleep (param $ms i64)
            (i32.store (i32.const 528) (i32.const 1))
            (i64.store (i32.const 536) (i64.mul (local.get $ms) (i64.const 1000000)))
            (drop (call $poll (i32.const 512) (i32.const 576) (i32.const 1) (i32.const 640))))
        (func $now (result i64)
            (drop (call $clock (i32.const 1) (i64.const 0) (i32.const 648)))
            (i64.div_u (i64.load (i32.const 648)) (i64.const 1000000)))
        (func $spin (param $turns i32)
            (loop $again
                (br_if $again (local.tee $turns (i32.sub (local.get $turns) (i32.const 1))))))
        (func $say (call $log (i32.const 200) (i32.const 4) (i32.const 204) (i32.const 19)))

        (func (export "headrace:processor/plugin@0.1.0#describe") (result i32) (i32.const 16))
        (func (export "headrace:processor/plugin@0.1.0#configure") (param i32 i32) (result i32)
            {start} (i32.const 32))
        (func (export "headrace:processor/plugin@0.1.0#on-trigger")
            (param i32 i32) (param $count i32) (param i64 i32 i32 i64 i64) (result i32)
            (local $row i32) (local $bytes i32) (local $until i64)
            (call $contents (i32.const 256))
            (local.set $bytes (i32.load (i32.const 260)))
            {work}
            (loop $next
                (i32.store offset=1024 (i32.shl (local.get $row) (i32.const 2)) (local.get $row))
                (br_if $next (i32.lt_u
                    (local.tee $row (i32.add (local.get $row) (i32.const 1))) (local.get $count))))
            (call $emit (i32.const 1024) (local.get $count)
                (i32.const 0) (i32.const 0) (i32.const 0) (i32.const 0)
                (i32.load (i32.const 256)) (i32.load (i32.const 260))
                (i32.load (i32.const 264)) (i32.load (i32.const 268))
                (i32.load (i32.const 272)) (i32.load (i32.const 276)))
            (call $settle (i32.const 1024) (local.get $count))
            (global.set $heap (i32.const 8192))
            (i32.const 128)))"#
    ))
    .unwrap();
    let mut resolve = Resolve::new();
    let package = resolve.push_file(repository().join("wit/processor.wit")).unwrap();
    let world = resolve.select_world(&[package], Some("processor")).unwrap();
    embed_component_metadata(&mut module, &resolve, world, StringEncoding::UTF8).unwrap();
    module
}
