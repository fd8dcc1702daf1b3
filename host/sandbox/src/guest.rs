//! All that the host keeps for one instance: the data of its wasmtime store.

use std::collections::HashMap;
use std::sync::Arc;

use bytes::Bytes;
use headrace_core::{Abort, Session};
use parking_lot::Mutex;
use wasmtime::component::ResourceTable;
use wasmtime_wasi::{WasiCtx, WasiCtxView, WasiView};
use wasmtime_wasi_http::{WasiHttpCtx, WasiHttpCtxView, WasiHttpView};

use crate::Setup;
use crate::call_timer::CallTimer;
use crate::carried::{CarriedFiles, EntryId};
use crate::guest_log::{Channel, GuestLog, Output};
use crate::host::Stdio;
use crate::http::Client;
use crate::memory::Memory;

/// Each may be a file descriptor, of which a process often has only 1,024.
pub(crate) const MAX_HANDLES: usize = 512;
const MAX_HEADER_BYTES: usize = 64 * 1024;

pub(crate) struct Guest {
    /// Only during a trigger.
    pub session: Option<Session>,
    pub timer: Arc<CallTimer>,
    pub memory: Memory,
    pub log: Arc<GuestLog>,
    pub output: Arc<Mutex<Output>>,
    pub files: Arc<CarriedFiles>,
    /// The contents of those that the instance has read.
    pub files_read: HashMap<EntryId, Bytes>,
    client: Client,
    http: WasiHttpCtx,
    wasi: WasiCtx,
    handles: ResourceTable,
}

impl Guest {
    pub fn new(
        setup: &Setup,
        log: &Arc<GuestLog>,
        files: &Arc<CarriedFiles>,
        timer: Arc<CallTimer>,
        memory: Memory,
    ) -> anyhow::Result<Self> {
        let output = Arc::new(Mutex::new(Output::new(log.clone())));
        let mut wasi = WasiCtx::builder();
        wasi.stdout(Stdio::new(&output, Channel::Stdout))
            .stderr(Stdio::new(&output, Channel::Stderr))
            .max_random_size(setup.limits.output as u64)
            .allow_tcp(false)
            .allow_udp(false)
            .allow_ip_name_lookup(false);
        setup.allow.grant(&mut wasi, files)?;

        let mut http = WasiHttpCtx::new();
        http.set_field_size_limit(MAX_HEADER_BYTES);
        let mut handles = ResourceTable::new();
        handles.set_max_capacity(MAX_HANDLES);
        Ok(Self {
            session: None,
            log: log.clone(),
            output,
            files: files.clone(),
            files_read: HashMap::new(),
            client: Client::new(setup, log.clone(), timer.clone()),
            timer,
            memory,
            http,
            wasi: wasi.build(),
            handles,
        })
    }

    pub fn session(&mut self) -> Result<&mut Session, Abort> {
        let outside = || Abort::Contract("the session was used outside on-trigger".into());
        let session = self.session.as_mut().ok_or_else(outside)?;
        self.memory.cover_output(session.output_bytes())?;
        Ok(session)
    }
}

impl WasiView for Guest {
    fn ctx(&mut self) -> WasiCtxView<'_> {
        WasiCtxView { ctx: &mut self.wasi, table: &mut self.handles }
    }
}

impl WasiHttpView for Guest {
    fn http(&mut self) -> WasiHttpCtxView<'_> {
        WasiHttpCtxView { ctx: &mut self.http, table: &mut self.handles, hooks: &mut self.client }
    }
}
