//! Who runs next, who is let in and how much audio to make: pure functions of plain data.

use std::collections::BTreeMap;

use super::{BatchKey, Sequel, Ticket, Time, Timing};
use crate::model::Cost;

/// Below this load, listeners get ahead in the time that is left over, and need no reserve.
const EASY_LOAD: f64 = 0.6;
/// An estimate of a whole sentence's work is off by more than the margin, so it is taken to be this much more.
pub(crate) const SENTENCE_ALLOWANCE: f64 = 1.25;
/// The rest of the device is for starting new streams, for getting ahead and for dips in its speed.
pub(crate) const MAX_LOAD: f64 = 0.7;
/// Listeners with [`SAFE_LEAD`] seconds in hand have got ahead and can ride out a dip, so they may fill this much.
const MAX_LOAD_AHEAD: f64 = 0.8;
const SAFE_LEAD: f64 = 1.0;
/// The most of the slots, the queue and the load that one owner may take.
pub(crate) const OWNER_SHARE: f64 = 0.75;
/// How far behind real time a whole file may fall, and how long any job may go without a step.
pub(crate) const SLACK: f64 = 2.0;
/// Overdue work with nobody to keep up with lets new streams, and listeners with less audio in hand than
/// this, go first.
pub(crate) const COURTESY: f64 = 0.5;
const LONGEST_FIRST_CHUNK: f64 = 0.2;
const MAX_CHUNK_SECONDS: f64 = 2.0;
/// Chunks stay small enough for this many to share a turn. Cores that each take whole streams waste less
/// than cores that divide every layer of one.
const STREAMS_PER_TURN: usize = 2;
/// But a chunk may grow until its own cost is this many times that of reading the weights.
const AMORTISED: f64 = 8.0;

/// The seconds that every listener must have in hand, beyond the margin, before a newcomer goes first.
pub(crate) fn reserve(timing: Timing, load: f64, has_queue: bool) -> f64 {
    let busyness = (load - EASY_LOAD) / (MAX_LOAD - EASY_LOAD);
    let busy = (timing.busy_reserve() * busyness).clamp(0.0, timing.full_reserve());
    if has_queue { timing.full_reserve() } else { busy }
}

/// The indices of the tickets to run as the next batch, the most urgent first.
pub(crate) fn next_batch(
    now: Time,
    timing: Timing,
    tickets: &[Ticket],
    max_batch: usize,
    reserve: f64,
) -> Vec<usize> {
    let mut order: Vec<_> = (0..tickets.len()).collect();
    order.sort_by(|&a, &b| tickets[a].deadline.total_cmp(&tickets[b].deadline));
    let dues = dues(order.iter().map(|&index| &tickets[index]).filter(|ticket| ticket.is_firm));
    let spare = spare_time(now, &dues) - timing.margin();
    // While the load is easy, a listener soon makes up for a little of a newcomer's work.
    let allowance = if reserve == 0.0 { timing.newcomer_allowance() } else { 0.0 };

    let first = |is_wanted: &dyn Fn(&Ticket) -> bool| {
        order.iter().copied().find(|&index| tickets[index].leads && is_wanted(&tickets[index]))
    };
    let Some(earliest) = first(&|_| true) else { return Vec::new() };
    // A brief first render ends its caller's wait, and hardly adds to that of other newcomers. It may take from the
    // listeners' margin the turn that is not running now.
    let brief_start = first(&|ticket| {
        tickets[earliest].is_starting
            && ticket.goes_alone
            && ticket.cost.alone() < allowance.min(spare + timing.turn)
            && sequel_fits(ticket, &dues, spare, timing)
    });
    // A stream that is far ahead would otherwise hold its slot, adding nothing to the batches, until it fell due.
    let brief_end =
        || first(&|ticket| ticket.is_ending && ticket.cost.alone() < spare.min(timing.turn / 2.0));
    // However late a soft job is, it goes first only if every listener can afford to wait for it.
    let can_go_first = tickets[earliest].cost.alone() + reserve <= spare
        && (tickets[earliest].is_firm || sequel_fits(&tickets[earliest], &dues, spare, timing));
    let first_firm = || first(&|ticket| ticket.is_firm).filter(|_| !can_go_first);
    let leader = brief_start.or_else(brief_end).or_else(first_firm).unwrap_or(earliest);

    let Ticket { key, deadline, mut cost, goes_alone, .. } = tickets[leader];
    let with_newcomers = cost.alone() + allowance;
    let mut batch = vec![leader];
    for &index in order.iter().filter(|&&index| index != leader && tickets[index].key == key) {
        if batch.len() >= max_batch {
            break;
        }
        let follower = &tickets[index];
        let length = cost.with(follower.cost).alone();
        // Joining such a batch costs less than half of what a turn of its own would.
        let is_bargain = follower.cost.own <= cost.shared;
        let joins = if !follower.is_firm && follower.sequel.is_some() {
            // Each sequel must be counted before the next is promised.
            false
        } else if goes_alone && !follower.goes_alone {
            false
        } else if is_bargain {
            length <= spare
                || follower.is_firm && follower.deadline - now < timing.ample_lead()
                || follower.is_starting && length <= with_newcomers
        } else {
            length <= timing.turn.min(spare).min(deadline - now)
        };
        if joins {
            cost = cost.with(follower.cost);
            batch.push(index);
        }
    }
    batch
}

