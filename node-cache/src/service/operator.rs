//! The daemon's client of the operator: TLS, the pod's token, and a deadline on every call.

use std::path::PathBuf;
use std::time::Duration;

use larder_core::index::Index;
use larder_proto::operator::operator_client::OperatorClient;
use larder_proto::operator::{
    GetIndexRequest, IndexChunk, PutIndexRequest, ResolveRequest, ResolveResponse, SyncRequest,
    SyncResponse,
};
use parking_lot::Mutex;
use tokio::time::timeout;
use tonic::metadata::MetadataValue;
use tonic::transport::{Certificate, Channel, ClientTlsConfig, Endpoint};
use tonic::{Request, Status, Streaming};

use super::Error;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);
const KEEP_ALIVE: Duration = Duration::from_secs(10);
/// The operator promises to answer within 20 seconds.
const CALL_TIMEOUT: Duration = Duration::from_secs(25);
const UPLOAD_TIMEOUT: Duration = Duration::from_secs(600);
const CHUNK_SIZE: usize = 1 << 20;

pub struct OperatorConfig {
    /// `HOST:PORT`. The operator's certificate must name that host.
    pub address: String,
    /// The kubelet rewrites both files in place, so they are read for each call.
    pub ca_file: PathBuf,
    pub token_file: PathBuf,
}

pub struct Operator {
    config: OperatorConfig,
    endpoint: Endpoint,
    /// The channel, and the authority that it trusts.
    trusted: Mutex<Option<(Vec<u8>, Channel)>>,
}

impl Operator {
    pub fn new(config: OperatorConfig) -> Result<Self, Error> {
        let endpoint = Endpoint::from_shared(format!("https://{}", config.address))
            .ok()
            .filter(|endpoint| endpoint.uri().port().is_some())
            .ok_or_else(|| Error::BadAddress(config.address.clone()))?
            .connect_timeout(CONNECT_TIMEOUT)
            .http2_keep_alive_interval(KEEP_ALIVE)
            .keep_alive_timeout(KEEP_ALIVE);
        Ok(Self {
            config,
            endpoint,
            trusted: Mutex::default(),
        })
    }

    pub async fn resolve(&self, claim: ResolveRequest) -> Result<ResolveResponse, Error> {
        let (mut client, request) = self.prepare(claim).await?;
        let response = self.answer(CALL_TIMEOUT, client.resolve(request)).await?;
        Ok(response.into_inner())
    }

    pub async fn sync(&self, report: SyncRequest) -> Result<SyncResponse, Error> {
        let (mut client, request) = self.prepare(report).await?;
        let response = self.answer(CALL_TIMEOUT, client.sync(request)).await?;
        Ok(response.into_inner())
    }

    pub async fn get_index(&self, wish: GetIndexRequest) -> Result<Streaming<IndexChunk>, Error> {
        let (mut client, request) = self.prepare(wish).await?;
        let response = self.answer(CALL_TIMEOUT, client.get_index(request)).await?;
        Ok(response.into_inner())
    }

    pub async fn next_chunk(
        &self,
        chunks: &mut Streaming<IndexChunk>,
    ) -> Result<Option<IndexChunk>, Error> {
        self.answer(CALL_TIMEOUT, chunks.message()).await
    }

    pub async fn put_index(&self, index: &Index) -> Result<(), Error> {
        let (id, bytes) = (index.id().to_string(), index.as_bytes().clone());
        let starts = (0..bytes.len()).step_by(CHUNK_SIZE);
        let messages = starts.map(move |start| PutIndexRequest {
            id: id.clone(),
            chunk: Some(IndexChunk {
                data: bytes.slice(start..bytes.len().min(start + CHUNK_SIZE)),
                total_size: bytes.len() as u64,
            }),
        });
        let (mut client, request) = self.prepare(tokio_stream::iter(messages)).await?;
        self.answer(UPLOAD_TIMEOUT, client.put_index(request))
            .await?;
        Ok(())
    }

    async fn prepare<T>(&self, message: T) -> Result<(OperatorClient<Channel>, Request<T>), Error> {
        let (ca_file, token_file) = (&self.config.ca_file, &self.config.token_file);
        let ca = tokio::fs::read(ca_file).await;
        let channel = self.channel(ca.map_err(Error::file(ca_file))?)?;
        let token = tokio::fs::read_to_string(token_file).await;
        let bearer = format!("Bearer {}", token.map_err(Error::file(token_file))?.trim());
        let mut bearer = MetadataValue::try_from(bearer).map_err(|_| Error::Malformed("token"))?;
        bearer.set_sensitive(true);
        let mut request = Request::new(message);
        request.metadata_mut().insert("authorization", bearer);
        Ok((OperatorClient::new(channel), request))
    }

    /// A channel dials again by itself, so only a new authority needs a new one.
    fn channel(&self, ca: Vec<u8>) -> Result<Channel, Error> {
        let mut trusted = self.trusted.lock();
        if let Some((_, channel)) = trusted.as_ref().filter(|(known, _)| *known == ca) {
            return Ok(channel.clone());
        }
        let tls = ClientTlsConfig::new()
            .ca_certificate(Certificate::from_pem(&ca))
            .timeout(CONNECT_TIMEOUT);
        let endpoint = self.endpoint.clone().tls_config(tls);
        let channel = endpoint
            .map_err(|cause| self.unreachable(&root_cause(&cause)))?
            .connect_lazy();
        *trusted = Some((ca, channel.clone()));
        Ok(channel)
    }

    async fn answer<T>(
        &self,
        limit: Duration,
        call: impl Future<Output = Result<T, Status>>,
    ) -> Result<T, Error> {
        let answer = timeout(limit, call).await;
        let answer = answer.map_err(|_| self.unreachable("no answer in time"))?;
        // tonic gives a source only to the errors that it makes on this side.
        answer.map_err(|status| match std::error::Error::source(&status) {
            Some(cause) => self.unreachable(&root_cause(cause)),
            None => Error::Refused {
                code: status.code(),
                message: status.message().to_owned(),
            },
        })
    }

    fn unreachable(&self, cause: &str) -> Error {
        Error::Unreachable {
            address: self.config.address.clone(),
            cause: cause.to_owned(),
        }
    }
}

fn root_cause(mut error: &dyn std::error::Error) -> String {
    while let Some(source) = error.source() {
        error = source;
    }
    error.to_string()
}
