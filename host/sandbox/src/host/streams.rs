//! `headrace:processor/streams`

use wasmtime::Result;

use crate::bindings::streams as wit;
use crate::guest::Guest;

impl wit::Host for Guest {
    fn size(&mut self, input: u32) -> Result<u64> {
        Ok(self.session()?.stream_size(input)?)
    }

    fn read(&mut self, input: u32, offset: u64, length: u32) -> Result<Vec<u8>> {
        Ok(self.session()?.stream_read(input, offset, length)?)
    }

    fn create(&mut self) -> Result<u32> {
        Ok(self.session()?.stream_create()?)
    }

    fn append(&mut self, content: u32, bytes: Vec<u8>) -> Result<()> {
        Ok(self.session()?.stream_append(content, &bytes)?)
    }

    fn attach(&mut self, content: u32, output: u32) -> Result<()> {
        Ok(self.session()?.stream_attach(content, output)?)
    }
}
