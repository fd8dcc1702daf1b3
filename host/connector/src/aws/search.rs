//! The places that may have credentials, in the order in which AWS's own tools try them.
//!
//! The first place that is set up decides, and its failure is the search's. The library's own chain
//! would go on to the next, and so log in as the machine when a pod's own role is refused.

use anyhow::{Context as _, Result, bail, ensure};
use futures::executor::block_on;
use reqsign_aws_v4::{
    AssumeRoleCredentialProvider, AssumeRoleWithWebIdentityCredentialProvider, Credential,
    ECSCredentialProvider, IMDSv2CredentialProvider, ProcessCredentialProvider, Profile,
    RequestSigner, SharedConfig, StaticCredentialProvider,
};
use reqsign_core::{Context, ProvideCredential, Signer};

use super::{AwsIdentity, system};

/// It is part of the principal's name, which a broker does not let change on an open connection.
const SESSION_NAME: &str = "headrace";
/// A longer chain of `source_profile` is taken to be a circle.
const LONGEST_CHAIN: usize = 10;
/// The library reads a missing profile as an empty one. A profile that is in use has one of these.
const PROFILE_SETTINGS: [&str; 5] =
    ["aws_access_key_id", "credential_process", "region", "role_arn", "sso_role_name"];

pub(super) fn find(identity: &AwsIdentity) -> Result<Credential> {
    let search = Search { context: system::context(), region: &identity.region };
    let found = search.first_place(identity.profile.as_deref())?;
    match &identity.role {
        Some(role) => search.assume(role, &found, None),
        None => Ok(found),
    }
}

struct Search<'a> {
    context: Context,
    region: &'a str,
}

impl Search<'_> {
    fn first_place(&self, chosen_profile: Option<&str>) -> Result<Credential> {
        if chosen_profile.is_none()
            && let Some(keys) = self.environment()?
        {
            return Ok(keys);
        }
        let named = chosen_profile.map(str::to_owned).or_else(|| self.variable("AWS_PROFILE"));
        let profile = self.profile(named.as_deref())?;
        if chosen_profile.is_none()
            && profile.get("role_arn").is_none()
            && let Some(file) = self.variable("AWS_WEB_IDENTITY_TOKEN_FILE")
        {
            let role = self.variable("AWS_ROLE_ARN");
            let role =
                role.context("AWS_WEB_IDENTITY_TOKEN_FILE is set, and AWS_ROLE_ARN is not")?;
            return self.web_identity(
                &role,
                &file,
                self.variable("AWS_ROLE_SESSION_NAME").as_deref(),
            );
        }
        if let Some(found) = self.of_profile(&profile, 0)? {
            return Ok(found);
        }
        if let Some(found) = self.container()? {
            return Ok(found);
        }
        const NONE: &str = "there are none in the environment, the shared files or a container";
        let of_instance = self.instance().context(NONE)?;
        of_instance.with_context(|| format!("{NONE}, and AWS_EC2_METADATA_DISABLED is set"))
    }

    fn environment(&self) -> Result<Option<Credential>> {
        let names = ["AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "AWS_SESSION_TOKEN"];
        keys(names, |name| self.variable(name))
    }

    /// A profile that is named must exist. The default one need not.
    fn profile(&self, name: Option<&str>) -> Result<Profile> {
        let files = SharedConfig::new().with_profile(name.unwrap_or("default"));
        let profile = block_on(files.load(&self.context)).context("AWS's shared files")?;
        let exists = PROFILE_SETTINGS.iter().any(|setting| profile.get(setting).is_some());
        ensure!(
            exists || profile.name() == "default",
            "AWS's shared files have no profile `{}`",
            profile.name()
        );
        Ok(profile)
    }

    /// `depth` is the number of profiles that led to this one by `source_profile`.
    fn of_profile(&self, profile: &Profile, depth: usize) -> Result<Option<Credential>> {
        let read = || {
            let names = ["aws_access_key_id", "aws_secret_access_key", "aws_session_token"];
            let own_keys = keys(names, |name| profile.get(name).map(str::to_owned))?;
            // A source's keys come before its role, so that a profile can be its own source.
            if let Some(role) = profile.get("role_arn").filter(|_| depth == 0 || own_keys.is_none())
            {
                return self.role_of_profile(role, profile, depth).map(Some);
            }
            if let (None, Some(command)) = (&own_keys, profile.get("credential_process")) {
                return self.ask(ProcessCredentialProvider::new().with_command(command));
            }
            ensure!(
                own_keys.is_some() || profile.get("sso_role_name").is_none(),
                "single sign-on is not built in. Use another profile with `credential_process = \
                 aws configure export-credentials --profile {}`",
                profile.name()
            );
            Ok(own_keys)
        };
        read().with_context(|| format!("the profile `{}`", profile.name()))
    }

    fn role_of_profile(&self, role: &str, profile: &Profile, depth: usize) -> Result<Credential> {
        if let Some(file) = profile.get("web_identity_token_file") {
            return self.web_identity(role, file, profile.get("role_session_name"));
        }
        ensure!(depth < LONGEST_CHAIN, "its `source_profile` leads in a circle");
        let source = match (profile.get("source_profile"), profile.get("credential_source")) {
            (Some(name), None) => self.of_profile(&self.profile(Some(name))?, depth + 1)?,
            (None, Some("Environment")) => self.environment()?,
            (None, Some("EcsContainer")) => self.container()?,
            (None, Some("Ec2InstanceMetadata")) => self.instance()?,
            _ => bail!(
                "`role_arn` needs either `source_profile`, or a `credential_source` of \
                 Environment, EcsContainer or Ec2InstanceMetadata"
            ),
        };
        self.assume(role, &source.context("its source has no credentials")?, Some(profile))
    }

    fn web_identity(&self, role: &str, file: &str, session: Option<&str>) -> Result<Credential> {
        let sts =
            AssumeRoleWithWebIdentityCredentialProvider::with_config(role.into(), file.into())
                .with_role_session_name(session.unwrap_or(SESSION_NAME).into())
                .with_region(self.region.into())
                .with_regional_sts_endpoint();
        let failed = || format!("cannot assume {role} with the web identity in {file}");
        self.ask(sts).with_context(failed)?.with_context(failed)
    }

    fn assume(
        &self,
        role: &str,
        source: &Credential,
        profile: Option<&Profile>,
    ) -> Result<Credential> {
        let mut keys =
            StaticCredentialProvider::new(&source.access_key_id, &source.secret_access_key);
        if let Some(token) = &source.session_token {
            keys = keys.with_session_token(token);
        }
        let signer =
            Signer::new(self.context.clone(), keys, RequestSigner::new("sts", self.region));
        let setting = |name| profile.and_then(|profile| profile.get(name));
        let mut sts = AssumeRoleCredentialProvider::new(role.into(), signer)
            .with_role_session_name(setting("role_session_name").unwrap_or(SESSION_NAME).into())
            .with_region(self.region.into())
            .with_regional_sts_endpoint();
        if let Some(id) = setting("external_id") {
            sts = sts.with_external_id(id.into());
        }
        let failed = || format!("cannot assume {role}");
        self.ask(sts).with_context(failed)?.with_context(failed)
    }

    /// ECS, Fargate and EKS Pod Identity.
    fn container(&self) -> Result<Option<Credential>> {
        self.ask(ECSCredentialProvider::new()).context("the container's endpoint")
    }

    /// `None` if the metadata service is turned off.
    fn instance(&self) -> Result<Option<Credential>> {
        let mut service = IMDSv2CredentialProvider::new();
        // AWS documents this address with a slash at its end, which the library would double.
        if let Some(endpoint) = self.variable("AWS_EC2_METADATA_SERVICE_ENDPOINT") {
            service = service.with_endpoint(endpoint.trim_end_matches('/'));
        }
        self.ask(service).context("the instance's role")
    }

    fn ask(
        &self,
        place: impl ProvideCredential<Credential = Credential>,
    ) -> Result<Option<Credential>> {
        Ok(block_on(place.provide_credential(&self.context))?)
    }

    fn variable(&self, name: &str) -> Option<String> {
        self.context.env_var(name)
    }
}

