//! What the process measures now.

use std::sync::Arc;

use super::state::State;
use crate::meter::Plan;
use crate::settings::{Causes, Scope};

/// They are replaced when their settings change.
pub(crate) struct Instruments {
    pub plan: Arc<Plan>,
    /// Records in the queue point at these, so they are never freed.
    pub events: &'static [String],
    asked: (Vec<String>, Scope, Causes),
}

impl Instruments {
    pub fn of(state: &mut State) -> Arc<Self> {
        if let Some(current) = state.instruments.as_ref().filter(|known| known.is_current(state)) {
            return Arc::clone(current);
        }
        let asked = Self::asked(state);
        let plan = Plan::new(&asked.0, asked.1, asked.2);
        let events = plan.event_names().to_vec().leak();
        Arc::clone(state.instruments.insert(Arc::new(Self { plan, events, asked })))
    }

    pub fn is_current(&self, state: &State) -> bool {
        self.asked == Self::asked(state)
    }

    fn asked(state: &State) -> (Vec<String>, Scope, Causes) {
        (state.settings.counted_events(), state.settings.scope, state.settings.causes)
    }
}
