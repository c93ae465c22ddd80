//! Objects on S3. Nothing here starts until an `s3://` path is used.

use std::collections::BTreeMap;
use std::fmt;
use std::fs::File;
use std::io;
use std::ops::Range;
use std::sync::{Arc, LazyLock, Mutex};
use std::time::Duration;

use bytes::Bytes;
use futures::{StreamExt, TryStreamExt, stream};
use object_store::aws::{AmazonS3, AmazonS3Builder, AmazonS3ConfigKey};
use object_store::path::Path;
use object_store::{
    ClientConfigKey, GetOptions, ObjectMeta, ObjectStore, ObjectStoreExt, PutMode, RetryConfig, UpdateVersion,
};
use tokio::runtime::{Builder, Runtime};

use super::{Location, Object, Replace, local};
use crate::error::{Error, Result};

pub const SCHEME: &str = "s3://";
const CONCURRENT_REQUESTS: usize = 8;
/// S3 takes 10,000 parts, and 5 GiB in a single put, which alone can be conditional.
const LEAST_PART_BYTES: u64 = 8 << 20;
const MOST_PARTS: u64 = 10_000;
const MOST_PUT_BYTES: u64 = 5 << 30;

#[derive(Clone, Debug)]
pub struct Key {
    store: Arc<AmazonS3>,
    bucket: String,
    path: Path,
}

impl fmt::Display for Key {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{SCHEME}{}/{}", self.bucket, self.path)
    }
}

/// The client would only report a "builder error", at the first request.
fn forbids_its_endpoint(builder: &AmazonS3Builder) -> bool {
    let setting = |key| builder.get_config_value(&key).map(|text| text.to_lowercase());
    let endpoint = setting(AmazonS3ConfigKey::S3Endpoint).or_else(|| setting(AmazonS3ConfigKey::Endpoint));
    let allowed = setting(AmazonS3ConfigKey::Client(ClientConfigKey::AllowHttp)).unwrap_or_default();
    endpoint.is_some_and(|url| url.starts_with("http://"))
        && !["1", "true", "on", "yes", "y"].contains(&allowed.as_str())
}

/// The server's own sentence, if the error quotes one in XML.
fn in_plain_words(error: object_store::Error) -> io::Error {
    let (text, error) = (error.to_string(), io::Error::from(error));
    let element = |name: &str| Some(text.split_once(&format!("<{name}>"))?.1.split_once('<')?.0);
    match element("Message").zip(element("Code")) {
        Some((message, code)) => io::Error::new(error.kind(), format!("{message} ({code})")),
        None => error,
    }
}

impl Key {
    pub fn parse(url: &str) -> Result<Self> {
        static STORES: Mutex<BTreeMap<String, Arc<AmazonS3>>> = Mutex::new(BTreeMap::new());
        let (bucket, path) = url[SCHEME.len()..].split_once('/').unwrap_or((&url[SCHEME.len()..], ""));
        let path = Path::parse(path).map_err(|error| Error::Usage(format!("{url}: {error}")))?;
        // A long-lived process may change its settings between runs.
        let settings: Vec<_> =
            std::env::vars_os().filter(|(name, _)| name.as_encoded_bytes().starts_with(b"AWS_")).collect();
        let mut stores = STORES.lock().expect("connecting does not panic");
        let name = format!("{bucket} {settings:?}");
        if !stores.contains_key(&name) {
            let retry = RetryConfig { max_retries: 6, retry_timeout: Duration::from_secs(120), ..Default::default() };
            let builder = AmazonS3Builder::from_env().with_bucket_name(bucket).with_retry(retry);
            if forbids_its_endpoint(&builder) {
                let cause = "the endpoint is unencrypted http; use https, or set AWS_ALLOW_HTTP=true";
                return Err(Error::io(url, io::Error::other(cause)));
            }
            let store = builder.build();
            stores.insert(name.clone(), Arc::new(store.map_err(|error| Error::io(url, error))?));
        }
        Ok(Self { store: stores[&name].clone(), bucket: bucket.into(), path })
    }

