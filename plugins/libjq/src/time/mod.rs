//! Times as text.
//!
//! jq leaves `strftime` and `strptime` to the C library. WebAssembly's lacks conversions that filters written on Linux
//! use, such as `%z`, `%s` and `%k`, so `format` and `parse` behave as glibc does in the C locale.

mod format;
mod parse;
pub(crate) mod zones;

use std::ffi::{CStr, c_char, c_int};
use std::ptr;

const WEEKDAYS: [&str; 7] =
    ["Sunday", "Monday", "Tuesday", "Wednesday", "Thursday", "Friday", "Saturday"];
#[rustfmt::skip]
const MONTHS: [&str; 12] = [
    "January", "February", "March", "April", "May", "June", "July", "August", "September", "October", "November",
    "December",
];
const SECONDS_A_DAY: i64 = 86_400;

/// The fields at the start of C's `struct tm`, which are the same in every C library.
#[repr(C)]
#[derive(Clone, Copy, Default)]
pub(crate) struct Fields {
    second: c_int,
    minute: c_int,
    hour: c_int,
    day: c_int,
    /// January is 0.
    month: c_int,
    years_since_1900: c_int,
    /// Sunday is 0.
    weekday: c_int,
    /// 1 January is 0.
    day_of_year: c_int,
}

/// A whole `struct tm`: the common fields, and room for whatever the C library adds.
#[repr(C)]
#[derive(Default)]
struct Tm(Fields, [u64; 4]);

unsafe extern "C" {
    safe fn timegm(time: &mut Tm) -> i64;
    safe fn gmtime_r(seconds: &i64, time: &mut Tm) -> *mut Tm;
}

impl Fields {
    /// The time in UTC, unless its year is out of range.
    fn at(seconds: i64) -> Option<Self> {
        let mut time = Tm::default();
        (!gmtime_r(&seconds, &mut time).is_null()).then_some(time.0)
    }

    /// The seconds since 1970, if these fields are in UTC. A field that is out of its range carries into the next.
    fn seconds(self) -> i64 {
        timegm(&mut Tm(self, [0; 4]))
    }

    /// Midnight on this day of the same year, which may also be a day before or after that year.
    fn on_day_of_year(self, day_of_year: c_int) -> Self {
        let day = Self {
            day: day_of_year + 1,
            years_since_1900: self.years_since_1900,
            ..Self::default()
        };
        Self::at(day.seconds()).unwrap_or(day)
    }
}

/// The format that a conversion such as `%F` is short for.
fn expansion(conversion: u8) -> Option<&'static [u8]> {
    Some(match conversion {
        b'c' => b"%a %b %e %H:%M:%S %Y",
        b'D' | b'x' => b"%m/%d/%y",
        b'F' => b"%Y-%m-%d",
        b'r' => b"%I:%M:%S %p",
        b'R' => b"%H:%M",
        b'T' | b'X' => b"%H:%M:%S",
        _ => return None,
    })
}

/// One conversion of a format, such as `%-d`.
struct Conversion<'a> {
    /// All that follows the `%`.
    source: &'a [u8],
    flags: &'a [u8],
    width: usize,
    /// `E` or `O`.
    modifier: Option<u8>,
    /// It is 0 if the format ends too early.
    letter: u8,
}

impl<'a> Conversion<'a> {
    /// Takes a conversion from the start of `format`, whose `%` has been taken already.
    fn take(format: &mut &'a [u8]) -> Self {
        let whole = *format;
        let flags = take_while(format, |byte| b"_-0^#".contains(byte));
        let digits = take_while(format, u8::is_ascii_digit);
        let width = digits
            .iter()
            .fold(0, |width, digit| (width * 10 + usize::from(digit - b'0')).min(4096));
        let modifier = matches!(format, [b'E' | b'O', ..])
            .then(|| format.split_off_first())
            .flatten()
            .copied();
        let letter = format.split_off_first().copied().unwrap_or(0);
        Self { source: &whole[..whole.len() - format.len()], flags, width, modifier, letter }
    }
}

fn take_while<'a>(text: &mut &'a [u8], wanted: impl Fn(&u8) -> bool) -> &'a [u8] {
    let (taken, rest) = text.split_at(text.iter().take_while(|byte| wanted(byte)).count());
    *text = rest;
    taken
}

/// C's `strftime`, for a time in UTC, which is called `zone`.
pub(crate) unsafe extern "C" fn strftime(
    buffer: *mut u8,
    size: usize,
    format: *const c_char,
    time: &Fields,
    zone: *const c_char,
) -> usize {
    // SAFETY: jq passes texts that end in a NUL.
    let (format, name) =
        unsafe { (CStr::from_ptr(format).to_bytes(), CStr::from_ptr(zone).to_bytes()) };
    let text = format::ZonedTime { fields: *time, offset: 0, zone: name }.format(format);
    if text.len() >= size {
        return 0;
    }
    // SAFETY: The buffer has `size` bytes, which is more than the text.
    unsafe { ptr::copy_nonoverlapping(text.as_ptr(), buffer, text.len()) };
    text.len()
}

/// C's `strptime`, except that a time with an offset comes out in UTC.
pub(crate) unsafe extern "C" fn strptime(
    text: *const c_char,
    format: *const c_char,
    time: &mut Fields,
) -> *const u8 {
    // SAFETY: jq passes texts that end in a NUL.
    let (text, format) =
        unsafe { (CStr::from_ptr(text).to_bytes(), CStr::from_ptr(format).to_bytes()) };
    parse::parse(text, format, time).map_or(ptr::null(), <[u8]>::as_ptr)
}
