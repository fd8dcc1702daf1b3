//! Compiles and runs a filter.

use std::ffi::{CString, c_void};
use std::ptr;

use crate::ffi::{self, Kind};
use crate::{Json, hooks};

/// A compiled jq filter.
pub struct Program {
    state: ffi::State,
    has_variables: bool,
}

impl Program {
    /// Compiles `code`, which may read these variables, such as `$key`. The error says what is wrong, and where.
    pub fn compile(code: &str, variables: &[&str]) -> Result<Self, String> {
        // jq fixes its variables when it compiles. Ours change with each record, so they come with the input.
        let mut preamble = String::new();
        if !variables.is_empty() {
            for (index, name) in variables.iter().enumerate() {
                preamble += &format!(".[{index}] as {name} | ");
            }
            preamble += ".[-1] | ";
        }
        let whole =
            CString::new(format!("{preamble}{code}")).map_err(|_| "it has a NUL character")?;

        hooks::install();
        let program = Self { state: ffi::jq_init(), has_variables: !variables.is_empty() };
        assert!(!program.state.is_null(), "out of memory");
        let mut errors = Vec::<String>::new();
        // SAFETY: The state is live, the code ends in a NUL, and the handler is removed before `errors` is used again.
        let compiled = unsafe {
            ffi::jq_set_debug_cb(program.state, print_debug, ptr::null_mut());
            ffi::jq_set_stderr_cb(program.state, print_raw, ptr::null_mut());
            ffi::jq_set_error_cb(program.state, Some(collect_error), (&raw mut errors).cast());
            let compiled = ffi::jq_compile(program.state, whole.as_ptr());
            ffi::jq_set_error_cb(program.state, None, ptr::null_mut());
            compiled != 0
        };
        if compiled { Ok(program) } else { Err(describe(&errors[0], code, preamble.len())) }
    }

    /// Gives each output to `emit`, until the filter or `emit` fails. `variables` are in the order of their names.
    pub fn run(
        &mut self,
        input: Json,
        variables: impl IntoIterator<Item = Json>,
        mut emit: impl FnMut(Json) -> Result<(), String>,
    ) -> Result<(), String> {
        let input = if self.has_variables {
            Json::array(variables.into_iter().chain([input]))
        } else {
            input
        };
        // SAFETY: The state is live, and holds a compiled filter.
        unsafe { ffi::jq_start(self.state, input, 0) };
        let end = loop {
            // SAFETY: The filter has been started, and has not ended.
            let output = unsafe { ffi::jq_next(self.state) };
            if output.kind() == Kind::Invalid {
                break output;
            }
            emit(output)?;
        };
        // SAFETY: The state is live, and `end` is invalid.
        unsafe {
            if ffi::jq_halted(self.state) != 0 {
                match ffi::jq_get_exit_code(self.state).as_number() {
                    None | Some(0.0) => Ok(()),
                    Some(_) => Err(ffi::jq_get_error_message(self.state).to_message()),
                }
            } else if ffi::jv_invalid_has_msg(end.clone()) != 0 {
                Err(ffi::jv_invalid_get_msg(end).to_message())
            } else {
                Ok(())
            }
        }
    }
}

impl Drop for Program {
    fn drop(&mut self) {
        // SAFETY: The state is live, and is not used again.
        unsafe { ffi::jq_teardown(&raw mut self.state) }
    }
}

unsafe extern "C" fn collect_error(errors: *mut c_void, message: Json) {
    // SAFETY: `Program::compile` registers this handler with such a vector, which it does not touch meanwhile.
    unsafe { (*errors.cast::<Vec<String>>()).push(message.to_message()) }
}

/// The host logs what a plugin prints to standard error.
extern "C" fn print_debug(_: *mut c_void, value: Json) {
    eprintln!("[\"DEBUG:\",{}]", value.to_json());
}

extern "C" fn print_raw(_: *mut c_void, value: Json) {
    eprintln!("{}", value.to_message());
}

/// Puts a compile error on one line, with its place in `code`, which came after a preamble of this many bytes.
fn describe(error: &str, code: &str, preamble: usize) -> String {
    let error = error.trim_start_matches("jq: error: ");
    let located = || {
        let (cause, place) = error.split_once(" at <top-level>, line ")?;
        let (line, column) = place.split_once(':')?.0.split_once(", column ")?;
        let (line, column): (usize, usize) = (line.parse().ok()?, column.parse().ok()?);
        let bytes_before = (column - 1).saturating_sub(if line == 1 { preamble } else { 0 });
        let text = code.split('\n').nth(line - 1)?;
        let character = text.char_indices().take_while(|&(at, _)| at < bytes_before).count() + 1;
        Some(match line {
            1 => format!("{cause} at character {character}"),
            _ => format!("{cause} in line {line}, at character {character}"),
        })
    };
    located().unwrap_or_else(|| error.to_owned())
}
