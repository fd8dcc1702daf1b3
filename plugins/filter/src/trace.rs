//! Finds where a filter has put the marked values of its input.
//!
//! jq shares a value rather than copy it, so a string or an object that was only moved has the address that it had in
//! the input. An object that was edited is a copy, but it still shares the strings that name its members. A filter
//! cannot see addresses, so its outputs are the same as without a trace.

use std::collections::HashMap;

use headrace_libjq::{Json, View};
use headrace_marks::{Mark, Marks, PathHash};

pub(crate) struct Trace {
    /// The marked strings and objects, by their addresses.
    values: HashMap<usize, Mark>,
    /// The names of the marked objects' members, by their addresses.
    names: HashMap<usize, Mark>,
    /// While this lives, jq can neither change those values in place nor use their addresses for others.
    _input: Json,
}

impl Trace {
    pub(crate) fn new(input: &Json, marks: &Marks) -> Self {
        let (mut values, mut names) = (HashMap::new(), HashMap::new());
        walk(input, PathHash::ROOT, &mut |value, path| {
            if let Some(mark) = marks.get(path) {
                values.extend(value.address().map(|address| (address, mark)));
                names.extend(addresses_of_names(value).map(|address| (address, mark)));
            }
        });
        Self { values, names, _input: input.clone() }
    }

    /// The marks of an output, whose depth has been checked.
    pub(crate) fn marks_of(&self, output: &Json) -> Marks {
        let mut marks = Marks::default();
        marks.are_traced = true;
        walk(output, PathHash::ROOT, &mut |value, path| {
            let unedited = value.address().and_then(|address| self.values.get(&address));
            let edited = || addresses_of_names(value).find_map(|address| self.names.get(&address));
            if let Some(&mark) = unedited.or_else(edited) {
                marks.insert(path, mark);
            }
        });
        marks
    }
}

fn addresses_of_names(object: &Json) -> impl Iterator<Item = usize> {
    object.members().filter_map(|(name, _)| name.address())
}

fn walk(value: &Json, path: PathHash, visit: &mut impl FnMut(&Json, PathHash)) {
    visit(value, path);
    for (index, item) in value.elements().enumerate() {
        walk(&item, path.item(index), visit);
    }
    for (name, member) in value.members() {
        if let View::String(name) = name.view() {
            walk(&member, path.member(&name), visit);
        }
    }
}
