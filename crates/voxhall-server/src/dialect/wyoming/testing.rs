//! What the fuzzer calls.

use futures_util::StreamExt;

use crate::budget::Budgets;
use crate::dialect::wyoming::frame;
use crate::options::Options;

/// How many events there are before the first fault.
pub fn count_events(bytes: Vec<u8>) -> usize {
    let events = frame::events(std::io::Cursor::new(bytes), Budgets::new(&Options::default()));
    let runtime = tokio::runtime::Builder::new_current_thread().build().expect("a runtime can be made");
    runtime.block_on(events.filter(|event| std::future::ready(event.is_ok())).count())
}

#[test]
fn events_are_counted_up_to_the_first_fault() {
    let event = "{\"type\":\"synthesize\",\"data_length\":12,\"payload_length\":2}\n{\"text\":\"a\"}00";
    assert_eq!(count_events(format!("{event}{event}[]\n{event}").into()), 2);
}
