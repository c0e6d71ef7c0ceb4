//! A download that goes on where a cut or a restart broke it off.

use std::io::{self, Read};
use std::time::Duration;

use kernq_jobs::api::RESUME;
use reqwest::blocking::{RequestBuilder, Response};
use reqwest::{Method, StatusCode};

use super::{Client, Error};

/// How often in a row a download may break off before it has brought a byte.
const FRUITLESS_TRIES: u32 = 20;

const PAUSE: Duration = Duration::from_millis(100);

pub struct Download<'a, F> {
    client: &'a Client,
    path: &'a str,
    fill: F,
    response: Response,
    /// How much has been read, and its checksum.
    bytes: u64,
    sum: crc32fast::Hasher,
    failure: Option<Error>,
}

impl Client {
    /// As [`Self::send`], for a `GET` of a blob or of outputs.
    pub fn download<'a, F: Fn(RequestBuilder) -> RequestBuilder>(
        &'a self,
        path: &'a str,
        fill: F,
    ) -> Result<Download<'a, F>, Error> {
        let response = self.send(Method::GET, path, &fill)?;
        let (bytes, sum, failure) = Default::default();
        Ok(Download { client: self, path, fill, response, bytes, sum, failure })
    }
}

impl<F: Fn(RequestBuilder) -> RequestBuilder> Download<'_, F> {
    /// Why reading failed, if it did. The layers above a reader keep only an error's words.
    pub fn into_failure(self) -> Option<Error> {
        self.failure
    }

    fn read_on(&mut self, buffer: &mut [u8]) -> Result<usize, Error> {
        let mut tries = 0;
        loop {
            match self.response.read(buffer) {
                Ok(bytes) => return Ok(bytes),
                Err(error) if tries == FRUITLESS_TRIES => return Err(self.client.cut(&error)),
                Err(_) => std::thread::sleep(PAUSE * tries),
            }
            tries += 1;
            self.resume()?;
        }
    }

    fn resume(&mut self) -> Result<(), Error> {
        let had = format!("{},{}", self.bytes, self.sum.clone().finalize());
        let fill = |request| (self.fill)(request).header(RESUME, &had);
        match self.client.send(Method::GET, self.path, fill) {
            Ok(response) if response.headers().contains_key(RESUME) => self.response = response,
            // A proxy has dropped the header, so this is the whole once more.
            Ok(_) => return Err(Error::Changed),
            Err(error) if error.status() == Some(StatusCode::PRECONDITION_FAILED.as_u16()) => {
                return Err(Error::Changed);
            }
            Err(error) => return Err(error),
        }
        Ok(())
    }
}

impl<F: Fn(RequestBuilder) -> RequestBuilder> Read for Download<'_, F> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if self.failure.is_none() {
            match self.read_on(buffer) {
                Ok(bytes) => {
                    self.bytes += bytes as u64;
                    self.sum.update(&buffer[..bytes]);
                    return Ok(bytes);
                }
                Err(error) => self.failure = Some(error),
            }
        }
        Err(io::Error::other("the download broke off"))
    }
}
