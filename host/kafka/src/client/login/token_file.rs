//! A token that another program keeps in a file.

use std::path::Path;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use anyhow::ensure;
use base64::Engine as _;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;

use super::Token;

/// How long a token that does not say when it expires is used before its file is read again.
const OPAQUE_TOKEN_LIFE: Duration = Duration::from_secs(60);

pub(super) fn read(path: &Path) -> anyhow::Result<Token> {
    let text = std::fs::read_to_string(path)?.trim().to_owned();
    ensure!(!text.is_empty(), "the file is empty");
    let now = SystemTime::now();
    let expires = jwt_expiry(&text).unwrap_or(now + OPAQUE_TOKEN_LIFE);
    ensure!(expires > now, "it has expired");
    Ok(Token { text, expires })
}

fn jwt_expiry(token: &str) -> Option<SystemTime> {
    let claims = URL_SAFE_NO_PAD.decode(token.split('.').nth(1)?).ok()?;
    let claims: serde_json::Value = serde_json::from_slice(&claims).ok()?;
    UNIX_EPOCH.checked_add(Duration::try_from_secs_f64(claims.get("exp")?.as_f64()?).ok()?)
}
