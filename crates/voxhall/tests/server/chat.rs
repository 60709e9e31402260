//! Fish Speech's chat route, on the real SmolLM2.

use serde_json::{Value, json};

use crate::support::{Process, with};

fn question(text: &str) -> Value {
    json!({"messages": [{"role": "user", "parts": [{"type": "text", "text": text}]}], "max_new_tokens": 24, "seed": 5})
}

fn answer(body: &Value, sample: usize) -> &str {
    body["messages"][sample]["parts"][0]["text"].as_str().unwrap()
}

#[test]
fn chats_give_the_same_answers_together_alone_streamed_and_packed() {
    let server =
        Process::ready(&["--chat-model", "HuggingFaceTB/SmolLM2-135M-Instruct", "--kv-memory", "64"]);
    let ask = |body: &Value| server.api.post("/v1/chat", body);
    let questions = [
        "What is the capital of France?",
        "Write a poem about rain.",
        "Name three fruits.",
        "Why is the sky blue?",
    ]
    .map(question);
    let together = std::thread::scope(|scope| {
        questions.each_ref().map(|body| scope.spawn(|| ask(body).json())).map(|chat| chat.join().unwrap())
    });
    assert!(
        answer(&together[0], 0).contains("Paris") && together[0]["finish_reason"] == "stop",
        "{}",
        together[0]
    );
    assert!(
        questions.iter().zip(&together).all(|(body, found)| answer(&ask(body).json(), 0) == answer(found, 0))
    );
    assert!(together[1]["stats"]["tokens_count"] == 24 && together[1]["stats"]["truncated"] == 1);

    let two = with(questions[1].clone(), json!({"num_samples": 2, "temperature": 1, "top_p": 1}));
    let pack = |body: &Value| {
        server
            .api
            .send_typed("POST", "/v1/chat", "application/msgpack", &rmp_serde::to_vec(body).unwrap())
            .audio()
    };
    let (whole, streamed) =
        (rmp_serde::from_slice::<Value>(&pack(&two)).unwrap(), with(two, json!({"streaming": true})));
    assert_ne!(answer(&whole, 0), answer(&whole, 1));
    let (bytes, mut unpacked) = (pack(&streamed), Vec::new());
    let mut rest = &bytes[..];
    while let Some((len, tail)) = rest.split_first_chunk() {
        let event;
        (event, rest) = tail.split_at(u32::from_le_bytes(*len) as usize);
        unpacked.push(rmp_serde::from_slice::<Value>(event).unwrap());
    }
    for events in [unpacked, ask(&streamed).events()] {
        for sample in 0..2 {
            let own: Vec<_> = events.iter().filter(|event| event["sample_id"] == sample).collect();
            let text: String =
                own.iter().filter_map(|event| event["delta"]["part"]["text"].as_str()).collect();
            assert!(
                text == answer(&whole, sample)
                    && own[0]["delta"]["role"] == "assistant"
                    && own[own.len() - 1]["finish_reason"] == "stop"
            );
        }
    }

    let refused = [
        json!({"num_samples": 9}),
        json!({"streaming": true, "messages": question(&"word ".repeat(9000))["messages"]}),
        json!({"messages": []}),
        json!({"temperature": 9}),
        json!({"messages": [{"role": "user", "parts": [{"type": "vq", "codes": [[1]]}]}]}),
    ];
    assert_eq!(refused.map(|fields| ask(&with(question("Hi."), fields)).status), [400, 400, 422, 422, 501]);
}
