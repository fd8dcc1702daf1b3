//! Sends files to S3 while the next are being encoded: a small one in one request, a large one in parts.

use std::collections::VecDeque;
use std::io::{self, Write};

use object_store::path::Path;
use object_store::{MultipartUpload, ObjectStoreExt};
use tokio::runtime::Runtime;
use tokio::task::JoinHandle;

use super::Upload;
use super::s3::{Bucket, describe};

/// Every part of a file but its last has exactly this size, which some servers insist on.
const PART: usize = 8 << 20;
const MOST_REQUESTS: usize = 16;
const MOST_BYTES: usize = 2 * PART;

pub struct BucketUpload<'a> {
    bucket: &'a Bucket,
    runtime: &'static Runtime,
    path: Path,
    buffer: Vec<u8>,
    /// It is set once the present file has turned out to be larger than a part.
    multipart: Option<Box<dyn MultipartUpload>>,
    /// The requests that are under way, oldest first, each with its size.
    requests: VecDeque<(JoinHandle<object_store::Result<()>>, usize)>,
}

impl<'a> BucketUpload<'a> {
    pub fn new(bucket: &'a Bucket, runtime: &'static Runtime) -> Self {
        let (path, buffer, multipart, requests) = Default::default();
        Self { bucket, runtime, path, buffer, multipart, requests }
    }

    fn send_buffer(&mut self) -> io::Result<()> {
        let size = self.buffer.len();
        while self.requests.len() >= MOST_REQUESTS
            || size + self.requests.iter().map(|(_, size)| size).sum::<usize>() > MOST_BYTES
        {
            self.await_oldest()?;
        }
        let payload = std::mem::take(&mut self.buffer).into();
        let request = match &mut self.multipart {
            Some(multipart) => self.runtime.spawn(multipart.put_part(payload)),
            None => {
                let (client, path) = (self.bucket.client()?.clone(), self.path.clone());
                self.runtime.spawn(async move { client.put(&path, payload).await.map(drop) })
            }
        };
        self.requests.push_back((request, size));
        Ok(())
    }

    fn await_oldest(&mut self) -> io::Result<()> {
        let Some((request, _)) = self.requests.pop_front() else { return Ok(()) };
        self.runtime.block_on(request)?.map_err(describe)
    }
}

impl Upload for BucketUpload<'_> {
    fn begin(&mut self, name: &str) -> io::Result<()> {
        self.path = self.bucket.path(name)?;
        Ok(())
    }

    fn end(&mut self) -> io::Result<()> {
        self.send_buffer()?;
        if self.multipart.is_some() {
            self.confirm()?;
        }
        if let Some(multipart) = &mut self.multipart {
            self.runtime.block_on(multipart.complete()).map_err(describe)?;
        }
        self.multipart = None;
        Ok(())
    }

    fn confirm(&mut self) -> io::Result<()> {
        while !self.requests.is_empty() {
            self.await_oldest()?;
        }
        Ok(())
    }
}

impl Write for BucketUpload<'_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        if self.buffer.len() == PART && !bytes.is_empty() {
            if self.multipart.is_none() {
                let begun = self.runtime.block_on(self.bucket.client()?.put_multipart(&self.path));
                self.multipart = Some(begun.map_err(describe)?);
            }
            self.send_buffer()?;
        }
        let taken = bytes.len().min(PART - self.buffer.len());
        self.buffer.extend_from_slice(&bytes[..taken]);
        Ok(taken)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl Drop for BucketUpload<'_> {
    /// S3 keeps the parts of an upload that is not complete, and charges for them.
    fn drop(&mut self) {
        self.requests.iter().for_each(|(request, _)| request.abort());
        if let Some(mut multipart) = self.multipart.take() {
            self.runtime.spawn(async move { multipart.abort().await });
        }
    }
}
