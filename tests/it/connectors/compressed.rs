//! Compressed files, read and written. The `gzip` and `zstd` programs are the judges.

use headrace_tests::Project;

use super::{assert_failed, copying, flow, named, shell, writing};

/// Each file name's ending, and its program.
const KINDS: [(&str, &str); 2] = [("gz", "gzip"), ("zst", "zstd")];

fn appending(name: &str) -> Project {
    Project::with_flow(&flow("file: {path: '-'}", &format!("file: {{path: {name}}}")))
}

fn append(project: &Project, text: &str) -> headrace_tests::Finished {
    let mut run = project.start();
    run.send(text);
    run.finish().succeeds()
}

/// The file's text, which the program must give without so much as a warning.
#[track_caller]
fn unpacked(project: &Project, program: &str, name: &str) -> String {
    shell(project, &format!("{program} -t {name}; {program} -dc {name}"))
}

#[test]
fn whatever_gzip_and_zstd_accept_is_read() {
    let project = Project::new();
    // The second half is unlike the first, which makes `compress` start its table anew.
    shell(
        &project,
        "{ seq 30000; seq 30000 | tr 0-9 a-j; yes aaaaaaaa | head -99; } >text; mkdir in
         gzip <text >one; zstd <text >frame
         { cat one; head -c 70000 /dev/zero; } >in/padded.gz
         { gzip </dev/null; head -c 9 text | gzip; tail -c +10 text | gzip; } >in/members.gz
         compress -c text >in/compress.gz; compress -b 12 -c text >in/narrow.gz
         zip -q deflated.zip text; mv deflated.zip in/deflated.gz
         zip -q -0 stored.zip text; mv stored.zip in/stored.gz
         cat text | zip -q -fz- | cat >in/streamed.gz
         gzip -t in/*.gz
         skippable() { printf 'P*M\\030\\002\\0\\0\\0ab'; }
         { skippable; cat frame; skippable; } >in/skippable.zst
         zstd --long=27 <text >in/long.zst; cp one in/gzip.zst
         zstd -t in/*.zst",
    );
    for name in project.list("in") {
        project.flow(&flow(&format!("file: {{path: in/{name}}}"), "file: {path: '-'}"));
        assert!(project.run().succeeds().stdout == project.read("text"), "{name}");
    }
}

#[test]
fn what_gzip_refuses_is_reported_and_kept() {
    let project = copying("path: in/*, after: delete");
    shell(
        &project,
        "mkdir in; seq 999 | tee a b in/plain.gz | gzip >one; : >in/empty.gz
         head -c -3 one >in/cut.gz; { cat one; echo more; } >in/more.gz
         zip -q two.zip a b; mv two.zip in/two.gz
         zip -q -0 changed.zip a; LC_ALL=C sed s/^500$/501/ changed.zip >in/changed.gz",
    );
    let names = project.list("in");
    let mut run = project.run().exits(1);
    for name in &names {
        run = run.says(&format!("in/{name}: cannot decompress it as gzip"));
    }
    run.says("`compression: none`").says("several files").says("does not match its checksum");
    assert_eq!(project.list("in"), names);
}

#[test]
fn xz_and_bzip2_are_read_whole_and_their_damage_is_reported() {
    for (ending, program) in [("xz", "xz"), ("bz2", "bzip2")] {
        let project = copying("path: in/*, after: delete");
        shell(
            &project,
            &format!(
                "mkdir in; seq 60000 >text; {program} -9 <text >one; cp one in/a.{ending}
                 {{ {program} </dev/null; head -c 9 text | {program}; tail -c +10 text | {program} -1
                    head -c 512 /dev/zero; }} >in/b.{ending}"
            ),
        );
        project.run().succeeds();
        assert!(project.read("out.txt") == project.read("text").repeat(2), "{program}");

        let (whole, mut changed) = (project.bytes("one"), project.bytes("one"));
        changed[whole.len() / 2] ^= 1;
        project.write(&format!("in/changed.{ending}"), changed).write("in/unnamed", &whole);
        project.write(&format!("in/cut.{ending}"), &whole[..whole.len() - 3]);
        let run = project.run().exits(1).says(&format!("`compression: {program}`"));
        run.says(&format!("in/changed.{ending}: cannot decompress it as {program}"))
            .says(&format!("in/cut.{ending}: cannot decompress it as {program}"));
        assert_eq!(project.list("in").len(), 3);
    }
}

#[test]
fn text_that_begins_with_the_letters_of_bzip2_is_text() {
    let project = copying("path: in.txt");
    project.write("in.txt", "BZh9 is a code\n").run().succeeds();
    assert_eq!(project.lines("out.txt"), ["BZh9 is a code"]);
}

#[test]
fn each_run_appends_to_a_file_that_stays_valid() {
    for (ending, program) in KINDS {
        let name = format!("out.{ending}");
        let (project, many) = (appending(&name), "a line\n".repeat(50_000));
        append(&project, &many);
        shell(&project, &format!("echo theirs | {program} >>{name}"));
        append(&project, "last");
        assert!(unpacked(&project, program, &name) == format!("{many}theirs\nlast\n"));
        assert!(project.bytes(&name).len() < many.len() / 10);
    }
}

#[test]
fn a_write_that_a_crash_tore_is_removed_wherever_it_was_cut() {
    for (ending, program) in KINDS {
        for kept in [1, 12, usize::MAX] {
            let name = format!("out.{ending}");
            let project = appending(&name);
            append(&project, "first\n");
            let whole = project.bytes(&name).len();
            let mut run = project.start();
            run.send("torn\n").wait_until("the write", || project.bytes(&name).len() > whole);
            run.kill();
            let bytes = project.bytes(&name);
            project.write(&name, &bytes[..whole + kept.min(bytes.len() - whole - 1)]);

            append(&project, "next\n").says("removed a write that a crash tore");
            assert_eq!(unpacked(&project, program, &name), "first\nnext\n");
        }
    }
}

#[test]
fn a_whole_write_survives_a_crash() {
    let project = appending("out.gz");
    let mut run = project.start();
    run.send("kept\n").wait_until("the write", || !project.bytes("out.gz").is_empty());
    run.kill();
    append(&project, "next\n");
    assert_eq!(unpacked(&project, "gzip", "out.gz"), "kept\nnext\n");
}

#[test]
fn plain_text_or_padding_in_the_file_does_not_hide_what_follows() {
    for (ending, program) in KINDS {
        let name = format!("out.{ending}");
        for old in [
            "printf 'a\\nb'".to_owned(),
            format!("echo a | {program}; echo b"),
            format!("printf 'a\\nb\\n' | {program}; head -c 512 /dev/zero"),
        ] {
            let project = appending(&name);
            shell(&project, &format!("{{ {old}; }} >{name}; chmod 640 {name}"));
            append(&project, "c\n");
            assert_eq!(unpacked(&project, program, &name), "a\nb\nc\n", "{old}");
            assert_eq!(shell(&project, &format!("stat -c %a {name}")), "640\n");
        }
    }
}

#[test]
fn an_end_that_another_program_tore_is_set_aside() {
    let project = appending("out/all.gz");
    shell(
        &project,
        "mkdir out; seq 999 | gzip | head -c 99 >torn; echo a | gzip | cat - torn >out/all.gz",
    );
    append(&project, "b\n").says("was cut short");
    assert_eq!(unpacked(&project, "gzip", "out/all.gz"), "a\nb\n");
    assert_eq!(project.bytes(&format!("out/{}", project.list("out")[0])), project.bytes("torn"));
}

#[test]
fn nothing_is_appended_to_a_file_that_cannot_be_read() {
    let project = appending("out.gz");
    shell(&project, "echo a | zstd >out.gz");
    let mut run = project.start();
    run.send("b\n").wait_for_log("it cannot be read as gzip (it is zstd)");
    project.rename("out.gz", "old.zst");
    run.finish().succeeds();
    assert_eq!(unpacked(&project, "gzip", "out.gz"), "b\n");
    assert_eq!(unpacked(&project, "zstd", "old.zst"), "a\n");
}

#[test]
fn a_file_for_each_record_is_compressed_once() {
    for (ending, program) in KINDS {
        let sink = format!("file: {{path: out, format: whole, name: '{{{{filename}}}}.{ending}'}}");
        let project = Project::with_flow(&flow("file: {path: in/*, format: whole}", &sink));
        shell(
            &project,
            &format!("mkdir in; : >in/empty; seq 999 | tee in/plain | {program} >in/packed"),
        );
        project.run().succeeds();
        let text = |name| unpacked(&project, program, &format!("out/{name}.{ending}"));
        assert_eq!([text("plain"), text("empty")], [project.read("in/plain"), String::new()]);
        assert_eq!(project.bytes(&format!("out/packed.{ending}")), project.bytes("in/packed"));
    }
}

#[test]
fn a_name_from_an_attribute_is_compressed_and_can_be_skipped() {
    let records = [named("a.gz", "text"), named("a.gz", "text"), named("a.gz", "else")];
    let project = writing("file: {path: out, format: whole, on-conflict: skip}", records);
    project.run().succeeds();
    assert_eq!(unpacked(&project, "gzip", "out/a.gz"), "text");
    assert_failed(&project, &["with other content"]);
}

#[test]
fn no_gzip_file_expands_too_far_for_the_default_limit() {
    let project = copying("path: in.gz");
    shell(&project, "{ yes \"$(printf %99999s)\" | head -c 70M; echo; echo end; } | gzip >in.gz");
    assert!(project.bytes("in.gz").len() < (70 << 20) / 700);
    project.run().succeeds();
    assert_eq!(project.lines("out.txt"), ["end"]);
}

#[test]
fn plain_text_is_not_written_under_the_ending_of_xz_or_bzip2() {
    for sink in ["path: out.xz", "path: out.BZ2", "path: out, format: whole, name: '{{a}}.bz2'"] {
        let project = writing(&format!("file: {{{sink}}}"), [named("a", "text")]);
        project.run().exits(2).says("which cannot be written: use `.gz` or `.zst`");
        assert!(project.list(".").iter().all(|name| !name.starts_with("out")));
    }

    let records = [named("a.xz", "text"), named("b.bz2", "BZh91AY&SY")];
    let project = writing("file: {path: out, format: whole}", records);
    project.run().succeeds();
    assert_failed(&project, &["`a.xz` names a file compressed with xz"]);
    assert_eq!(project.list("out"), ["b.bz2"]);
}
