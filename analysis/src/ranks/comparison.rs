//! Holds each rank of a group against the others in one function, step by step.

use super::members::ComparedRanks;
use super::statistics::Sample;
use super::table::{StepCell, StepTable};

/// A rank is late by no less than these: a time, and a share of what the others took.
const LEAST_MS: f32 = 1.0;
const LEAST_SHARE: f32 = 0.1;
/// A single step must be later, for any scheduler adds a time slice now and then.
const LEAST_ONCE_MS: f32 = 4.0;
/// In standard deviations: for one step, where a large run has millions of chances, and for a rank's median.
const ONCE_DEVIATIONS: f32 = 7.0;
const ALWAYS_DEVIATIONS: f32 = 5.0;
/// As shares of the whole step, below which lateness does not matter.
const ONCE_STEP_SHARE: f32 = 0.04;
const ALWAYS_STEP_SHARE: f32 = 0.01;
/// Fewer ranks say nothing of the spread within one step, and fewer steps nothing of a habit.
const RANKS_FOR_SPREAD: usize = 8;
const STEPS_FOR_BIAS: usize = 4;

/// One rank, late in one function in one step. Each is a position in [`ComparedRanks`].
#[derive(Clone, Copy, Debug)]
pub struct LateStep {
    pub rank: usize,
    pub function: usize,
    pub step: usize,
    pub excess_ms: f32,
    /// The rank is late there in most steps.
    pub always: bool,
    /// It does this for all ranks, by design.
    pub is_rank_zero_work: bool,
    /// A rank of its group that is on time in this function.
    pub healthy: usize,
    /// Half of the ranks took this long, and not by working, so it may as well be they who waited.
    pub doubtful: bool,
}

impl LateStep {
    pub fn excess_ns(&self) -> u64 {
        (f64::from(self.excess_ms) * 1e6) as u64
    }
}

/// What the ranks did in one function in one step.
#[derive(Clone, Copy)]
struct Peers {
    count: usize,
    own: f32,
    least_own: f32,
    upper_own: f32,
    active: f32,
    upper_active: f32,
    waiting: f32,
    least_waiting: f32,
    since_start: f32,
    since_end: f32,
    /// Of the time that is compared: `active` where ranks meet, else `own`.
    spread: f32,
}

pub struct PeerComparison<'a> {
    table: &'a StepTable,
    ranks: &'a [usize],
    pub function: usize,
    synchronises: bool,
    peers: Vec<Peers>,
    /// The median over the steps of the ranks' median time, and its spread.
    pub usual: f32,
    usual_spread: f32,
}

impl<'a> PeerComparison<'a> {
    pub fn new(table: &'a StepTable, ranks: &'a [usize], function: usize, synchronises: bool) -> Self {
        let (mut sample, mut cells) = (Sample::default(), Vec::<StepCell>::new());
        let mut peers_in = |step: usize| {
            cells.clear();
            cells.extend(ranks.iter().map(|rank| table.cells(*rank, function)[step]));
            let owns = sample.of(cells.iter().map(|cell| cell.own));
            let (count, own, upper_own, least_own) =
                (owns.len(), owns.lower_median(), owns.upper_median(), owns.least());
            let own_spread = owns.spread(own);
            let actives = sample.of(cells.iter().map(StepCell::active));
            let (active, upper_active) = (actives.lower_median(), actives.upper_median());
            let spread = if synchronises { actives.spread(active) } else { own_spread };
            let waits = sample.of(cells.iter().map(|cell| cell.waiting));
            let (waiting, least_waiting) = (waits.upper_median(), waits.least());
            let since_start = sample.of(cells.iter().map(|cell| cell.since_start)).upper_median();
            let since_end = sample.of(cells.iter().map(|cell| cell.since_end)).lower_median();
            Peers {
                count,
                own,
                least_own,
                upper_own,
                active,
                upper_active,
                waiting,
                least_waiting,
                since_start,
                since_end,
                spread,
            }
        };
        let peers: Vec<_> = (0..table.steps()).map(&mut peers_in).collect();
        let medians = sample.of(peers.iter().filter(|peers| peers.count >= 2).map(|peers| peers.own));
        let usual = medians.lower_median();
        Self { table, ranks, function, synchronises, usual, usual_spread: medians.spread(usual), peers }
    }