/// The seconds of work that these tickets, sorted by deadline, need by each time, the earliest first.
fn dues<'a>(tickets: impl Iterator<Item = &'a Ticket>) -> Vec<(Time, f64)> {
    let mut paid_for = Vec::<BatchKey>::new();
    let mut dues = Vec::new();
    for ticket in tickets {
        let mut work = ticket.cost.own + ticket.backlog * SENTENCE_ALLOWANCE;
        if !paid_for.contains(&ticket.key) {
            paid_for.push(ticket.key);
            work += ticket.cost.shared;
        }
        dues.push((ticket.deadline, work));
        dues.extend(
            ticket.sequel.map(|sequel| (ticket.deadline + sequel.after, sequel.cost * SENTENCE_ALLOWANCE)),
        );
    }
    dues.sort_by(|a, b| a.0.total_cmp(&b.0));
    dues
}

/// How long all this work could be put off and still be done in time.
fn spare_time(now: Time, dues: &[(Time, f64)]) -> f64 {
    let mut finish = now;
    let mut spare = f64::INFINITY;
    for (deadline, work) in dues {
        finish += work;
        spare = spare.min(deadline - finish);
    }
    spare
}

/// Whether a listener who starts now can have their sequel in time, either before all other work or after it.
fn sequel_fits(ticket: &Ticket, dues: &[(Time, f64)], spare: f64, timing: Timing) -> bool {
    ticket.sequel.is_none_or(|sequel| {
        let others: f64 = dues.iter().map(|(_, work)| work).sum();
        let cost = sequel.cost * SENTENCE_ALLOWANCE;
        cost <= spare || others + cost + timing.margin() <= sequel.after
    })
}

/// Whether a listener who starts now, with the device to themselves, has this work done before they need it.
pub(crate) fn can_follow(timing: Timing, sequel: Sequel) -> bool {
    sequel.cost * SENTENCE_ALLOWANCE + timing.margin() <= sequel.after
}

/// The earliest deadline that work with nobody to keep up with may have.
pub(crate) fn background_deadline(now: Time, last_step: Time) -> Time {
    (last_step + SLACK).min(now + COURTESY)
}

/// The earliest text chunk leads, and later ones fill its batches. Taking turns, they would all finish at once, and
/// an interruption would lose them all.
pub(crate) fn text_chunk_deadline(now: Time, timing: Timing, number: usize) -> Time {
    now + SLACK + 2.0 * timing.turn * number as f64
}

/// Whether a model with this cost for a second of audio can keep up with one listener.
pub(crate) fn is_real_time(demand: Cost) -> bool {
    demand.alone() < 1.0
}

/// The share of the device that these `(model, demand)` pairs need. A model that cannot keep up anyway
/// is left out: it runs for throughput in whatever time remains.
pub(crate) fn load(demands: impl Iterator<Item = (usize, Cost)>) -> f64 {
    let mut by_model = BTreeMap::<usize, Cost>::new();
    for (model, demand) in demands.filter(|(_, demand)| is_real_time(*demand)) {
        by_model.entry(model).and_modify(|cost| *cost = cost.with(demand)).or_insert(demand);
    }
    by_model.values().fold(0.0, |load, cost| load + cost.alone())
}

