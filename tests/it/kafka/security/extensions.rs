//! SASL extensions, on a listener that asks for them as Confluent Cloud does.

use super::*;

/// With state, so that the clients that make, read and write the changelog log in too.
fn with_extensions(extensions: &str) -> Pipe<'static> {
    let config = json!({
        "security.protocol": "SASL_SSL",
        "ssl.ca.location": "certificate.pem",
        "sasl.mechanism": "OAUTHBEARER",
        "sasl.oauthbearer.extensions": extensions,
    });
    let mut pipe = secured(&SECURED.cloud, json!({"token-file": "token", "config": config}));
    pipe.dedupe().project.write("token", "confluent");
    pipe
}

#[test]
fn every_client_sends_the_extensions() {
    let mut pipe = with_extensions("logicalCluster=lkc-a1b2c3, identityPoolId=pool-X9y8");
    pipe.run().succeeds();
    assert_once_in_order(&pipe.outputs(), 0..10);
}

#[test]
fn an_extension_that_the_broker_refuses_is_named() {
    let pipe = with_extensions("logicalCluster=lkc-a1b2c3,identityPoolId=pool-other");
    pipe.start().wait_for_log("Kafka refused the login").wait_for_log("identityPoolId");
    assert_eq!(pipe.offsets().done(), 0);
}

#[test]
fn a_login_that_cannot_work_is_refused_by_the_check() {
    let extended = |extensions: &str| {
        json!({"token-file": "token", "config": {
            "security.protocol": "SASL_SSL",
            "sasl.mechanism": "OAUTHBEARER",
            "sasl.oauthbearer.extensions": extensions,
        }})
    };
    let msk = json!({"region": "eu-west-1"});
    for (settings, cause) in [
        (extended("a=1,hidden"), "item 2 is not `name=value`"),
        (extended("extension_a=hidden"), "the name of item 1"),
        (extended("auth=hidden"), "not `auth`"),
        (extended("a="), "`a` needs a value"),
        (extended("a=hidden,a=2"), "`a` is given twice"),
        (json!({"config": {"sasl.oauthbearer.extensions": "a=1"}}), "needs a login by token"),
        (json!({"config": {"sasl.oauthbearer.client.secret": "hidden"}}), "`token-file`"),
        (json!({"config": {"sasl.mechanism": "AWS_MSK_IAM"}}), "`aws-iam"),
        (json!({"aws-iam": {}}), "region"),
        (json!({"aws-iam": {"region": "eu-west-1a"}}), "not a region's name"),
        (json!({"aws-iam": {"region": "eu-west-1", "role": "orders"}}), "not a role's ARN"),
        (json!({"aws-iam": msk, "token-file": "token"}), "only one of"),
        (json!({"aws-iam": msk, "config": {"sasl.mechanism": "PLAIN"}}), "OAUTHBEARER"),
    ] {
        let unused = Kafka::at(format!("127.0.0.1:{}", free_port()));
        let mut pipe = Pipe::without_topics(&unused);
        pipe.source().as_object_mut().unwrap().extend(settings.as_object().unwrap().clone());
        assert!(!pipe.check().exits(2).says(cause).stderr.contains("hidden"), "{settings}");
    }
}