    fn cells(&self) -> impl Iterator<Item = &'a [StepCell]> {
        self.ranks.iter().map(|rank| self.table.cells(*rank, self.function))
    }

    /// At a synchronisation point: each step's position, and how much longer than usual even the quickest rank took.
    pub fn common_waits(&self) -> impl Iterator<Item = (usize, f32)> {
        let waits = self
            .table
            .window
            .clone()
            .zip(&self.peers)
            .map(|(step, peers)| (step, peers.least_own - self.usual));
        waits.filter(|(_, ms)| self.synchronises && *ms > LEAST_ONCE_MS)
    }

    /// For each rank and step, by how much the rank's own doing made it later than the others.
    pub fn excess(&self) -> Vec<f32> {
        let cells = self.cells().flat_map(|cells| cells.iter().zip(&self.peers));
        cells
            .map(
                |(cell, peers)| {
                    if peers.count < 2 || cell.own.is_nan() {
                        f32::NAN
                    } else {
                        self.cell_excess(cell, peers)
                    }
                },
            )
            .collect()
    }

    fn cell_excess(&self, cell: &StepCell, peers: &Peers) -> f32 {
        let (longer, busier) = (cell.own - peers.own, cell.active() - peers.active);
        let left_late = cell.since_end - peers.since_end;
        let by_working = busier > longer / 2.0;
        let outright = if self.synchronises {
            // Only work that made it leave late is not waiting.
            if by_working && left_late > 0.0 { longer.clamp(0.0, left_late) } else { 0.0 }
        } else {
            let came_early = peers.since_start - cell.since_start;
            let only_caught_up = longer > 0.0 && came_early > longer / 2.0 && left_late < longer / 2.0;
            if only_caught_up && !by_working { 0.0 } else { longer }
        };
        // Where ranks work and then meet in one function, all take equally long, and the late one waits least.
        let held_up = if busier > 0.0 { busier.min(peers.waiting - cell.waiting) } else { 0.0 };
        let was_last =
            cell.waiting - peers.least_waiting < held_up / 2.0 && cell.own - peers.least_own < held_up / 2.0;
        if was_last { outright.max(held_up) } else { outright }
    }

    /// How much the times that are compared stray from step to step, as a share of [`Self::base`].
    fn noise(&self) -> f32 {
        let active = self.strays(|cell, peers| cell.active() - (peers.active + peers.upper_active) / 2.0);
        if self.synchronises {
            return active;
        }
        let noise = active.max(self.strays(|cell, peers| cell.own - (peers.own + peers.upper_own) / 2.0));
        // Of two ranks one may be late in every step, but the quicker never is. It varies about half as much as
        // their difference.
        if self.ranks.len() > 2 {
            noise
        } else {
            noise.min(1.8 * self.usual_spread / self.usual.max(LEAST_MS))
        }
    }

    /// The time that lateness in a step is measured against.
    fn base(&self, peers: &Peers) -> f32 {
        if self.synchronises { peers.active } else { peers.own }.max(LEAST_MS)
    }

    /// The standard deviation of a rank's `distance` from the others, its habit aside.
    fn strays(&self, distance: impl Fn(&StepCell, &Peers) -> f32) -> f32 {
        /// Enough for a steady estimate.
        const MOST_RANKS: usize = 256;

        let stray = |(cell, peers): (&StepCell, &Peers)| {
            if peers.count < 2 { f32::NAN } else { distance(cell, peers) / self.base(peers) }
        };
        let (mut sample, mut strays) = (Sample::default(), Vec::new());
        for cells in self.cells().step_by(self.ranks.len().div_ceil(MOST_RANKS)) {
            let own = || cells.iter().zip(&self.peers).map(stray);
            let bias = if sample.of(own()).len() >= STEPS_FOR_BIAS { sample.lower_median() } else { 0.0 };
            strays.extend(own().map(|stray| (stray - bias).abs()));
        }
        // 60% of normal values lie within 0.842 standard deviations. One late rank in four stays beyond that.
        let deviation = sample.of(strays.into_iter()).quantile(0.6) / 0.842;
        // Few ranks pull their median towards themselves: each of two strays by half of their difference.
        deviation * (1.0 + 4.0 / (self.ranks.len() as f32).powi(2))
    }

    pub fn lates(&self, excess: &[f32], step_ms: f32) -> Vec<LateStep> {
        let (steps, noise, mut sample) = (self.peers.len(), self.noise(), Sample::default());
        let base = |peers: &Peers| self.base(peers);
        let floor = |base: f32, step_share: f32| LEAST_MS.max(base * LEAST_SHARE).max(step_ms * step_share);
        let once_limit = |peers: &Peers| {
            let spread = if peers.count >= RANKS_FOR_SPREAD { peers.spread } else { 0.0 };
            let limit = floor(base(peers), ONCE_STEP_SHARE)
                .max(LEAST_ONCE_MS)
                .max(ONCE_DEVIATIONS * spread.max(noise * base(peers)));
            // Where every rank is slow, they are seldom equally slow.
            let all_over = peers.least_own - self.usual;
            let all_slow =
                !self.synchronises && all_over > floor(self.usual, 0.0).max(5.0 * self.usual_spread);
            if all_slow { limit.max(2.0 * peers.own) } else { limit }
        };
        let once_limits: Vec<_> = self.peers.iter().map(once_limit).collect();

        let mut bias = |excess: &[f32]| {
            let present = sample.of(excess.iter().copied());
            if present.len() >= STEPS_FOR_BIAS { present.quantile(0.3) } else { f32::NAN }
        };
        let biases: Vec<_> = excess.chunks(steps).map(&mut bias).collect();
        let usual_base = sample.of(self.peers.iter().map(base)).lower_median();
        let among_ranks = sample.of(biases.iter().copied());
        let centre = among_ranks.lower_median();
        let bias_spread =
            if among_ranks.len() >= RANKS_FOR_SPREAD { among_ranks.spread(centre) } else { 0.0 };
        let bias_limit = floor(usual_base, ALWAYS_STEP_SHARE)
            .max(ALWAYS_DEVIATIONS * bias_spread.max(noise * usual_base / (steps as f32).sqrt()));

        let mut lates = Vec::new();
        let mut records = Vec::new();
        for (index, (cells, excess)) in self.cells().zip(excess.chunks(steps)).enumerate() {
            let (always, before) = (biases[index] > bias_limit, lates.len());
            for (step, (cell, peers)) in cells.iter().zip(&self.peers).enumerate() {
                let excess_ms = excess[step];
                if excess_ms > if always { bias_limit / 2.0 } else { once_limits[step] } {
                    let by_working = cell.active() - peers.active > excess_ms / 2.0;
                    let doubtful = !by_working && peers.upper_own - peers.own > excess_ms / 2.0;
                    let (rank, step) = (self.ranks[index], self.table.window.start + step);
                    lates.push(LateStep {
                        rank,
                        function: self.function,
                        step,
                        excess_ms,
                        always,
                        is_rank_zero_work: false,
                        healthy: 0,
                        doubtful,
                    });
                }
            }
            let missing = cells.iter().filter(|cell| cell.own.is_nan()).count();
            records.push((lates.len() - before + missing, self.ranks[index]));
        }
        let healthy = records.into_iter().min().map_or(0, |(_, rank)| rank);
        lates.iter_mut().for_each(|late| late.healthy = healthy);
        lates
    }

    /// Rank 0 often saves or logs for all, and so may the first rank of each node. They do so by design if the
    /// function is rare, rank 0 takes long there, and the others do next to no work in it.
    pub fn is_rank_zero_work(&self, lates: &[LateStep], members: &ComparedRanks) -> bool {
        let longest = lates.iter().map(|late| late.excess_ms).fold(0.0, f32::max);
        let idle = |peers: &Peers| peers.own.min(peers.active) < longest / 10.0;
        members.rare >> self.function & 1 == 1
            && lates.iter().any(|late| late.rank == 0)
            && self.peers.iter().all(|peers| peers.count < 2 || idle(peers))
    }
}
