//! OpenAI's voice names, which stock clients send whatever the server offers.

use voxhall_engine::StockVoice;

const FEMALE: Option<&str> = Some("Female");
const MALE: Option<&str> = Some("Male");

/// The most used come first, so that they differ even among a few voices.
pub const STOCK_VOICES: &[StockVoice] = &[
    StockVoice { name: "alloy", described_as: None },
    StockVoice { name: "onyx", described_as: MALE },
    StockVoice { name: "nova", described_as: FEMALE },
    StockVoice { name: "echo", described_as: MALE },
    StockVoice { name: "shimmer", described_as: FEMALE },
    StockVoice { name: "fable", described_as: MALE },
    StockVoice { name: "coral", described_as: FEMALE },
    StockVoice { name: "ash", described_as: MALE },
    StockVoice { name: "sage", described_as: FEMALE },
    StockVoice { name: "cedar", described_as: MALE },
    StockVoice { name: "marin", described_as: FEMALE },
    StockVoice { name: "ballad", described_as: MALE },
    StockVoice { name: "verse", described_as: MALE },
];
