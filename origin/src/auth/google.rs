//! Google credentials.

use reqsign_google::{
    DefaultCredentialProvider, RequestSigner, StaticCredentialProvider, TokenCredentialProvider,
};
use serde::Deserialize;

use super::{Signer, context, metadata_is_off, not_in_secret};
use crate::spec::Role;
use crate::{Credentials, Error};

pub(super) const WANTED: &str = "GOOGLE_APPLICATION_CREDENTIALS or GOOGLE_OAUTH_ACCESS_TOKEN";

pub(crate) fn signer(credentials: &Credentials, role: Role) -> Result<Signer, Error> {
    let scope = match role {
        Role::Source => "https://www.googleapis.com/auth/devstorage.read_only",
        Role::Store => "https://www.googleapis.com/auth/devstorage.read_write",
    };
    let context = context(credentials);
    let request = RequestSigner::new("storage").with_scope(scope);
    let signer = if let Some(token) = credentials.var(&["GOOGLE_OAUTH_ACCESS_TOKEN"]) {
        reqsign_core::Signer::new(context, TokenCredentialProvider::new(token), request)
    } else if credentials.is_ambient() {
        let mut chain = DefaultCredentialProvider::builder();
        if metadata_is_off() {
            chain = chain.no_vm_metadata();
        }
        reqsign_core::Signer::new(context, chain.build(), request)
    } else {
        let json = credentials.var(&["GOOGLE_APPLICATION_CREDENTIALS"]);
        let json = json.ok_or_else(|| not_in_secret(WANTED, role))?;
        check_self_contained(&json)?;
        reqsign_core::Signer::new(context, StaticCredentialProvider::new(json), request)
    };
    Ok(Signer::Google(signer))
}

/// Other types name files, commands and URLs. The context would refuse those too, but this says why.
fn check_self_contained(json: &str) -> Result<(), Error> {
    #[derive(Deserialize)]
    struct File {
        r#type: String,
    }
    match serde_json::from_str::<File>(json) {
        Ok(file) if matches!(&*file.r#type, "service_account" | "authorized_user") => Ok(()),
        Ok(_) => Err(Error::denied(
            "the Secret's GOOGLE_APPLICATION_CREDENTIALS is of a type that can name files, \
             commands or URLs, which a Secret may not. Use a service_account key.",
        )),
        Err(_) => Err(Error::denied(
            "the Secret's GOOGLE_APPLICATION_CREDENTIALS is not a JSON key. Put the key file's \
             content there, not its path.",
        )),
    }
}
