//! Core modules written by hand, for what no compiler would produce.

use std::sync::Arc;
use std::time::Duration;

use headrace_core::{
    BatchBuilder, Ending, ErrorKind, FlowFile, Limits, MemoryState, NodeSpec, Processor,
    RecordError, Report, Role, Session, Time,
};
use headrace_sandbox::{Sandbox, Setup, embed_wit};

const MIB: usize = 1024 * 1024;

/// A plugin that drops its first input. The fields are spliced in where their names say.
#[derive(Default)]
struct Module {
    imports: &'static str,
    items: &'static str,
    describe: &'static str,
    configure: &'static str,
    trigger: &'static str,
}

impl Module {
    fn bare(&self) -> Vec<u8> {
        let Self { imports, items, describe, configure, trigger } = self;
        wat::parse_str(format!(
            r#"(module
            (import "headrace:processor/session@0.1.0" "settle" (func $settle (param i32 i32)))
            {imports}
            (memory (export "memory") 2)
            {items}
            (data (i32.const 16) "\40\00\00\00\0e\00\00\00")
            (data (i32.const 32) "\00\00\00\00\60\00\00\00\02\00\00\00")
            (data (i32.const 64) "{{\"name\":\"wat\"}}")
            (data (i32.const 96) "{{}}")
            (func (export "cabi_realloc") (param i32 i32 i32 i32) (result i32)
                (i32.mul (memory.grow (i32.const 1)) (i32.const 65536)))
            (func (export "headrace:processor/plugin@0.1.0#describe") (result i32)
                {describe} (i32.const 16))
            (func (export "headrace:processor/plugin@0.1.0#configure") (param i32 i32) (result i32)
                {configure} (i32.const 32))
            (func $on_trigger (export "headrace:processor/plugin@0.1.0#on-trigger")
                (param i32 i32 i32 i64 i32 i32 i64 i64) (result i32)
                {trigger} (call $settle (i32.const 128) (i32.const 1)) (i32.const 128)))"#
        ))
        .unwrap()
    }

    fn start(&self, limits: Limits) -> anyhow::Result<Box<dyn Processor>> {
        let plugin = Sandbox::new(None)?.load(&embed_wit(&self.bare())?)?;
        Ok(plugin.configure(Setup { limits, ..Setup::default() })?.processor())
    }

    fn trap(&self, limits: Limits) -> RecordError {
        match trigger(&mut *self.start(limits).unwrap()).ending() {
            Ending::Trap(error) => error.clone(),
            other => panic!("expected a trap, not {other:?}"),
        }
    }

    fn refusal(&self) -> String {
        format!("{:#}", self.start(Limits::default()).err().expect("a refusal"))
    }
}

fn trigger(processor: &mut dyn Processor) -> Report {
    let mut batch = BatchBuilder::default();
    batch.push_flowfile(&FlowFile::new("one"));
    let (node, state) = (NodeSpec::new("node", Role::Processor), Arc::new(MemoryState::default()));
    Session::detached(node, batch.finish(), state, Time::default()).run(processor)
}

fn memory(bytes: usize) -> Limits {
    Limits { memory: bytes, ..Limits::default() }
}

fn refusal_of(bytes: &[u8]) -> String {
    format!("{:#}", Sandbox::new(None).unwrap().load(bytes).err().expect("a refusal"))
}

#[test]
fn a_core_module_without_wasi_loads_as_it_is() {
    let plugin = Sandbox::new(None).unwrap().load(&embed_wit(&Module::default().bare()).unwrap());
    let plugin = plugin.unwrap();
    assert_eq!(plugin.description().name, "wat");
    assert!(plugin.imports().iter().all(|name| name.starts_with("headrace:")));

    let configured = plugin.configure(Setup::default()).unwrap();
    let (mut first, mut second) = (configured.processor(), configured.processor());
    assert!(first.memory() > 0, "the first processor has the instance that was configured");
    assert_eq!(second.memory(), 0);
    for processor in [&mut first, &mut second] {
        assert!(processor.is_fresh());
        assert_eq!(trigger(&mut **processor).settled().count(), 1);
        assert!(!processor.is_fresh());
    }
}

#[test]
fn a_core_module_with_wasi_0_1_dies_with_its_standard_error_as_the_message() {
    let error = Module {
        imports: r#"(import "wasi_snapshot_preview1" "fd_write"
            (func $write (param i32 i32 i32 i32) (result i32)))"#,
        items: r#"(data (i32.const 256) "\10\01\00\00\0f\00\00\00")
            (data (i32.const 272) "main.c:7: oops\n")"#,
        trigger: "(call $write (i32.const 2) (i32.const 256) (i32.const 1) (i32.const 300))
            unreachable",
        ..Module::default()
    }
    .trap(Limits::default());
    assert_eq!(error, RecordError::new(ErrorKind::Trap, "main.c:7: oops"));
}

