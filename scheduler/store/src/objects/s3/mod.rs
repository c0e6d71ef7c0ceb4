//! Reads `--blobs s3://BUCKET/PREFIX` and the `AWS_` variables into a client.

mod patience;

use std::time::Duration;

use object_store::aws::{AmazonS3, AmazonS3Builder, AmazonS3ConfigKey as Key};
use object_store::path::Path;
use object_store::prefix::PrefixStore;
use object_store::{BackoffConfig, RetryConfig};
use url::Url;

use self::patience::Connector;
use crate::{Error, Result};

fn mistake(what: impl std::fmt::Display) -> Error {
    Error::Setup(format!("--blobs: {what}"))
}

/// Sends nothing yet. `builder` holds what the environment says.
pub fn client(url: &Url, mut builder: AmazonS3Builder) -> Result<PrefixStore<AmazonS3>> {
    let bucket =
        url.host_str().ok_or_else(|| mistake("name a bucket, as in s3://BUCKET/PREFIX"))?;
    if !url.username().is_empty() || url.password().is_some() {
        return Err(mistake(
            "a URL shows in the list of processes, so keys go in AWS_ACCESS_KEY_ID and \
             AWS_SECRET_ACCESS_KEY",
        ));
    }
    let mut may_ask_the_machine = false;
    for (name, value) in url.query_pairs() {
        match (&*name, &*value) {
            ("endpoint", _) => builder = builder.with_config(Key::S3Endpoint, value),
            ("region", _) => builder = builder.with_region(value),
            ("credentials", "instance") => may_ask_the_machine = true,
            _ => {
                return Err(mistake(format!(
                    "`{name}` is not understood; the options are endpoint=URL, region=NAME and \
                     credentials=instance"
                )));
            }
        }
    }
    // Without any of these, object_store would call the cloud's metadata address.
    let has = |key| builder.get_config_value(&key).is_some_and(|value| !value.is_empty());
    let has_keys = has(Key::AccessKeyId) && has(Key::SecretAccessKey);
    let has_identity = has(Key::WebIdentityTokenFile) && has(Key::RoleArn);
    if !(has_keys || has_identity || may_ask_the_machine) {
        return Err(mistake(
            "there are no keys for S3; set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, or add \
             ?credentials=instance to ask this machine's metadata service for some",
        ));
    }
    kernq_config::use_ring();
    let prefix = Path::from_url_path(url.path()).map_err(mistake)?;
    let client = tune(builder)?.with_bucket_name(bucket).build().map_err(mistake)?;
    Ok(PrefixStore::new(client, prefix))
}

fn tune(mut builder: AmazonS3Builder) -> Result<AmazonS3Builder> {
    let mut endpoints = [Key::S3Endpoint, Key::Endpoint].into_iter();
    if let Some(endpoint) = endpoints.find_map(|key| builder.get_config_value(&key)) {
        let url = Url::parse(&endpoint).ok().filter(|url| matches!(url.scheme(), "http" | "https"));
        let url = url.ok_or_else(|| mistake("the endpoint must begin with http:// or https://"))?;
        builder = builder.with_allow_http(url.scheme() == "http");
    }
    // The writer and the agents try again by themselves, and a user is better told.
    Ok(builder.with_http_connector(Connector).with_retry(RetryConfig {
        backoff: BackoffConfig::default(),
        max_retries: 2,
        retry_timeout: Duration::from_secs(10),
    }))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn refusal(url: &str, builder: AmazonS3Builder) -> String {
        client(&url.parse().unwrap(), builder).unwrap_err().to_string()
    }

    #[test]
    fn no_client_is_made_without_keys() {
        let bare = AmazonS3Builder::new;
        for builder in [
            bare(),
            bare().with_access_key_id("only half"),
            bare().with_access_key_id("").with_secret_access_key(""),
            bare().with_config(Key::ContainerCredentialsRelativeUri, "/v2"),
        ] {
            assert!(refusal("s3://bucket", builder).contains("no keys for S3"));
        }
    }

    #[test]
    fn a_bad_url_is_explained() {
        let keyed = || AmazonS3Builder::new().with_access_key_id("a").with_secret_access_key("b");
        assert!(refusal("s3:///prefix", keyed()).contains("name a bucket"));
        assert!(refusal("s3://bucket?regoin=x", keyed()).contains("`regoin` is not understood"));
        assert!(refusal("s3://bucket?endpoint=localhost:9", keyed()).contains("http://"));
        assert!(!refusal("s3://key:hunter2@bucket", keyed()).contains("hunter2"));
    }
}
