//! Divides a batched convolution into tasks that fit the cache and keep every thread busy.

use std::ops::Range;

use super::ConvSpec;

/// Every tile height divides this, so only a lane's last tile is ever partly empty.
const ROW_STEP: usize = 24;
/// Input values a task stages: a quarter of a small L2 cache.
const STAGED_VALUES: usize = 32 * 1024;
/// Below this many multiply-adds, waking another thread takes longer than the work.
const PARALLEL_COST: usize = 1 << 20;
/// More tasks than threads, so that one delayed thread does not hold up the rest.
const TASKS_PER_THREAD: usize = 2;

/// Consecutive rows of one lane.
pub(super) struct Strip {
    pub lane: usize,
    pub rows: Range<usize>,
}

/// A grid of tasks: groups of strips by ranges of panels.
pub(super) struct Plan {
    groups: Vec<Vec<Strip>>,
    panels: usize,
    panel_ranges: usize,
    pub is_parallel: bool,
}

impl Plan {
    pub fn tasks(&self) -> usize {
        self.groups.len() * self.panel_ranges
    }

    pub fn task(&self, index: usize) -> (&[Strip], Range<usize>) {
        let (range, group) = (index / self.groups.len(), index % self.groups.len());
        let edge = |range: usize| range * self.panels / self.panel_ranges;
        (&self.groups[group], edge(range)..edge(range + 1))
    }
}

pub(super) fn plan(spec: &ConvSpec, panels: usize, lane_rows: &[usize], threads: usize) -> Plan {
    let total_rows: usize = lane_rows.iter().sum();
    let is_parallel = threads > 1 && total_rows * spec.row_cost() >= PARALLEL_COST;
    let wanted_tasks = if is_parallel { threads * TASKS_PER_THREAD } else { 1 };

    // Threads divide whichever is larger, weights or input, and each reads all of the other.
    let weights_dominate = spec.outputs * spec.taps > total_rows;
    let panel_ranges = if weights_dominate { wanted_tasks.min(panels) } else { 1 };
    let groups = wanted_tasks.div_ceil(panel_ranges).max((total_rows * spec.inputs).div_ceil(STAGED_VALUES));
    let group_rows = total_rows.div_ceil(groups).next_multiple_of(ROW_STEP);

    let mut groups: Vec<Vec<Strip>> = Vec::new();
    let mut room = 0;
    for (lane, &rows) in lane_rows.iter().enumerate() {
        let mut start = 0;
        while start < rows {
            if room == 0 {
                groups.push(Vec::new());
                room = group_rows;
            }
            let end = rows.min(start + room.next_multiple_of(ROW_STEP));
            groups.last_mut().expect("a group was just opened").push(Strip { lane, rows: start..end });
            room = room.saturating_sub(end - start);
            start = end;
        }
    }
    Plan { groups, panels, panel_ranges, is_parallel }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The kernel's memory safety rests on this.
    #[test]
    fn tasks_cover_every_row_and_panel_exactly_once() {
        let mut rng = fastrand::Rng::with_seed(1);
        for _ in 0..500 {
            let spec =
                ConvSpec { taps: rng.usize(1..8), ..ConvSpec::linear(rng.usize(1..800), rng.usize(1..800)) };
            let panels = spec.outputs.div_ceil(32);
            let lanes: Vec<_> = (0..rng.usize(0..5)).map(|_| rng.usize(0..300) * rng.usize(0..3)).collect();
            let plan = plan(&spec, panels, &lanes, rng.usize(1..9));

            let mut visits: Vec<_> = lanes.iter().map(|rows| vec![0; rows * panels]).collect();
            for (strips, range) in (0..plan.tasks()).map(|index| plan.task(index)) {
                for strip in strips {
                    for row in strip.rows.clone() {
                        range.clone().for_each(|panel| visits[strip.lane][row * panels + panel] += 1);
                    }
                }
            }
            assert!(visits.iter().flatten().all(|&count| count == 1), "{spec:?} {lanes:?}");
        }
    }
}