#[test]
fn a_silent_trap_has_a_backtrace_and_the_next_trigger_a_new_instance() {
    let module = Module {
        items: "(global $used (mut i32) (i32.const 0)) (func $deep (call $deep))",
        trigger: "(if (global.get $used) (then (call $deep))) (global.set $used (i32.const 1))",
        ..Module::default()
    };
    let mut processor = module.start(Limits::default()).unwrap();
    let overflow = RecordError::new(ErrorKind::Trap, "stack overflow\n  | in deep");
    for ending in [Ending::Returned, Ending::Trap(overflow), Ending::Returned] {
        assert_eq!(trigger(&mut *processor).ending(), &ending);
    }
}

#[test]
fn a_busy_loop_is_a_timeout() {
    let limits = Limits { time: Duration::from_millis(50), ..Limits::default() };
    let error = Module { trigger: "(loop (br 0))", ..Module::default() }.trap(limits);
    assert_eq!(error.kind, ErrorKind::Timeout);
    assert!(error.message.contains("after 50ms (limits.time)"), "{error}");
}

#[test]
fn memories_and_tables_are_summed() {
    let module = Module {
        items: "(memory $more 0) (table $table 0 funcref)",
        trigger: "(drop (memory.grow (i32.const 64)))
            (drop (memory.grow $more (i32.const 64)))
            (drop (table.grow $table (ref.null func) (i32.const 524288)))",
        ..Module::default()
    };
    assert_eq!(trigger(&mut *module.start(memory(13 * MIB)).unwrap()).ending(), &Ending::Returned);
    let error = module.trap(memory(11 * MIB));
    assert_eq!(error.kind, ErrorKind::Memory);
    assert!(error.message.contains("limits.memory (11.0 MiB)"), "{error}");
}

#[test]
fn breaking_the_abi_is_a_contract_trap() {
    let log = r#"(import "headrace:processor/logging@0.1.0" "log"
        (func $log (param i32 i32 i32 i32)))"#;
    for (trigger, cause) in [
        ("(call $log (i32.const 0) (i32.const 0) (i32.const 256) (i32.const 1))", "utf-8"),
        ("(call $settle (i32.const -16) (i32.const 2))", "out of bounds"),
    ] {
        let items = r#"(data (i32.const 256) "\ff")"#;
        let error = Module { imports: log, items, trigger, ..Module::default() };
        let error = error.trap(Limits::default());
        assert_eq!(error.kind, ErrorKind::Contract, "{error}");
        assert!(error.message.contains(cause), "{error}");
    }
}

#[test]
fn a_huge_argument_is_refused_before_it_is_copied() {
    let trigger = "(drop (memory.grow (i32.const 1024)))
        (call $settle (i32.const 0) (i32.const 16000000))";
    let limits = Limits { output: MIB, ..Limits::default() };
    let error = Module { trigger, ..Module::default() }.trap(limits);
    assert_eq!(error.kind, ErrorKind::Memory, "{error}");
    assert!(error.message.contains("limits.output"), "{error}");
}

#[test]
fn dying_at_start_up_is_an_error_that_says_when_and_why() {
    let start = Module { items: "(func $boot unreachable) (start $boot)", ..Module::default() };
    assert!(start.refusal().contains("died while starting: trap: the plugin aborted"));
    let describe = Module { describe: "unreachable", ..Module::default() };
    assert!(describe.refusal().contains("died while describing itself"));
    let early =
        Module { configure: "(call $settle (i32.const 0) (i32.const 0))", ..Module::default() };
    assert!(early.refusal().contains("configured: contract: the session was used outside"));
}

#[test]
fn a_file_that_is_no_processor_is_refused_with_the_cause() {
    let whole = embed_wit(&Module::default().bare()).unwrap();
    let other = r#"(component (instance $it) (export "acme:other/run@1.0.0" (instance $it)))"#;
    let newer = r#"(component (import "headrace:processor/later@0.1.9" (instance (export "f" (func))))
        (instance $it) (export "headrace:processor/plugin@0.1.9" (instance $it)))"#;
    for (bytes, cause) in [
        (&b""[..], "the file is empty"),
        (b"(module)", "not WebAssembly"),
        (&whole[..whole.len() / 2], "cut short or corrupt"),
        (&Module::default().bare(), "no WIT embedded"),
        (&wat::parse_str(other).unwrap(), "another interface: it exports acme:other/run@1.0.0"),
        (&wat::parse_str(newer).unwrap(), "does not provide"),
    ] {
        let refusal = refusal_of(bytes);
        assert!(refusal.contains(cause), "expected {cause:?} in {refusal:?}");
    }
}

#[test]
fn the_digest_is_of_the_file_and_an_unusable_cache_is_no_error() {
    let empty = "sha256:e3b0c44298fc1c149afbf4c8996fb92427ae41e4649b934ca495991b7852b855";
    assert_eq!(Sandbox::digest(b""), empty);
    let (file, module) = (tempfile::NamedTempFile::new().unwrap(), Module::default().bare());
    let module = embed_wit(&module).unwrap();
    let plugin = Sandbox::new(Some(&file.path().join("cache"))).unwrap().load(&module).unwrap();
    assert_eq!(plugin.digest(), Sandbox::digest(&module));
}