/// What a listener's demand counts for against [`MAX_LOAD`], given the seconds of audio that they have in hand. The
/// shared part is nobody's own, so it goes by the listener who is furthest ahead.
pub(crate) fn claim(demand: Cost, lead: f64, best_lead: f64) -> Cost {
    let weight =
        |lead: f64| MAX_LOAD / (MAX_LOAD + (MAX_LOAD_AHEAD - MAX_LOAD) * (lead / SAFE_LEAD).min(1.0));
    let claim = Cost { shared: demand.shared * weight(best_lead), own: demand.own * weight(lead) };
    if is_real_time(demand) { claim } else { Cost::default() }
}

/// Whether a job that would take the load from `before` to `after` may start.
pub(crate) fn admits(before: f64, after: f64, most: f64) -> bool {
    after <= most || before == 0.0 || after <= before
}

/// How many of these slots or places one owner may take.
pub(crate) fn share(all: usize) -> usize {
    ((all as f64 * OWNER_SHARE) as usize).max(1)
}

/// Whether batch work sits out a turn that a live caller's first audio could use. However much of it is overdue,
/// it is owed only a step now and then.
pub(crate) fn batch_work_waits(now: Time, last_batch_step: Time) -> bool {
    now - last_batch_step < SLACK
}

/// Whichever runs out first, the slots or the device, if those who queue are like those who are active.
pub(crate) fn fullness(active: usize, queued: usize, slots: usize, load: f64) -> f64 {
    (active + queued) as f64 * (slots.max(1) as f64).recip().max(load / MAX_LOAD / active.max(1) as f64)
}

/// The shortest first chunk, in seconds, that lasts until a second of its size is ready. The model makes no less
/// than `least` seconds at a time.
pub(crate) fn first_chunk(timing: Timing, load: f64, least: f64) -> f64 {
    let margin = timing.margin();
    (margin / (1.0 - load).max(0.0)).max(margin + least * load).min(LONGEST_FIRST_CHUNK)
}

/// Whether a listener with this many seconds left should get what is ready, short of a whole chunk.
pub(crate) fn is_urgent(timing: Timing, lead: f64) -> bool {
    lead < timing.margin()
}

/// What making a chunk of some size would take.
pub(crate) struct Chunk {
    pub seconds: f64,
    /// The time until the stream has enough ready for it.
    pub wait: f64,
    pub render: Cost,
}

