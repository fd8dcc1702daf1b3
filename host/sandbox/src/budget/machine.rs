//! How much memory the system lets this process have.

use rustix::process::{Resource, getrlimit};
use sysinfo::{MemoryRefreshKind, ProcessRefreshKind, ProcessesToUpdate, System};

const MIB: usize = 1024 * 1024;
/// What an instance can make resident besides its memories and tables, which is mostly its stack.
const RESIDENT_OVERHEAD: usize = 2 * MIB;
/// What is mapped for it: the whole of its stack, and that of the thread which runs it.
const MAPPED_OVERHEAD: usize = headrace_threads::STACK + 5 * MIB;
/// The address space that an instance with one memory reserves, however small that is.
const ADDRESS_SPACE_OF_INSTANCE: u64 = (4096 + 128) << 20;
/// The address space that instances leave to the host.
const ADDRESS_SPACE_OF_HOST: u64 = 1 << 30;

#[derive(Clone, Copy)]
pub(super) struct Machine {
    /// The cgroup's limit, or else the machine's memory.
    resident: usize,
    /// `ulimit -d` and `ulimit -v`. These count what is mapped, even if it is never touched.
    data: Option<u64>,
    address_space: Option<u64>,
}

impl Machine {
    pub fn read() -> Self {
        Self {
            resident: resident_limit().map_or(usize::MAX, saturate),
            data: getrlimit(Resource::Data).current,
            address_space: getrlimit(Resource::As).current,
        }
    }

    /// The lowest of the limits.
    pub fn memory(self) -> usize {
        self.resident.min(self.mapped())
    }

    /// Guests get less of a limit on mappings, since the stacks of the host's threads count against it.
    pub fn default_budget(self) -> usize {
        (self.resident / 2).min(self.mapped() / 3)
    }

    /// What each instance counts for besides its memories and tables.
    pub fn overhead(self) -> usize {
        if self.data.is_some() { MAPPED_OVERHEAD } else { RESIDENT_OVERHEAD }
    }

    pub fn max_instances(self) -> usize {
        self.address_space.map_or(usize::MAX, |bytes| {
            saturate(bytes.saturating_sub(ADDRESS_SPACE_OF_HOST) / ADDRESS_SPACE_OF_INSTANCE).max(1)
        })
    }

    fn mapped(self) -> usize {
        self.data.into_iter().chain(self.address_space).min().map_or(usize::MAX, saturate)
    }
}

fn resident_limit() -> Option<u64> {
    let mut system = System::new().ok()?;
    system.refresh_memory_specifics(MemoryRefreshKind::nothing().with_ram());
    // The process's own cgroup is found only through the process. The system's is the root of the
    // mount, which has the limit in a container but not in a systemd unit.
    let own = sysinfo::get_current_pid().ok().and_then(|pid| {
        let nothing = ProcessRefreshKind::nothing().without_tasks();
        system.refresh_processes_specifics(ProcessesToUpdate::Some(&[pid]), false, nothing);
        system.process(pid)?.cgroup_limits()
    });
    let cgroup = own.or_else(|| system.cgroup_limits()).map(|limits| limits.total_memory);
    // Zero means that it could not be read.
    cgroup.into_iter().chain([system.total_memory()]).filter(|&bytes| bytes > 0).min()
}

fn saturate(bytes: u64) -> usize {
    usize::try_from(bytes).unwrap_or(usize::MAX)
}
