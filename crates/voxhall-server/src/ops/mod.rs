//! What an operator sees: health, metrics, the documentation and the playground.

pub(crate) mod admin;
pub(crate) mod docs;
pub(crate) mod health;
pub(crate) mod metrics;
pub(crate) mod playground;