/// The frames in a stream's next chunk, given those in its last and the seconds of audio that its
/// listener has left.
pub(crate) fn next_chunk(
    timing: Timing,
    last: usize,
    lead: f64,
    jobs: usize,
    estimate: impl Fn(usize) -> Chunk,
) -> usize {
    let share = timing.turn / jobs.clamp(1, STREAMS_PER_TURN) as f64;
    let fits = |chunk: &Chunk| chunk.render.own <= share.max(AMORTISED * chunk.render.shared);
    let double = estimate(2 * last);
    let is_in_time = double.wait + double.render.alone() + timing.turn <= lead;
    if is_in_time && fits(&double) && double.seconds <= MAX_CHUNK_SECONDS {
        2 * last
    } else if is_in_time && !fits(&estimate(last)) {
        last.div_ceil(2)
    } else {
        last
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const CPU: Timing = Timing::CPU;

    fn ticket(model: usize, deadline: f64, is_firm: bool, shared: f64, own: f64) -> Ticket {
        Ticket { is_firm, ..Ticket::new(model, 0, deadline, Cost { shared, own }) }
    }

    #[test]
    fn a_late_newcomer_goes_first_unless_a_listener_would_run_dry() {
        let newcomer = ticket(0, -1.0, false, 0.0, 0.015);
        assert_eq!(next_batch(0.0, CPU, &[newcomer, ticket(1, 0.5, true, 0.0, 0.01)], 8, 0.0), [0]);
        assert_eq!(
            next_batch(0.0, CPU, &[newcomer, ticket(1, 0.5, true, 0.0, 0.01)], 8, CPU.full_reserve()),
            [1]
        );
        assert_eq!(next_batch(0.0, CPU, &[newcomer, ticket(1, 0.06, true, 0.0, 0.01)], 8, 0.0), [1]);
    }

    #[test]
    fn the_reserve_grows_with_the_load_before_anyone_queues() {
        let reserves = [0.0, EASY_LOAD, EASY_LOAD.midpoint(MAX_LOAD), MAX_LOAD, 0.99]
            .map(|load| reserve(CPU, load, false));
        assert_eq!(reserves.map(|seconds| (seconds * 1000.0).round()), [0.0, 0.0, 100.0, 200.0, 500.0]);
        assert_eq!(reserve(CPU, 0.0, true), CPU.full_reserve());
    }

    #[test]
    fn a_listener_with_much_still_to_make_keeps_a_newcomer_waiting() {
        let newcomer = ticket(0, -1.0, false, 0.0, 0.015);
        let listener = ticket(1, 0.5, true, 0.0, 0.01);
        assert_eq!(next_batch(0.0, CPU, &[newcomer, Ticket { backlog: 0.45, ..listener }], 8, 0.0), [1]);
    }

    #[test]
    fn a_batch_fills_by_deadline_up_to_the_turn_or_the_cap() {
        let tickets = [3.0, 1.0, 4.0, 2.0].map(|deadline| ticket(0, deadline, true, 0.001, 0.006));
        assert_eq!(next_batch(0.0, CPU, &tickets, 8, 0.0), [1, 3, 0]);
        assert_eq!(next_batch(0.0, CPU, &tickets, 2, 0.0), [1, 3]);
    }

    #[test]
    fn a_step_that_is_mostly_shared_takes_everyone_however_long() {
        assert_eq!(next_batch(0.0, CPU, &[ticket(0, -1.0, false, 0.08, 0.01); 16], 64, 0.0).len(), 16);
    }

    #[test]
    fn a_newcomers_first_render_is_shared_only_with_other_newcomers() {
        let listener = ticket(0, 1.0, true, 0.002, 0.001);
        let newcomer = Ticket { is_starting: true, goes_alone: true, ..ticket(0, 0.05, false, 0.002, 0.001) };
        assert_eq!(next_batch(0.0, CPU, &[listener, newcomer, listener, newcomer], 8, 0.0), [1, 3]);
    }

    #[test]
    fn a_few_newcomers_share_the_step_of_a_listener_in_danger_while_the_load_is_easy() {
        let newcomer = Ticket { is_starting: true, ..ticket(0, 0.0, false, 0.008, 0.002) };
        let tickets = [ticket(0, 0.03, true, 0.008, 0.002), newcomer, newcomer, newcomer];
        assert_eq!(next_batch(0.0, CPU, &tickets, 8, 0.0), [0, 1, 2]);
        assert_eq!(next_batch(0.0, CPU, &tickets, 8, 0.1), [0]);
    }

    #[test]
    fn a_brief_render_of_a_stream_that_is_all_made_goes_first_if_listeners_can_wait() {
        let ending = |own| Ticket { is_ending: true, ..ticket(1, 3.0, true, 0.0, own) };
        let leader = |deadline, own| {
            next_batch(0.0, CPU, &[ticket(0, deadline, true, 0.008, 0.0), ending(own)], 8, 0.0)
        };
        assert_eq!([leader(0.1, 0.001), leader(0.1, 0.015), leader(0.04, 0.001)], [[1], [0], [0]]);
    }

    #[test]
    fn the_first_chunk_follows_the_step_and_lasts_until_the_model_has_made_more() {
        let gpu = Timing { turn: 0.005 };
        let chunks = [first_chunk(CPU, 0.2, 0.01), first_chunk(gpu, 0.0, 0.08), first_chunk(gpu, 0.25, 0.08)];
        assert_eq!(chunks.map(|seconds| (seconds * 1000.0).round()), [50.0, 10.0, 30.0]);
    }

    #[test]
    fn listeners_who_are_ahead_leave_room_for_more() {
        let room = |lead| MAX_LOAD / claim(Cost { shared: 0.0, own: 0.01 }, lead, 60.0).own;
        assert_eq!([0.0, 0.5, 1.0, 60.0].map(|lead| room(lead).round()), [70.0, 75.0, 80.0, 80.0]);
    }

    #[test]
    fn a_device_can_be_full_before_its_slots_are() {
        assert_eq!(
            [fullness(8, 0, 16, 0.1), fullness(8, 8, 64, MAX_LOAD), fullness(0, 0, 4, 0.0)],
            [0.5, 2.0, 0.0]
        );
    }

    #[test]
    fn shared_cost_counts_once_for_each_model_and_a_hopeless_model_not_at_all() {
        let fast = Cost { shared: 0.25, own: 0.125 };
        let slow = Cost { shared: 1.5, own: 0.125 };
        assert_eq!(load([(0, fast), (0, fast), (1, slow), (2, fast)].into_iter()), 0.875);
    }
}