/// Reads an access key, its secret and perhaps a session token, which have these `names`.
fn keys(names: [&str; 3], read: impl Fn(&str) -> Option<String>) -> Result<Option<Credential>> {
    match names.map(read) {
        [Some(access_key_id), Some(secret_access_key), session_token] => Ok(Some(Credential {
            access_key_id,
            secret_access_key,
            session_token,
            expires_in: None,
        })),
        [None, None, _] => Ok(None),
        _ => bail!("only one of {} and {} is set", names[0], names[1]),
    }
}

/// The instance's role is tested here, with a client that answers from memory and has no socket.
#[cfg(test)]
mod tests {
    use bytes::Bytes;
    use reqsign_core::{HttpSend, StaticEnv};
    use ureq::http::{Request, Response};

    use super::*;

    const ROLES: &str = "/latest/meta-data/iam/security-credentials/";

    #[derive(Debug)]
    struct Answers;

    impl HttpSend for Answers {
        async fn http_send(&self, asked: Request<Bytes>) -> reqsign_core::Result<Response<Bytes>> {
            assert_eq!(asked.uri().host(), Some("127.0.0.1"));
            let has_session = asked.headers().contains_key("x-aws-ec2-metadata-token");
            let (status, body) = match asked.uri().path() {
                "/latest/api/token" => (200, "session".into()),
                ROLES if has_session => (200, "machine".into()),
                path if has_session && path == format!("{ROLES}machine") => (200, keys("instance")),
                "/container" => (200, keys("container")),
                _ => (403, String::new()),
            };
            Ok(Response::builder().status(status).body(body.into()).unwrap())
        }
    }

    fn keys(id: &str) -> String {
        let keys = serde_json::json!({
            "Code": "Success",
            "AccessKeyId": id,
            "SecretAccessKey": "secret",
            "Token": "token",
            "Expiration": "2100-01-01T00:00:00Z",
        });
        keys.to_string()
    }

    /// The access key that is found on an instance, with these further variables.
    fn found_with(variables: &[(&str, &str)]) -> Result<String> {
        let endpoint = [("AWS_EC2_METADATA_SERVICE_ENDPOINT", "http://127.0.0.1/")];
        let envs = endpoint.iter().chain(variables).map(|&(name, it)| (name.into(), it.into()));
        let environment = StaticEnv { home_dir: None, envs: envs.collect() };
        let context = Context::new().with_env(environment).with_http_send(Answers);
        Ok(Search { context, region: "eu-west-1" }.first_place(None)?.access_key_id.clone())
    }

    #[test]
    fn the_instances_role_is_used_only_if_no_other_place_is_set_up() {
        let in_container = |url| found_with(&[("AWS_CONTAINER_CREDENTIALS_FULL_URI", url)]);
        assert_eq!(found_with(&[]).unwrap(), "instance");
        assert_eq!(in_container("http://127.0.0.1/container").unwrap(), "container");
        let refused = in_container("http://127.0.0.1/refused").unwrap_err();
        assert_eq!(refused.to_string(), "the container's endpoint");
        let turned_off = found_with(&[("AWS_EC2_METADATA_DISABLED", "true")]).unwrap_err();
        assert!(turned_off.to_string().ends_with("AWS_EC2_METADATA_DISABLED is set"));
    }
}
