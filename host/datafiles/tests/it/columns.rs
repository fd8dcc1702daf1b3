//! The `columns` of a flow file.

use headrace_datafiles::Columns;

use super::{assert_says, columns};

#[test]
fn columns_keep_their_order_and_have_other_spellings() {
    let block = columns("z: decimal(12, 2)\nn:\n  - y: LONG\n    m:\n      map(text): bool\n");
    assert_eq!(Vec::from_iter(block.names()), ["z", "n"]);
    assert_eq!(block, columns("{z: 'decimal(12,2)', n: [{y: int64, m: {map(string): boolean}}]}"));
}

#[test]
fn a_mistake_in_the_columns_says_what_to_write() {
    for (yaml, expected) in [
        ("a: strng", "`strng` is not a type of column: use string, "),
        ("a: map(string, int64)", "`{map(string): TYPE}` for a map"),
        ("a: decimal", "must be like `decimal(12,2)`"),
        ("a: decimal(77,0)", "from 1 to 76 digits"),
        ("a: decimal(2,3)", "must be like `decimal(12,2)`"),
        ("{a: decimal(12,2)}", "put the type in quotes"),
        ("a: timestamp(3)", "use s, ms, us or ns"),
        ("a: []", "a list has one type"),
        ("a: [string, int64]", "a list has one type"),
        ("a: {}", "at least one column"),
        ("{}", "at least one column"),
        ("a: 5", "a type of column"),
        ("a: {map(json): string}", "key cannot be `json`"),
        ("a: {map(string): string, b: string}", "cannot have names beside it"),
        ("map(string): string", "a map needs a name"),
    ] {
        assert_says(serde_saphyr::from_str::<Columns>(yaml).unwrap_err(), expected);
    }
}
