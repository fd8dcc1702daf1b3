//! Hands jq the Rust functions that `c/jq.patch` makes it call.
//!
//! They go by pointer and not by name, because a plugin keeps every function that has a name in C. Plugins that read
//! JSON and run no filter would then carry all of this, with the database of time zones.

use std::ffi::{c_char, c_int};
use std::mem::ManuallyDrop;

use crate::functions::{FUNCTIONS, Function};
use crate::time::{self, Fields};
use crate::{Json, bytes, integers};

/// A value that jq only lends.
type Lent = ManuallyDrop<Json>;

/// `struct headrace_hooks` of `c/hooks.h`.
#[repr(C)]
struct Hooks {
    functions: *const Function,
    function_count: c_int,
    raw_bytes: extern "C" fn(Json) -> Json,
    strptime: unsafe extern "C" fn(*const c_char, *const c_char, &mut Fields) -> *const u8,
    strftime: unsafe extern "C" fn(*mut u8, usize, *const c_char, &Fields, *const c_char) -> usize,
    exact_arithmetic: extern "C" fn(c_char, Lent, Lent, f64) -> Json,
    is_integer: extern "C" fn(Lent) -> c_int,
}

unsafe extern "C" {
    safe fn headrace_set_hooks(hooks: &'static Hooks);
}

/// This must come before the thread's first filter is compiled.
pub(crate) fn install() {
    headrace_set_hooks(
        &const {
            Hooks {
                functions: FUNCTIONS.as_ptr(),
                function_count: FUNCTIONS.len() as c_int,
                raw_bytes: bytes::raw_bytes,
                strptime: time::strptime,
                strftime: time::strftime,
                exact_arithmetic: integers::exact_arithmetic,
                is_integer: integers::is_integer,
            }
        },
    );
}
