//! Stalls that are one trouble.

use std::cmp::Reverse;

use log_format::{Part, PartKind, Parts};

use crate::cause::Cause;
use crate::floor::Delays;
use crate::stall_analysis::{Cost, Role, StallAnalysis};
use crate::stalls::Stall;

/// The stalls with one cause: in any function if the cause can strike anywhere, else in one function.
#[derive(Clone, Debug)]
pub struct Loss {
    pub cause: Cause,
    pub calls: u64,
    /// Sums over all processes.
    pub excess_ns: u64,
    pub growth: Parts,
    pub delays: Delays,
    /// By falling cost.
    pub functions: Vec<Cost>,
    pub worst: Stall,
}

/// Whether the part strikes whichever call happens to be running.
pub fn strikes_anywhere(part: Part) -> bool {
    part == Part::Gc || part.kind() == PartKind::Contention
}

impl Loss {
    /// Another part that holds a fifth of these stalls' time, and that time.
    pub fn second_part(&self) -> Option<(Part, u64)> {
        let first = if let Cause::Part(part) = self.cause { part } else { Part::Cpu };
        let others = self.growth.iter().filter(|(part, _)| *part != first && self.cause != Cause::Compile);
        others.max_by_key(|(_, ns)| *ns).filter(|(_, ns)| (self.excess_ns / 5..self.excess_ns).contains(ns))
    }

    /// By falling cost.
    pub fn all(stalls: &StallAnalysis, role: Role) -> Vec<Self> {
        let mut losses: Vec<Self> = Vec::new();
        let mut positions = foldhash::HashMap::default();
        for cost in stalls.costs.iter().filter(|cost| cost.role == role) {
            let (cause, worst) = (cost.worst.cause, &cost.worst);
            let is_anywhere =
                matches!(cause, Cause::Part(part) if strikes_anywhere(part)) || cause == Cause::Compile;
            let position =
                *positions.entry((cause, (!is_anywhere).then_some(worst.function))).or_insert(losses.len());
            if position == losses.len() {
                let (growth, delays, functions) = Default::default();
                losses.push(Self {
                    cause,
                    calls: 0,
                    excess_ns: 0,
                    growth,
                    delays,
                    functions,
                    worst: worst.clone(),
                });
            }
            let loss = &mut losses[position];
            (loss.calls, loss.excess_ns) =
                (loss.calls + cost.calls, loss.excess_ns.saturating_add(cost.excess_ns));
            loss.growth.add(&cost.growth);
            loss.delays.merge(&cost.delays, u64::saturating_add);
            loss.functions.push(cost.clone());
            if worst.excess_ns > loss.worst.excess_ns {
                loss.worst = worst.clone();
            }
        }
        losses.sort_by_key(|loss| Reverse(loss.delays.all_ns));
        losses
    }
}
