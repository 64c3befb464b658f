//! What the process measures now.

use std::sync::Arc;

use crate::meter::Plan;
use crate::settings::{Causes, Scope, Settings};

/// It is replaced when its settings change.
pub(crate) struct ActivePlan {
    pub plan: Arc<Plan>,
    /// Records in the queue point at these, so they are never freed.
    pub events: &'static [String],
    asked: (Vec<String>, Scope, Causes),
}

impl ActivePlan {
    pub fn new(settings: &Settings) -> Self {
        let asked = (settings.counted_events(), settings.scope, settings.causes);
        let plan = Plan::new(&asked.0, asked.1, asked.2);
        Self { events: plan.event_names().to_vec().leak(), plan, asked }
    }

    pub fn follows(&self, settings: &Settings) -> bool {
        self.asked == (settings.counted_events(), settings.scope, settings.causes)
    }
}
