//! The start of a connection: who we are, and the password.

use std::collections::BTreeMap;

use postgres_protocol::authentication::md5_hash;
use postgres_protocol::authentication::sasl::{
    ChannelBinding, SCRAM_SHA_256, SCRAM_SHA_256_PLUS, ScramSha256,
};
use postgres_protocol::message::frontend;
use tokio_postgres::Config;
use tokio_postgres::config::ChannelBinding as BindingMode;

use super::socket::{CONNECT_TIMEOUT, no_answer};
use super::{Connection, Message, Purpose};
use crate::halt::{Halt, Result};

// What the server can ask for.
const ACCEPTED: u32 = 0;
const CLEAR_TEXT: u32 = 3;
const MD5: u32 = 5;
const SASL: u32 = 10;
const SASL_CONTINUE: u32 = 11;
const SASL_FINAL: u32 = 12;

impl Connection<'_> {
    /// Returns the settings that the server reports, such as `server_version`.
    pub(super) fn log_in(
        &mut self,
        config: &Config,
        purpose: Purpose,
    ) -> Result<BTreeMap<String, String>> {
        let user = config.get_user().map(String::from).or_else(|| std::env::var("USER").ok());
        let user = user.ok_or_else(|| Halt::Refused("`url` names no user".into()))?;
        let parameters = [
            ("user", Some(&*user)),
            ("database", config.get_dbname()),
            ("options", config.get_options()),
            ("application_name", config.get_application_name()),
            ("client_encoding", Some("UTF8")),
            ("replication", (purpose == Purpose::Replication).then_some("database")),
        ];
        let given = parameters.into_iter().filter_map(|(name, value)| Some((name, value?)));
        self.send(|out| frontend::startup_message(given, out))?;
        self.authenticate(config, &user)?;

        let mut reported = BTreeMap::new();
        loop {
            match self.login_message()? {
                Message { tag: b'S', mut body } => {
                    _ = reported.insert(body.string()?, body.string()?)
                }
                Message { tag: b'Z', .. } => return Ok(reported),
                _ => {}
            }
        }
    }

    fn authenticate(&mut self, config: &Config, user: &str) -> Result<()> {
        let password = || {
            let missing = || Halt::Unavailable("it asks for a password, and `url` has none".into());
            config.get_password().ok_or_else(missing)
        };
        let (request, data) = self.request()?;
        if request != SASL && config.get_channel_binding() == BindingMode::Require {
            return Err(no_binding());
        }
        match (request, <[u8; 4]>::try_from(&data[..])) {
            (ACCEPTED, _) => return Ok(()),
            (CLEAR_TEXT, _) => {
                let password = password()?;
                self.send(|out| frontend::password_message(password, out))?;
            }
            (MD5, Ok(salt)) => {
                let hash = md5_hash(user.as_bytes(), password()?, salt);
                self.send(|out| frontend::password_message(hash.as_bytes(), out))?;
            }
            (SASL, _) => self.scram(password()?, &data, config.get_channel_binding())?,
            _ => return Err(no_method()),
        }
        self.expect(ACCEPTED).map(drop)
    }

    fn scram(&mut self, password: &[u8], offers: &[u8], mode: BindingMode) -> Result<()> {
        let offers = |name: &str| offers.split(|&byte| byte == 0).any(|it| it == name.as_bytes());
        let digest =
            self.socket.certificate_digest.clone().filter(|_| mode != BindingMode::Disable);
        let (mechanism, binding) = match digest {
            Some(digest) if offers(SCRAM_SHA_256_PLUS) => {
                (SCRAM_SHA_256_PLUS, ChannelBinding::tls_server_end_point(digest))
            }
            _ if mode == BindingMode::Require => return Err(no_binding()),
            _ if !offers(SCRAM_SHA_256) => return Err(no_method()),
            Some(_) => (SCRAM_SHA_256, ChannelBinding::unrequested()),
            None => (SCRAM_SHA_256, ChannelBinding::unsupported()),
        };
        let mut scram = ScramSha256::new(password, binding);
        self.send(|out| frontend::sasl_initial_response(mechanism, scram.message(), out))?;
        scram.update(&self.expect(SASL_CONTINUE)?)?;
        self.send(|out| frontend::sasl_response(scram.message(), out))?;
        Ok(scram.finish(&self.expect(SASL_FINAL)?)?)
    }

    fn expect(&mut self, wanted: u32) -> Result<Vec<u8>> {
        let (request, data) = self.request()?;
        if request == wanted { Ok(data) } else { Err(Halt::unexpected("a login step out of turn")) }
    }

    fn request(&mut self) -> Result<(u32, Vec<u8>)> {
        match self.login_message()? {
            Message { tag: b'R', mut body } => Ok((body.u32()?, body.0.to_vec())),
            _ => Err(Halt::unexpected("something other than a request to log in")),
        }
    }

    fn login_message(&mut self) -> Result<Message<'_>> {
        self.await_message(&mut |waited| {
            if waited < CONNECT_TIMEOUT { Ok(()) } else { Err(no_answer().into()) }
        })?;
        self.take()
    }
}

fn no_binding() -> Halt {
    Halt::Unavailable("it does not offer the `channel_binding` that `url` requires".into())
}

fn no_method() -> Halt {
    Halt::Refused(
        "it asks for a kind of login other than a password, which is not supported".into(),
    )
}
