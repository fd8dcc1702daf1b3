//! The code on each language's page is quoted from projects that other tests build and run.

use std::fs;

use headrace_tests::repository;

#[test]
fn every_block_of_code_is_from_a_tested_project() {
    let read = |path: &str| fs::read_to_string(repository().join(path)).unwrap();
    for (page, language, conformance, file) in [
        ("c", "c", "c", "processor.c"),
        ("go", "go", "go", "processor.go"),
        ("javascript", "ts", "js", "processor.ts"),
        ("python", "python", "python", "processor.py"),
        ("rust", "rust", "rust", "src/lib.rs"),
    ] {
        let tested = [
            read(&format!("guest-sdk/templates/{language}/{file}")),
            read(&format!("tests/conformance/{conformance}/{file}")),
            read("examples/count/src/lib.rs"),
        ];
        let text = read(&format!("docs/{page}.md"));
        let blocks: Vec<_> = text.split("```").skip(1).step_by(2).collect();
        assert!(!blocks.is_empty(), "docs/{page}.md shows no code");
        for (_, code) in blocks.iter().map(|block| block.split_once('\n').unwrap()) {
            assert!(
                tested.iter().any(|source| source.contains(code)),
                "no test runs this code in docs/{page}.md:\n{code}"
            );
        }
    }
}
