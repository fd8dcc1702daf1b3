//! What runs the hidden parts of a node with `partition-by` or `event-time`.

use std::sync::{Arc, LazyLock};

use headrace_core::{InputProcessor, Processor, UnpackProcessor};
use headrace_sandbox::{Configured, Properties, Sandbox, Setup};
use serde_json::json;

use super::syntax::{EventTimeKeys, Filters, PARTITION_BY};
use crate::yaml::Problem;
use crate::{Instances, PluginSource};

/// The bundled plugin that runs the filters.
const EXTRACTOR: &str = "extract";

/// The filters of one node, ready to run.
pub struct InputPart {
    setup: Setup,
    extractor: Configured,
}

impl InputPart {
    /// Returns `previous` itself if nothing has changed. `setup` has all but the properties.
    pub(super) fn configure(
        sandbox: &Sandbox,
        setup: Setup,
        (values, times): (&Filters, Option<(&Filters, &EventTimeKeys)>),
        previous: Option<&Arc<Self>>,
    ) -> Result<Arc<Self>, Problem> {
        let keys = times.map(|(_, keys)| keys);
        let properties = [
            ("values", json!(values.0)),
            ("value-setting", json!(PARTITION_BY)),
            ("times", times.map_or(json!({}), |(filters, _)| json!(filters.0))),
            ("timed", json!(times.is_some())),
            ("unit", keys.and_then(|keys| keys.unit).map_or(json!(""), |unit| json!(unit))),
            ("ahead", json!(keys.map_or(0, |keys| keys.ahead().as_millis() as u64))),
        ];
        let properties = properties.map(|(name, value)| (name.to_owned(), value.to_string()));
        let setup = Setup { properties: Properties(properties.into()), ..setup };
        if let Some(previous) = previous.filter(|previous| previous.setup == setup) {
            return Ok(previous.clone());
        }
        let plugin = PluginSource::Bundled(EXTRACTOR.into()).load(sandbox)?;
        let extractor =
            plugin.configure(setup.clone()).map_err(|error| Problem::new(error.root_cause()))?;
        Ok(Arc::new(Self { setup, extractor }))
    }
}

impl Instances for InputPart {
    fn processor(&self) -> Box<dyn Processor> {
        Box::new(InputProcessor::new(self.extractor.processor()))
    }

    fn budget(&self) -> Option<&headrace_sandbox::NodeBudget> {
        Some(self.extractor.budget())
    }

    fn may_wait(&self) -> bool {
        false
    }
}

struct UnpackPart;

impl Instances for UnpackPart {
    fn processor(&self) -> Box<dyn Processor> {
        Box::new(UnpackProcessor)
    }

    fn may_wait(&self) -> bool {
        false
    }
}

/// It is always the same `Arc`, so a reload never takes it for changed.
pub fn unpack_part() -> Arc<dyn Instances> {
    static PART: LazyLock<Arc<dyn Instances>> = LazyLock::new(|| Arc::new(UnpackPart));
    PART.clone()
}
