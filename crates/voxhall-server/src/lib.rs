//! Voxhall's network APIs. Each dialect translates its own bodies to one request, and one error to its own shape.

mod blocking;
mod budget;
mod dialect;
mod error;
mod http;
mod id;
mod on_demand;
mod ops;
mod options;
mod router;
mod session;
mod speech;
mod state;
mod tasks;

pub use budget::temporary_room;
#[cfg(feature = "fuzzing")]
pub use dialect::wyoming::testing::count_events as count_wyoming_events;
pub use on_demand::{ModelSource, OnDemand, Report};
pub use options::{ApiKey, Compat, Options};
pub use state::Server;
pub use tasks::ChatServer;
