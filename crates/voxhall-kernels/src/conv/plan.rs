//! Divides a batched convolution into tasks that fit the cache and keep every thread busy.

use std::ops::Range;

/// Input values a task stages: few enough to stay in L2 beside a panel of weights.
const STAGED_VALUES: usize = 32 * 1024;
/// Weights beyond this many come from memory, so a task stages more input, to use each of them more often.
const CACHED_WEIGHTS: usize = 512 * 1024;
const STAGED_VALUES_UNCACHED: usize = 512 * 1024;
/// Below this many multiply-adds, waking another thread takes longer than the work.
const PARALLEL_COST: usize = 1 << 18;
/// More tasks than threads, so that one delayed thread does not hold up the rest.
const TASKS_PER_THREAD: usize = 2;

/// The sizes of a packed convolution.
#[derive(Clone, Copy, Debug)]
pub(super) struct Layout {
    pub panels: usize,
    pub weights: usize,
    /// Input values staged, and multiply-adds done, for each row.
    pub staged_per_row: usize,
    pub row_cost: usize,
    /// Lanes are cut at multiples of this, so that only a lane's last tile is ever partly empty.
    pub row_step: usize,
}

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

pub(super) fn plan(layout: Layout, lane_rows: &[usize], threads: usize) -> Plan {
    let (panels, total_rows) = (layout.panels, lane_rows.iter().sum::<usize>());
    let staged = total_rows * layout.staged_per_row;
    let is_parallel = threads > 1 && total_rows * layout.row_cost >= PARALLEL_COST;
    let wanted_tasks = if is_parallel { threads * TASKS_PER_THREAD } else { 1 };

    // Threads divide whichever is larger, weights or input, and each reads all of the other.
    let weights_dominate = layout.weights > staged;
    let panel_ranges = if weights_dominate { wanted_tasks.min(panels) } else { 1 };
    let most_staged = match layout.weights {
        ..=CACHED_WEIGHTS => STAGED_VALUES,
        weights => (weights / 8).min(STAGED_VALUES_UNCACHED),
    };
    let groups = wanted_tasks.div_ceil(panel_ranges).max(staged.div_ceil(most_staged));
    let group_rows = total_rows.div_ceil(groups).next_multiple_of(layout.row_step);

    let mut groups: Vec<Vec<Strip>> = Vec::new();
    let mut room = 0;
    for (lane, &rows) in lane_rows.iter().enumerate() {
        let mut start = 0;
        while start < rows {
            if room == 0 {
                groups.push(Vec::new());
                room = group_rows;
            }
            let end = rows.min(start + room.next_multiple_of(layout.row_step));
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
            let (panels, weights, row_step) = (rng.usize(1..30), rng.usize(1..1_000_000), rng.usize(1..100));
            let layout =
                Layout { panels, weights, staged_per_row: rng.usize(1..800), row_cost: weights, row_step };
            let lanes: Vec<_> = (0..rng.usize(0..5)).map(|_| rng.usize(0..300) * rng.usize(0..3)).collect();
            let plan = plan(layout, &lanes, rng.usize(1..9));

            let mut visits: Vec<_> = lanes.iter().map(|rows| vec![0; rows * panels]).collect();
            for (strips, range) in (0..plan.tasks()).map(|index| plan.task(index)) {
                for strip in strips {
                    assert_eq!(strip.rows.start % row_step, 0);
                    for row in strip.rows.clone() {
                        range.clone().for_each(|panel| visits[strip.lane][row * panels + panel] += 1);
                    }
                }
            }
            assert!(visits.iter().flatten().all(|&count| count == 1), "{layout:?} {lanes:?}");
        }
    }
}
