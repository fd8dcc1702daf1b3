//! The algorithms that are offered to a server.
//!
//! OpenSSH's client accepts more by default than russh does, and servers are set up for OpenSSH. The
//! ones that russh leaves out come last, so they are used only with a server that has no other.

use russh::client::GexParams;
use russh::{Preferred, cipher, kex, mac};

pub fn preferred() -> Preferred {
    let mut preferred = Preferred::DEFAULT;
    let curves = [kex::ECDH_SHA2_NISTP256, kex::ECDH_SHA2_NISTP384, kex::ECDH_SHA2_NISTP521];
    preferred.kex.to_mut().extend(curves);
    preferred.cipher.to_mut().push(cipher::AES_128_GCM);
    // The collisions that are known for SHA-1 do not weaken it as an HMAC.
    preferred.mac.to_mut().extend([mac::HMAC_SHA1_ETM, mac::HMAC_SHA1]);
    preferred
}

/// The bits of a Diffie-Hellman group that the server chooses. Some servers have none above 2,048.
pub fn group_sizes() -> Result<GexParams, russh::Error> {
    GexParams::new(2048, 3072, 8192)
}
