//! Where a store is: in a folder, or in a bucket that several servers share.

use std::sync::Arc;
use std::time::Duration;

use object_store::RetryConfig;
use object_store::aws::AmazonS3Builder;
use object_store::local::LocalFileSystem;
use object_store::path::Path;

use crate::{Result, Store, VoiceError};

/// A caller is waiting, so a bucket that is down must be given up on soon.
const RETRIES: usize = 3;
const RETRY_TIME: Duration = Duration::from_secs(10);

impl Store {
    /// Nothing is created until a voice is added.
    pub fn in_folder(data_dir: &std::path::Path) -> Result<Self> {
        let fail = |cause: &dyn std::fmt::Display| VoiceError::in_file(data_dir.display(), cause);
        if data_dir.is_file() {
            return Err(fail(&"this is a file, and a folder is needed"));
        }
        // `..` is not allowed in an object's path, and only a folder that exists can be resolved.
        let absolute = std::path::absolute(data_dir).map_err(|error| fail(&error))?;
        let resolve = |above: &std::path::Path| {
            Some(above.canonicalize().ok()?.join(absolute.strip_prefix(above).ok()?))
        };
        let folder = absolute.ancestors().find_map(resolve).ok_or_else(|| fail(&"it cannot be reached"))?;
        let root = Path::from_absolute_path(folder).map_err(|error| fail(&error))?;
        let disk = Arc::new(LocalFileSystem::new().with_fsync(true));
        Ok(Self { disk: Some(disk.clone()), ..Self::new(disk, root) })
    }

    /// `s3://BUCKET/PREFIX`, with the endpoint and keys of the usual `AWS_` variables. The program must have
    /// installed a rustls provider.
    pub fn in_bucket(url: &str) -> Result<Self> {
        let wrong =
            || VoiceError::Storage("a voice store is named as s3://BUCKET or s3://BUCKET/PREFIX".to_owned());
        let place = url.strip_prefix("s3://").ok_or_else(wrong)?;
        let (bucket, prefix) = place.split_once('/').unwrap_or((place, ""));
        if bucket.is_empty() || !bucket.chars().all(|c| c.is_ascii_alphanumeric() || "-._".contains(c)) {
            return Err(wrong());
        }
        let root = Path::parse(prefix).map_err(|_| wrong())?;
        let retry = RetryConfig { max_retries: RETRIES, retry_timeout: RETRY_TIME, ..RetryConfig::default() };
        let objects = AmazonS3Builder::from_env().with_bucket_name(bucket).with_retry(retry).build()?;
        Ok(Self::new(Arc::new(objects), root))
    }
}
