//! The declarations of jq's `jv.h` and `jq.h`.
//!
//! A function that consumes a value takes a [`Json`], and one that only looks at it takes a [`Borrowed`].

use std::ffi::{c_char, c_int, c_void};

use crate::Json;

/// jq's `jv`, without a share of its reference count.
#[repr(C)]
#[derive(Clone, Copy)]
pub(crate) struct Borrowed([u64; 2]);

impl Borrowed {
    /// The second half is a union of a pointer and a double. A shorter pointer is in its low bytes.
    pub(crate) fn address(self) -> usize {
        self.0[1] as usize
    }
}

/// jq's `jv_kind`.
#[repr(C)]
#[derive(Clone, Copy, PartialEq, Eq)]
#[expect(dead_code, reason = "jq makes these")]
pub(crate) enum Kind {
    Invalid,
    Null,
    False,
    True,
    Number,
    String,
    Array,
    Object,
}

/// jq's `jq_state`.
pub(crate) type State = *mut c_void;
pub(crate) type MessageHandler = unsafe extern "C" fn(*mut c_void, Json);

/// What `jv_object_iter` and `jv_object_iter_next` return after the last member.
pub(crate) const NO_MORE_MEMBERS: c_int = -2;

unsafe extern "C" {
    pub(crate) safe fn jv_null() -> Json;
    pub(crate) safe fn jv_bool(truth: c_int) -> Json;
    pub(crate) safe fn jv_number(number: f64) -> Json;
    pub(crate) safe fn jv_array_sized(capacity: c_int) -> Json;
    pub(crate) safe fn jv_object() -> Json;
    pub(crate) safe fn jv_invalid_with_msg(message: Json) -> Json;
    pub(crate) safe fn jv_dump_string(value: Json, flags: c_int) -> Json;

    pub(crate) fn jv_copy(value: Borrowed) -> Json;
    pub(crate) fn jv_free(value: Borrowed);
    pub(crate) fn jv_get_kind(value: Borrowed) -> Kind;
    pub(crate) fn jv_invalid_has_msg(invalid: Json) -> c_int;
    pub(crate) fn jv_invalid_get_msg(invalid: Json) -> Json;

    pub(crate) fn jv_number_with_literal(digits: *const c_char) -> Json;
    pub(crate) fn jv_number_get_literal(number: Borrowed) -> *const c_char;
    pub(crate) fn jv_number_value(number: Borrowed) -> f64;

    /// Added by `jq.patch`. Unlike `jv_string_sized`, it does not check that the bytes are UTF-8.
    pub(crate) fn jv_string_unchecked(bytes: *const u8, length: c_int) -> Json;
    pub(crate) fn jv_string_value(string: Borrowed) -> *const u8;
    pub(crate) fn jv_string_length_bytes(string: Json) -> c_int;

    pub(crate) fn jv_array_append(array: Json, element: Json) -> Json;
    pub(crate) fn jv_array_length(array: Json) -> c_int;
    pub(crate) fn jv_array_get(array: Json, index: c_int) -> Json;

    pub(crate) fn jv_object_set(object: Json, name: Json, value: Json) -> Json;
    pub(crate) fn jv_object_iter(object: Borrowed) -> c_int;
    pub(crate) fn jv_object_iter_next(object: Borrowed, slot: c_int) -> c_int;
    pub(crate) fn jv_object_iter_key(object: Borrowed, slot: c_int) -> Json;
    pub(crate) fn jv_object_iter_value(object: Borrowed, slot: c_int) -> Json;
    pub(crate) safe fn jv_get(container: Json, index: Json) -> Json;

    pub(crate) safe fn jq_init() -> State;
    pub(crate) fn jq_teardown(state: *mut State);
    pub(crate) fn jq_set_error_cb(state: State, handler: Option<MessageHandler>, data: *mut c_void);
    pub(crate) fn jq_set_debug_cb(state: State, handler: MessageHandler, data: *mut c_void);
    pub(crate) fn jq_set_stderr_cb(state: State, handler: MessageHandler, data: *mut c_void);
    pub(crate) fn jq_compile(state: State, code: *const c_char) -> c_int;
    pub(crate) fn jq_start(state: State, input: Json, flags: c_int);
    pub(crate) fn jq_next(state: State) -> Json;
    pub(crate) fn jq_halted(state: State) -> c_int;
    pub(crate) fn jq_get_exit_code(state: State) -> Json;
    pub(crate) fn jq_get_error_message(state: State) -> Json;
}
