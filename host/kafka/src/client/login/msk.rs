//! The token of Amazon MSK's IAM login: a URL for the action `kafka-cluster:Connect`, presigned by
//! Signature Version 4, in base64. Nobody fetches the URL. The broker has IAM check its signature.
//!
//! The credential library presigns only in S3's way, with an unsigned payload, which MSK refuses.

use std::time::{Duration, SystemTime};

use base64::Engine as _;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use headrace_connector::aws::{self, Credential, Credentials};
use percent_encoding::utf8_percent_encode;
use reqsign_aws_v4::EMPTY_STRING_SHA256;
use reqsign_aws_v4::constants::AWS_QUERY_ENCODE_SET;
use reqsign_core::crypto::CryptoProvider;
use reqsign_core::hash::{hex_hmac_sha256, hex_sha256};
use reqsign_core::time::Timestamp;
use reqsign_crypto_rustcrypto::RustCryptoProvider as Crypto;

use super::Token;

const LIFE: Duration = Duration::from_secs(900);
const ALGORITHM: &str = "AWS4-HMAC-SHA256";
const USER_AGENT: &str = concat!("headrace/", env!("CARGO_PKG_VERSION"));

pub(super) fn token(credentials: &Credentials) -> anyhow::Result<Token> {
    let credential = credentials.get(LIFE)?;
    let url = presign(&credential, &credentials.identity.region, Timestamp::now())?;
    // A signature is worth nothing once the credentials that made it have expired.
    let end = SystemTime::now() + LIFE;
    let expires = aws::expiry(&credential).map_or(end, |expiry| expiry.min(end));
    Ok(Token { text: URL_SAFE_NO_PAD.encode(url), expires })
}

fn presign(credential: &Credential, region: &str, now: Timestamp) -> anyhow::Result<String> {
    let host = format!("kafka.{region}.amazonaws.com");
    let (date, time) = (now.format_date(), now.format_iso8601());
    let scope_parts = [date.as_str(), region, "kafka-cluster", "aws4_request"];
    let scope = scope_parts.join("/");

    let mut parameters = vec![
        parameter("Action", "kafka-cluster:Connect"),
        parameter("X-Amz-Algorithm", ALGORITHM),
        parameter("X-Amz-Credential", &format!("{}/{scope}", credential.access_key_id)),
        parameter("X-Amz-Date", &time),
        parameter("X-Amz-Expires", &LIFE.as_secs().to_string()),
        parameter("X-Amz-SignedHeaders", "host"),
    ];
    parameters
        .extend(credential.session_token.iter().map(|it| parameter("X-Amz-Security-Token", it)));
    let query = parameters.join("&");
    parameters.sort();

    let request =
        format!("GET\n/\n{}\nhost:{host}\n\nhost\n{EMPTY_STRING_SHA256}", parameters.join("&"));
    let signed =
        format!("{ALGORITHM}\n{time}\n{scope}\n{}", hex_sha256(&Crypto, request.as_bytes())?);
    let mut key = format!("AWS4{}", credential.secret_access_key).into_bytes();
    for part in scope_parts {
        key = Crypto.hmac_sha256(&key, part.as_bytes())?.into();
    }
    let signature = hex_hmac_sha256(&Crypto, &key, signed.as_bytes())?;
    let agent = parameter("User-Agent", USER_AGENT);
    Ok(format!("https://{host}/?{query}&X-Amz-Signature={signature}&{agent}"))
}

fn parameter(name: &str, value: &str) -> String {
    format!("{name}={}", utf8_percent_encode(value, &AWS_QUERY_ENCODE_SET))
}
