//! Joins a processor to the component's exports.

use std::cell::RefCell;

use serde_json::json;

use crate::host::types::{ProcessorError, Trigger};
use crate::pending::Pending;
use crate::properties::Given;
use crate::{Error, Properties, Result, Session, SessionProcessor, Setup};

/// Makes a [`Processor`](crate::Processor) or a [`SessionProcessor`] this component's plugin.
///
/// Its name and version are the crate's. `export!(Prefix as "prefix")` gives it another name.
#[macro_export]
macro_rules! export {
    ($processor:ty) => {
        $crate::export!($processor as env!("CARGO_PKG_NAME"));
    };
    ($processor:ty as $name:expr) => {
        #[doc(hidden)]
        pub struct HeadraceComponent;

        const _: () = {
            use ::std::{result::Result, string::String};
            use $crate::__private::bindings::exports::headrace::processor::plugin;

            impl plugin::Guest for HeadraceComponent {
                fn describe() -> String {
                    $crate::__private::describe::<$processor>($name, env!("CARGO_PKG_VERSION"))
                }

                fn configure(properties: String) -> Result<String, String> {
                    $crate::__private::configure::<$processor>(&properties)
                }

                fn on_trigger(trigger: plugin::Trigger) -> Result<(), plugin::ProcessorError> {
                    $crate::__private::on_trigger(trigger)
                }
            }

            // A native linker refuses the exports' names, and unit tests have no use for them.
            #[cfg(target_arch = "wasm32")]
            $crate::__private::bindings::__export!(HeadraceComponent with_types_in $crate::__private::bindings);
        };
    };
}

type Instance = Box<dyn FnMut(Trigger) -> Result>;

thread_local! {
    static INSTANCE: RefCell<Option<Instance>> = const { RefCell::new(None) };
}

/// The `describe` export.
pub fn describe<P: SessionProcessor>(name: &str, version: &str) -> String {
    let (description, properties) = P::Config::describe();
    json!({"name": name, "version": version, "description": description, "properties": properties})
        .to_string()
}

/// The `configure` export.
pub fn configure<P: SessionProcessor>(properties: &str) -> Result<String, String> {
    let config = P::Config::read(&Given::parse(properties)?)?;
    let mut setup = Setup::default();
    let mut processor = P::new(config, &mut setup).map_err(|refusal| refusal.to_string())?;
    let (declared, mut buffers) = (setup.declared(), Pending::default());
    INSTANCE.set(Some(Box::new(move |trigger| {
        Session::run(trigger, declared, &mut buffers, |session| processor.on_trigger(session))
    })));
    Ok(setup.to_json())
}

/// The `on-trigger` export.
pub fn on_trigger(trigger: Trigger) -> Result<(), ProcessorError> {
    INSTANCE
        .with_borrow_mut(|instance| {
            instance.as_mut().expect("the host configures an instance first")(trigger)
        })
        .map_err(Error::into_wire)
}
