//! AWS credentials.

use reqsign_aws_v4::{
    DefaultCredentialProvider, RequestSigner, SharedConfig, StaticCredentialProvider,
};

use super::{Signer, context, metadata_is_off, not_in_secret};
use crate::dialect::{Location, S3};
use crate::spec::Role;
use crate::{Credentials, Error};

pub(super) const WANTED: &str = "AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY";

pub(crate) fn signer(
    credentials: &Credentials,
    service: &str,
    region: &str,
    role: Role,
) -> Result<Signer, Error> {
    let context = context(credentials);
    let request = RequestSigner::new(service, region).with_standard_session_token();
    let id = credentials.var(&["AWS_ACCESS_KEY_ID"]);
    let secret = credentials.var(&["AWS_SECRET_ACCESS_KEY"]);
    let half = |set, unset| Error::denied(format!("{set} is set but {unset} is not. Set both."));
    Ok(Signer::Aws(match (id, secret) {
        (Some(id), Some(secret)) => {
            let mut provider = StaticCredentialProvider::new(&id, &secret);
            if let Some(token) = credentials.var(&["AWS_SESSION_TOKEN"]) {
                provider = provider.with_session_token(&token);
            }
            reqsign_core::Signer::new(context, provider, request)
        }
        (Some(_), None) => return Err(half("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY")),
        (None, Some(_)) => return Err(half("AWS_SECRET_ACCESS_KEY", "AWS_ACCESS_KEY_ID")),
        (None, None) if credentials.is_ambient() => {
            let mut chain = DefaultCredentialProvider::builder().no_env();
            if metadata_is_off() {
                chain = chain.no_imds();
            }
            reqsign_core::Signer::new(context, chain.build(), request)
        }
        (None, None) => return Err(not_in_secret(WANTED, role)),
    }))
}

/// Takes the endpoint and the region from the profile, where nothing else named them.
pub(crate) async fn complete_from_profile(location: &mut Location) -> Result<(), Error> {
    // A profile that cannot be read matters only if credentials are sought in it, and is named then.
    let Ok(profile) = SharedConfig::new()
        .load(&context(&Credentials::Ambient))
        .await
    else {
        return Ok(());
    };
    if location.endpoint.is_none() {
        location.endpoint = profile.endpoint_url().map(str::parse).transpose()?;
    }
    if location.region.is_none() {
        location.region = profile
            .region()
            .filter(|region| S3::is_region(region))
            .map(str::to_owned);
    }
    Ok(())
}
