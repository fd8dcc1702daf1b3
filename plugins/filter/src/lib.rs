//! jq filters for the bundled plugins.
//!
//! A [`Document`] checks a record's JSON and indexes it in one pass. Everyday filters then run on
//! spans of that text, which is the fast path (`parse`, `plan`, `fast`, `arithmetic`). All others run in the real
//! jq library (`full`), and so does any record that the fast path is not sure about, which includes
//! every error. Either way gives the same result.

mod arithmetic;
mod document;
mod fast;
mod full;
mod parse;
mod plan;
mod runs;
mod scan;
mod text;
mod trace;
mod tree;
mod write;

#[cfg(test)]
mod tests;

pub use document::{Document, Format};
pub use tree::Value;

use headrace_marks::Marks;
use headrace_sdk::{Error, Map, Result};

use document::Variable;
use plan::Plan;

/// A compiled jq filter.
pub struct Filter {
    plan: Option<Plan>,
    program: full::Program,
    /// The variables that it may read.
    variables: Vec<Variable>,
    may_read_content: bool,
}

impl Filter {
    /// Compiles `code`. The error says what is wrong with it, and where.
    pub fn new(code: &str) -> Result<Self, String> {
        let variables: Vec<_> =
            Variable::ALL.into_iter().filter(|variable| code.contains(variable.name())).collect();
        let (program, plan) = (full::Program::compile(code, &variables)?, parse::plan(code));
        let may_read_content =
            variables.contains(&Variable::Input) || plan.as_ref().is_none_or(Plan::reads_input);
        Ok(Self { plan, program, variables, may_read_content })
    }

    /// Compiles the value of a property, which the error names.
    pub fn of_property(name: &str, code: &str) -> Result<Self, String> {
        Self::new(code).map_err(|cause| format!("`{name}` is not a valid jq filter: {cause}"))
    }

    /// Compiles the values of a property that is a map.
    pub fn of_map(property: &str, Map(entries): Map) -> Result<Vec<(String, Self)>, String> {
        let compile = |(name, code): (String, String)| {
            Self::of_property(&format!("{property}.{name}"), &code).map(|filter| (name, filter))
        };
        entries.into_iter().map(compile).collect()
    }

    /// Whether the outputs may depend on the record's content. `$key` and `$headers.id` do not.
    pub fn may_read_content(&self) -> bool {
        self.may_read_content
    }

    /// Appends the filter's outputs for `input` to `outputs`. An error of the filter is `invalid`.
    #[inline]
    pub fn run(&self, document: &mut Document, input: Value, outputs: &mut Vec<Value>) -> Result {
        match self.member_in(document, input) {
            Some(value) => outputs.push(value),
            None => self.run_in_full(document, input, outputs)?,
        }
        Ok(())
    }

    /// The filter's only output, if the filter is a path of members that the input has.
    #[inline]
    fn member_in(&self, Document { tree, .. }: &Document, input: Value) -> Option<Value> {
        tree.member_at(self.plan.as_ref().filter(|_| !tree.has_numbers_to_respell)?, input)
    }

    fn run_in_full(
        &self,
        document: &mut Document,
        input: Value,
        outputs: &mut Vec<Value>,
    ) -> Result {
        let (known, mark) = (outputs.len(), document.tree.mark());
        if self.plan.as_ref().and_then(|plan| document.evaluate(plan, input, outputs)).is_some() {
            if document.tree.has_numbers_to_respell {
                for output in &mut outputs[known..] {
                    *output = document.tree.respell_numbers(*output).map_err(Error::invalid)?;
                }
            }
            return Ok(());
        }
        outputs.truncate(known);
        document.tree.rewind(mark);
        self.program.run(document, &self.variables, input, outputs).map_err(Error::invalid)
    }

    /// Like [`Self::run`], for an input with these `marks`. It returns the marks of each output, which only the jq
    /// library can tell, so it never takes the fast path.
    pub fn run_marked(
        &self,
        document: &mut Document,
        input: Value,
        marks: &Marks,
        outputs: &mut Vec<Value>,
    ) -> Result<Vec<Marks>> {
        self.program
            .run_marked(document, &self.variables, input, marks, outputs)
            .map_err(Error::invalid)
    }

    /// The filter's only output, if it has any. Several are `invalid`.
    #[inline]
    pub fn at_most_one(&self, document: &mut Document, input: Value) -> Result<Option<Value>> {
        if let Some(value) = self.member_in(document, input) {
            return Ok(Some(value));
        }
        self.inspect(document, input, |_, outputs| match outputs {
            [] | [_] => Ok(outputs.first().copied()),
            _ => Err(Error::invalid(format!(
                "the filter gave {} values where one is needed",
                outputs.len()
            ))),
        })?
    }

    /// Whether any of the filter's outputs is neither `false` nor `null`.
    pub fn holds(&self, document: &mut Document, input: Value) -> Result<bool> {
        self.inspect(document, input, |document, outputs| {
            outputs.iter().any(|&value| document.tree.is_truthy(value))
        })
    }

    fn inspect<T>(
        &self,
        document: &mut Document,
        input: Value,
        look: fn(&Document, &[Value]) -> T,
    ) -> Result<T> {
        let mut outputs = std::mem::take(&mut document.spare);
        outputs.clear();
        let result =
            self.run_in_full(document, input, &mut outputs).map(|()| look(document, &outputs));
        document.spare = outputs;
        result
    }
}
