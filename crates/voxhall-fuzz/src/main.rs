//! `tools/e2e/fuzz.sh` builds and runs this.

#![no_main]

use std::sync::LazyLock;

static TARGET: LazyLock<fn(&[u8])> =
    LazyLock::new(|| voxhall_fuzz::target(&std::env::var("FUZZ_TARGET").unwrap()));

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| TARGET(bytes));