    fn wait<T>(&self, request: impl Future<Output = object_store::Result<T>>) -> Result<T> {
        use object_store::Error::{AlreadyExists, Precondition};
        static RUNTIME: LazyLock<io::Result<Runtime>> =
            LazyLock::new(|| Builder::new_multi_thread().enable_all().build());
        let runtime = RUNTIME.as_ref().map_err(|error| Error::io(self, error.kind()))?;
        runtime.block_on(request).map_err(|error| match error {
            Precondition { .. } | AlreadyExists { .. } => Error::Changed(self.to_string()),
            other => Error::io(self, in_plain_words(other)),
        })
    }

    fn object(&self, meta: ObjectMeta) -> Object {
        let key = Self { path: meta.location, ..self.clone() };
        Object {
            identity: key.to_string(),
            location: Location::S3(key),
            size: meta.size,
            stamp: meta.e_tag.unwrap_or_default(),
        }
    }

    pub fn find(&self) -> Result<Option<Object>> {
        if self.path.as_ref().is_empty() {
            return Ok(None);
        }
        match self.wait(self.store.head(&self.path)) {
            Err(Error::Io { source, .. }) if source.kind() == io::ErrorKind::NotFound => Ok(None),
            found => Ok(Some(self.object(found?))),
        }
    }

    pub fn list(&self) -> Result<Vec<(String, Object)>> {
        let listed: Vec<ObjectMeta> = self.wait(self.store.list(Some(&self.path)).try_collect())?;
        let relative =
            |meta: &ObjectMeta| meta.location.as_ref()[self.path.as_ref().len()..].trim_start_matches('/').to_string();
        Ok(listed.into_iter().map(|meta| (relative(&meta), self.object(meta))).collect())
    }

    pub fn read(&self, ranges: &[Range<u64>], e_tag: &str) -> Result<Vec<Bytes>> {
        let get = async |range: &Range<u64>| {
            if range.is_empty() {
                return Ok(Bytes::new());
            }
            let if_match = Some(e_tag.to_string()).filter(|tag| !tag.is_empty());
            let options = GetOptions { range: Some(range.clone().into()), if_match, ..Default::default() };
            self.store.get_opts(&self.path, options).await?.bytes().await
        };
        self.wait(stream::iter(ranges).map(get).buffered(CONCURRENT_REQUESTS).try_collect())
    }

    /// Replaces the object with the content of `file`, all at once or not at all.
    pub fn upload(&self, file: &File, replace: &Replace) -> Result<()> {
        let size = file.metadata().map_err(|error| Error::io(self, error))?.len();
        let mode = match replace {
            Replace::Anything if size > LEAST_PART_BYTES => return self.upload_parts(file, size),
            Replace::Anything => PutMode::Overwrite,
            Replace::Only(_) if size > MOST_PUT_BYTES => {
                return Err(Error::data(self, "a state on S3 cannot exceed 5 GiB"));
            }
            Replace::Only(None) => PutMode::Create,
            Replace::Only(Some(e_tag)) => PutMode::Update(UpdateVersion { e_tag: Some(e_tag.clone()), version: None }),
        };
        let content = local::read(file, &(0..size)).map_err(|error| Error::io(self, error))?;
        self.wait(self.store.put_opts(&self.path, content.into(), mode.into())).map(drop)
    }

    fn upload_parts(&self, file: &File, size: u64) -> Result<()> {
        let step = LEAST_PART_BYTES.max(size.div_ceil(MOST_PARTS));
        let mut upload = self.wait(self.store.put_multipart(&self.path))?;
        let parts = (0..size).step_by(step as usize).map(|start| {
            let part = local::read(file, &(start..size.min(start + step)));
            let part = part.map_err(|error| object_store::Error::Generic { store: "S3", source: error.into() });
            part.map(|part| upload.put_part(part.into()))
        });
        let sent = self.wait(stream::iter(parts).try_buffer_unordered(CONCURRENT_REQUESTS / 2).try_collect::<()>());
        sent.and_then(|()| self.wait(upload.complete()).map(drop)).inspect_err(|_| {
            // The first error is the one worth reporting.
            let _ = self.wait(upload.abort());
        })
    }
}
