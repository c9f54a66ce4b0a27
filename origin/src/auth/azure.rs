//! Azure credentials, and the account that they belong to.

use reqsign_azure_storage::{
    ClientSecretCredentialProvider, DefaultCredentialProvider, RequestSigner,
    StaticCredentialProvider,
};

use super::{Signer, context, metadata_is_off, not_in_secret};
use crate::spec::Role;
use crate::{Credentials, Error};

pub(super) const WANTED: &str = "AZURE_STORAGE_ACCOUNT_KEY, AZURE_STORAGE_SAS_TOKEN or \
     AZURE_STORAGE_CONNECTION_STRING, or else AZURE_TENANT_ID, AZURE_CLIENT_ID and \
     AZURE_CLIENT_SECRET";

/// One of these variables, or else that field of the connection string.
pub(crate) fn setting(credentials: &Credentials, names: &[&str], field: &str) -> Option<String> {
    credentials.var(names).or_else(|| {
        let all = credentials.var(&["AZURE_STORAGE_CONNECTION_STRING"])?;
        let mut fields = all.split(';').filter_map(|pair| pair.split_once('='));
        let (_, value) = fields.find(|(name, _)| name.trim().eq_ignore_ascii_case(field))?;
        Some(value.trim().to_owned())
    })
}

pub(crate) fn signer(
    credentials: &Credentials,
    account: Option<&str>,
    role: Role,
) -> Result<Signer, Error> {
    let (context, request) = (context(credentials), RequestSigner::new());
    let signer = if let Some(provider) = fixed(credentials, account)? {
        reqsign_core::Signer::new(context, provider, request)
    } else if credentials.is_ambient() {
        let mut chain = DefaultCredentialProvider::builder();
        if metadata_is_off() {
            chain = chain.no_imds();
        }
        reqsign_core::Signer::new(context, chain.build(), request)
    } else {
        let provider = service_principal(credentials).ok_or_else(|| not_in_secret(WANTED, role))?;
        reqsign_core::Signer::new(context, provider, request)
    };
    Ok(Signer::Azure(signer))
}

fn account_key(credentials: &Credentials) -> Option<String> {
    let names = ["AZURE_STORAGE_ACCOUNT_KEY", "AZURE_STORAGE_KEY"];
    setting(credentials, &names, "AccountKey")
}

/// An account key goes before it.
pub(crate) fn sas_in_use(credentials: &Credentials) -> Option<String> {
    let names = ["AZURE_STORAGE_SAS_TOKEN"];
    let token = setting(credentials, &names, "SharedAccessSignature");
    token.filter(|_| account_key(credentials).is_none())
}

fn fixed(
    credentials: &Credentials,
    account: Option<&str>,
) -> Result<Option<StaticCredentialProvider>, Error> {
    let Some(key) = account_key(credentials) else {
        let token = sas_in_use(credentials);
        return Ok(token.map(|token| StaticCredentialProvider::new_sas_token(&token)));
    };
    if reqsign_core::hash::base64_decode(&key).is_err() {
        return Err(Error::denied(
            "the Azure account key is not base64. Copy it whole into AZURE_STORAGE_ACCOUNT_KEY.",
        ));
    }
    let account = account.ok_or_else(|| {
        Error::denied("the Azure account key has no account. Set AZURE_STORAGE_ACCOUNT_NAME.")
    })?;
    Ok(Some(StaticCredentialProvider::new_shared_key(
        account, &key,
    )))
}

fn service_principal(credentials: &Credentials) -> Option<ClientSecretCredentialProvider> {
    let provider = ClientSecretCredentialProvider::new()
        .with_tenant_id(credentials.var(&["AZURE_TENANT_ID"])?)
        .with_client_id(credentials.var(&["AZURE_CLIENT_ID"])?)
        .with_client_secret(credentials.var(&["AZURE_CLIENT_SECRET"])?);
    Some(match credentials.var(&["AZURE_AUTHORITY_HOST"]) {
        Some(host) => provider.with_authority_host(host),
        None => provider,
    })
}
