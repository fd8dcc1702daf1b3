//! The top-level `guest-memory`, while a flow file is being loaded.

use headrace_connector::units::Size;
use headrace_sandbox::{GuestBudget, ProposedLimit};

/// Has the file's plugins start within the file's budget. An edit may yet be refused, so on a reload
/// the budget is only raised, and only until the result is dropped.
pub fn use_for_load(
    budget: &GuestBudget,
    bytes: Option<usize>,
    is_reload: bool,
) -> Option<ProposedLimit> {
    if !is_reload {
        budget.set_limit(bytes);
    }
    is_reload.then(|| budget.propose_limit(bytes))
}

/// Says so if the budget is too large to protect the host.
pub fn warning(bytes: Option<usize>) -> Option<String> {
    let (budget, available) = (Size(bytes? as u64), Size(GuestBudget::memory_of_process() as u64));
    (budget >= available).then(|| {
        format!(
            "`guest-memory` is {budget}, and this process may use only {available} in all, so \
             plugins can exhaust its memory"
        )
    })
}
