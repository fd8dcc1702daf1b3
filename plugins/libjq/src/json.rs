//! jq's values.

use std::borrow::Cow;
use std::ffi::{CStr, CString, c_int};
use std::marker::PhantomData;
use std::{iter, slice};

use crate::bytes;
use crate::ffi::{self, Borrowed, Kind};

/// One reference to a jq value. Cloning it is cheap. It stays on its thread, because jq counts references without
/// atomics.
#[repr(transparent)]
pub struct Json(Borrowed, PhantomData<*const ()>);

/// What a [`Json`] is.
pub enum View<'a> {
    Null,
    Boolean(bool),
    Number,
    /// Not always UTF-8: see [`Json::string`].
    String(Cow<'a, [u8]>),
    Array,
    Object,
    /// What the `tombstone` filter gives.
    Tombstone,
}

thread_local! {
    /// jq has no type to spare, so this is a string. It is known by its address, so no input can pass for it.
    static TOMBSTONE: Json = Json::text("tombstone");
}

impl Json {
    pub fn null() -> Self {
        ffi::jv_null()
    }

    pub fn boolean(truth: bool) -> Self {
        ffi::jv_bool(truth.into())
    }

    /// A number that keeps all these digits. They must be a number in JSON.
    pub fn literal(digits: &[u8]) -> Self {
        let digits = CString::new(digits).expect("a number has no NUL");
        // SAFETY: The text ends in a NUL.
        unsafe { ffi::jv_number_with_literal(digits.as_ptr()) }
    }

    pub(crate) fn number(number: f64) -> Self {
        ffi::jv_number(number)
    }

    /// A string of any bytes. They come out of [`Self::view`] as they went in, even if they are not UTF-8.
    pub fn string(bytes: &[u8]) -> Self {
        Self::text(&bytes::to_text(bytes))
    }

    pub(crate) fn text(text: &str) -> Self {
        // SAFETY: The pointer and the length are those of one slice, which is UTF-8.
        unsafe { ffi::jv_string_unchecked(text.as_ptr(), text.len() as c_int) }
    }

    pub fn tombstone() -> Self {
        TOMBSTONE.with(Self::clone)
    }

    pub fn array(elements: impl IntoIterator<Item = Self>) -> Self {
        // SAFETY: The first argument is always an array.
        let append = |array, element| unsafe { ffi::jv_array_append(array, element) };
        elements.into_iter().fold(ffi::jv_array_sized(4), append)
    }

    pub fn object(members: impl IntoIterator<Item = (impl AsRef<[u8]>, Self)>) -> Self {
        members.into_iter().fold(ffi::jv_object(), |object, (name, value)| {
            // SAFETY: The first argument is always an object, and the second a string.
            unsafe { ffi::jv_object_set(object, Self::string(name.as_ref()), value) }
        })
    }

    pub(crate) fn kind(&self) -> Kind {
        // SAFETY: `self` keeps the value alive.
        unsafe { ffi::jv_get_kind(self.0) }
    }

