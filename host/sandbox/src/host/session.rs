//! `headrace:processor/session`

use std::time::Duration;

use headrace_core::Outputs;
use wasmtime::Result;
use wasmtime::component::{ComponentType, Lift, Linker, Lower, WasmList};

use super::gathered::Gathered;
use crate::bindings::session as wit;
use crate::bindings::types::{Column, Pairs, ProcessorError};
use crate::guest::Guest;

/// Of a reason, a counter's name or a URI, all of which operators read.
const MAX_TEXT: usize = 2000;

impl Guest {
    fn clean(&self, text: &str) -> String {
        self.log.secrets.clean(text, MAX_TEXT)
    }
}

/// The WIT's `column`, with data that is still in the batch.
#[derive(ComponentType, Lower)]
#[component(record)]
struct LentColumn {
    data: Gathered,
    ends: Vec<u32>,
    marks: Vec<u8>,
}

/// The WIT's `outputs`, with contents that are still in the guest's memory.
#[derive(ComponentType, Lift)]
#[component(record)]
struct BorrowedOutputs {
    parents: Vec<u32>,
    #[component(name = "parent-ends")]
    parent_ends: Vec<u32>,
    relationships: Vec<u32>,
    contents: BorrowedColumn,
}

#[derive(ComponentType, Lift)]
#[component(record)]
struct BorrowedColumn {
    data: WasmList<u8>,
    ends: Vec<u32>,
    marks: Vec<u8>,
}

/// Replaces the two generated calls that every byte passes through. The result of `contents` would
/// have to own its bytes, which is one more copy, and `emit` would copy at half the speed of `memcpy`.
pub(crate) fn link_bulk_calls(linker: &mut Linker<Guest>) -> Result<()> {
    let mut session = linker.allow_shadowing(true).instance("headrace:processor/session@0.1.0")?;
    session.func_wrap("contents", |mut store, (): ()| {
        let guest: &mut Guest = store.data_mut();
        let batch = guest.session()?.batch().clone();
        let (ends, marks) = batch.content_layout();
        Ok((LentColumn { data: Gathered(batch), ends, marks },))
    })?;
    session.func_wrap("emit", |mut store, (outputs,): (BorrowedOutputs,)| {
        let BorrowedOutputs { parents, parent_ends, relationships, contents } = outputs;
        let BorrowedColumn { data, ends, marks } = contents;
        let contents = Column { data: data.as_le_slice(&store).to_vec(), ends, marks };
        let outputs = wit::Outputs { parents, parent_ends, relationships, contents };
        wit::Host::emit(store.data_mut(), outputs)
    })
}

impl wit::Host for Guest {
    fn contents(&mut self) -> Result<Column> {
        Ok(self.session()?.contents().into())
    }

    fn keys(&mut self) -> Result<Column> {
        Ok(self.session()?.keys().into())
    }

    fn timestamps(&mut self) -> Result<Vec<i64>> {
        Ok(self.session()?.timestamps())
    }

    fn headers(&mut self) -> Result<Pairs> {
        Ok(self.session()?.headers().into())
    }

    fn attributes(&mut self) -> Result<Pairs> {
        Ok(self.session()?.attributes().into())
    }

    fn attribute(&mut self, name: String) -> Result<Column> {
        Ok(self.session()?.attribute(&name).into())
    }

    fn attempts(&mut self) -> Result<Vec<u32>> {
        Ok(self.session()?.attempts())
    }

    fn came_by(&mut self) -> Result<Column> {
        Ok(self.session()?.came_by().into())
    }

    fn elapsed_ms(&mut self) -> Result<u64> {
        self.session()?;
        Ok(self.timer.elapsed().as_millis() as u64)
    }

    fn claim(&mut self, count: u32) -> Result<()> {
        Ok(self.session()?.claim(count)?)
    }

    fn emit(&mut self, outputs: wit::Outputs) -> Result<()> {
        let wit::Outputs { parents, parent_ends, relationships, contents } = outputs;
        let contents = contents.check("emit: contents")?;
        Ok(self.session()?.emit(Outputs { parents, parent_ends, relationships, contents })?)
    }

    fn set_keys(&mut self, outputs: Vec<u32>, keys: Column) -> Result<()> {
        Ok(self.session()?.set_keys(&outputs, keys.check("set-keys: keys")?)?)
    }

    fn set_timestamps(&mut self, outputs: Vec<u32>, timestamps: Vec<i64>) -> Result<()> {
        Ok(self.session()?.set_timestamps(&outputs, &timestamps)?)
    }

    fn set_headers(&mut self, outputs: Vec<u32>, headers: Pairs) -> Result<()> {
        Ok(self.session()?.set_headers(&outputs, headers.check("set-headers: headers")?)?)
    }

    fn set_attributes(&mut self, outputs: Vec<u32>, attributes: Pairs) -> Result<()> {
        let attributes = attributes.check("set-attributes: attributes")?;
        Ok(self.session()?.set_attributes(&outputs, attributes)?)
    }

    fn penalize(&mut self, outputs: Vec<u32>, penalty_ms: Option<u64>) -> Result<()> {
        Ok(self.session()?.penalize(&outputs, penalty_ms.map(Duration::from_millis))?)
    }

    fn settle(&mut self, inputs: Vec<u32>) -> Result<()> {
        Ok(self.session()?.settle(&inputs)?)
    }

    fn fail(&mut self, input: u32, error: ProcessorError) -> Result<bool> {
        let error = error.into_core(&self.log.secrets);
        Ok(self.session()?.fail(input, error)?)
    }

    fn commit(&mut self) -> Result<()> {
        Ok(self.session()?.commit()?)
    }

    fn rollback(&mut self, penalize: bool, penalty_ms: Option<u64>) -> Result<()> {
        self.session()?.rollback(penalize, penalty_ms.map(Duration::from_millis));
        Ok(())
    }

    fn yield_for(&mut self, rest_ms: Option<u64>, reason: String) -> Result<()> {
        let reason = self.clean(&reason);
        self.session()?.yield_for(rest_ms.map(Duration::from_millis), &reason);
        Ok(())
    }

    fn add_count(&mut self, name: String, amount: u64) -> Result<()> {
        let name = self.log.secrets.clean_name(&name, MAX_TEXT);
        Ok(self.session()?.add_count(&name, amount)?)
    }

    fn report(&mut self, input: u32, event: String, uri: String, forced: bool) -> Result<()> {
        let uri = self.clean(&uri);
        Ok(self.session()?.report(input, &event, &uri, forced)?)
    }
}
