//! What the logs say. Everything here returns plain data; `report` and the other commands present it.
//!
//! [`load`] reads the logs once into a [`run::Run`], and [`Analysis::of`] asks it every question of the report.

pub mod advice;
pub mod baseline;
pub mod call;
pub mod cause;
pub mod compare;
pub mod cores;
pub mod device_idle;
pub mod format;
pub mod functions;
mod gaps;
pub mod live;
mod load;
pub mod losses;
pub mod nesting;
pub mod patterns;
pub mod plot;
pub mod profiles;
pub mod ranks;
pub mod read;
pub mod run;
pub mod stalls;
mod store;
pub mod survey;
pub mod worst;
pub mod yardstick;

use std::cmp::Reverse;

use log_format::meta::OpenRegion;

use self::advice::Advice;
use self::cores::Cores;
use self::device_idle::DeviceIdle;
use self::losses::Losses;
use self::ranks::Ranks;
use self::run::{Process, Run};
use self::survey::Survey;
use crate::profiles::Profiles;
pub use load::{LOADER_WORKER, MOST_NAMES, load};

/// A sum that stops at the largest number, for a log may hold any.
pub fn total(values: impl Iterator<Item = u64>) -> u64 {
    values.fold(0, u64::saturating_add)
}

pub struct Analysis<'a> {
    pub run: &'a Run,
    pub survey: Survey,
    pub losses: Losses,
    pub ranks: Ranks,
    /// The longest open first.
    pub open: Vec<OpenCall<'a>>,
    pub advice: Vec<Advice>,
    /// What is missing from the logs, and so from the answer.
    pub warnings: Vec<String>,
    /// What the hosts could not measure, and why.
    pub unmeasured: Vec<String>,
    /// These two are empty until [`Self::add_profiles`].
    pub device_idle: DeviceIdle,
    pub cores: Cores,
}

/// A region that was begun and never ended.
pub struct OpenCall<'a> {
    pub process: &'a Process,
    pub region: &'a OpenRegion,
    /// Until the process was last heard of.
    pub open_ns: u64,
    /// No other open region of its thread began later.
    pub innermost: bool,
}

impl<'a> Analysis<'a> {
    pub fn of(run: &'a Run) -> anyhow::Result<Self> {
        let ranks = ranks::compare(run)?;
        let survey = survey::survey(run, |stall| ranks.waited_for(run, stall))?;
        let losses = Losses::of(run, &survey);
        let mut warnings = run.warnings.clone();
        warnings.extend(gaps::warnings(run, &survey));
        warnings.extend(ranks.warnings.iter().cloned());
        let advice = advice::advise(run, &losses, &ranks);
        Ok(Self {
            run,
            survey,
            losses,
            ranks,
            open: open_calls(run),
            advice,
            warnings,
            unmeasured: gaps::unmeasured(run),
            device_idle: DeviceIdle::default(),
            cores: Cores::default(),
        })
    }

    pub fn add_profiles(&mut self, profiles: &Profiles) -> anyhow::Result<()> {
        self.warnings.extend(profiles.warnings.iter().cloned());
        self.cores = Cores::of(self.run, &self.survey.stalls, &profiles.recordings)?;
        self.cores.name_causes(&mut self.survey.stalls);
        self.advice.extend(self.cores.advice());
        self.device_idle =
            DeviceIdle::of(self.run, &self.survey.stalls, &profiles.profiles, &mut self.warnings)?;
        Ok(())
    }

    /// Nothing hung, straggled or stalled enough to matter.
    pub fn is_steady(&self) -> bool {
        self.losses.slight && self.open.is_empty() && self.ranks.stragglers.is_empty()
    }
}

fn open_calls(run: &Run) -> Vec<OpenCall<'_>> {
    let mut open = Vec::new();
    for process in &run.processes {
        let mut latest = foldhash::HashMap::default();
        for region in &process.open {
            let start_ns = latest.entry(region.tid).or_insert(0);
            *start_ns = region.start_ns.max(*start_ns);
        }
        open.extend(process.open.iter().map(|region| OpenCall {
            process,
            region,
            open_ns: process.last_seen_ns.saturating_sub(region.start_ns),
            innermost: latest[&region.tid] == region.start_ns,
        }));
    }
    open.sort_by_key(|call| Reverse(call.open_ns));
    open
}