    pub fn view(&self) -> View<'_> {
        match self.kind() {
            Kind::Null | Kind::Invalid => View::Null,
            Kind::False => View::Boolean(false),
            Kind::True => View::Boolean(true),
            Kind::Number => View::Number,
            Kind::String => {
                let text = self.as_text().unwrap_or_default();
                let is_tombstone = TOMBSTONE.with(|tombstone| {
                    tombstone.as_text().is_some_and(|own| own.as_ptr() == text.as_ptr())
                });
                if is_tombstone { View::Tombstone } else { View::String(bytes::from_text(text)) }
            }
            Kind::Array => View::Array,
            Kind::Object => View::Object,
        }
    }

    /// Where jq keeps a string or an object. Clones have the same address, and other live values do not.
    pub fn address(&self) -> Option<usize> {
        matches!(self.kind(), Kind::String | Kind::Object).then(|| self.0.address())
    }

    /// The string as jq holds it.
    pub(crate) fn as_text(&self) -> Option<&str> {
        // SAFETY: It is a string, which jq keeps in UTF-8, and does not change while `self` refers to it.
        (self.kind() == Kind::String).then(|| unsafe {
            let length = ffi::jv_string_length_bytes(self.clone()) as usize;
            str::from_utf8_unchecked(slice::from_raw_parts(ffi::jv_string_value(self.0), length))
        })
    }

    pub(crate) fn as_number(&self) -> Option<f64> {
        // SAFETY: It is a number.
        (self.kind() == Kind::Number).then(|| unsafe { ffi::jv_number_value(self.0) })
    }

    /// The digits of a number that was read and not computed, as jq writes them.
    pub(crate) fn as_literal(&self) -> Option<&[u8]> {
        // SAFETY: It is a number.
        let digits =
            (self.kind() == Kind::Number).then(|| unsafe { ffi::jv_number_get_literal(self.0) })?;
        // SAFETY: The text ends in a NUL, and belongs to the number.
        (!digits.is_null()).then(|| unsafe { CStr::from_ptr(digits) }.to_bytes())
    }

    /// The elements of an array. Any other value has none.
    pub fn elements(&self) -> impl Iterator<Item = Self> {
        // SAFETY: It is an array.
        let length =
            (self.kind() == Kind::Array).then(|| unsafe { ffi::jv_array_length(self.clone()) });
        // SAFETY: It is an array, or the range is empty.
        (0..length.unwrap_or(0)).map(|index| unsafe { ffi::jv_array_get(self.clone(), index) })
    }

    /// The names and values of an object, in order. Any other value has none.
    pub fn members(&self) -> impl Iterator<Item = (Self, Self)> {
        let filled = |slot| (slot != ffi::NO_MORE_MEMBERS).then_some(slot);
        // SAFETY: It is an object.
        let first = (self.kind() == Kind::Object).then(|| unsafe { ffi::jv_object_iter(self.0) });
        // SAFETY: It is an object, and jq has said that the slot is filled.
        let next = move |&slot: &c_int| filled(unsafe { ffi::jv_object_iter_next(self.0, slot) });
        iter::successors(first.and_then(filled), next).map(|slot| {
            // SAFETY: As above.
            unsafe {
                (ffi::jv_object_iter_key(self.0, slot), ffi::jv_object_iter_value(self.0, slot))
            }
        })
    }

    pub(crate) fn member(&self, name: &str) -> Self {
        ffi::jv_get(self.clone(), Self::text(name))
    }

    /// Appends a number as jq writes it, and returns whether the value is one. JSON has no NaN, so that is `null`.
    pub fn write_number(&self, out: &mut Vec<u8>) -> bool {
        if let Some(digits) = self.as_literal() {
            out.extend_from_slice(digits);
            return true;
        }
        match self.as_number() {
            // jq would write the same digits, more slowly. Zero is left to it because it can have a sign.
            Some(number) if number.fract() == 0.0 && number != 0.0 && number.abs() < 1e15 => {
                out.extend_from_slice(itoa::Buffer::new().format(number as i64).as_bytes());
            }
            Some(_) => out.extend_from_slice(self.to_json().as_bytes()),
            None => return false,
        }
        true
    }

    /// What `tojson` gives.
    pub(crate) fn to_json(&self) -> String {
        ffi::jv_dump_string(self.clone(), 0).as_text().unwrap_or_default().to_owned()
    }

    /// What `tostring` gives.
    pub(crate) fn to_message(&self) -> String {
        match self.view() {
            View::String(bytes) => String::from_utf8_lossy(&bytes).into_owned(),
            _ => self.to_json(),
        }
    }
}

impl Clone for Json {
    fn clone(&self) -> Self {
        // SAFETY: `self` keeps the value alive.
        unsafe { ffi::jv_copy(self.0) }
    }
}

impl Drop for Json {
    fn drop(&mut self) {
        // SAFETY: This gives up the one reference that `self` has.
        unsafe { ffi::jv_free(self.0) }
    }
}
