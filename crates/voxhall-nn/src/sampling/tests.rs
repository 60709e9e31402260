use super::*;
use crate::read_back;
use cpu::likeliest;

const PLAIN: Sampler = Sampler { temperature: 1.0, top_k: 0, top_p: 1.0, repetition_penalty: 1.0 };

const NO_MASKS: [&[u32]; 2] = [&[], &[]];

/// How often each token is drawn, in percent, when the odds are 10, 40, 20 and 30.
fn assert_shares(sampler: Sampler, masks: [&[u32]; 2], wanted: [usize; 4]) {
    assert_shares_in(FilterOrder::TemperatureFirst, sampler, masks, wanted);
}

fn assert_shares_in(order: FilterOrder, sampler: Sampler, masks: [&[u32]; 2], wanted: [usize; 4]) {
    let logits = [1.0_f32, 4.0, 2.0, 3.0].map(|odds| (odds / 2.0).ln()).repeat(100);
    let logits = Tensor::from_vec(logits, (100, 4), &Device::Cpu).unwrap();
    let [repeated, barred] = masks;
    let draw = |row| Draw {
        repeated: repeated.into(),
        barred: barred.into(),
        ..sampler.draw((row as f32 + 0.5) / 100.0)
    };
    let draws: Vec<_> = (0..100).map(draw).collect();
    for backend in Backend::available() {
        let picks: Vec<u32> = read_back(&sample(backend, &logits, &draws, order).unwrap()).unwrap();
        let found = [0, 1, 2, 3].map(|token| picks.iter().filter(|&&pick| pick == token).count());
        assert_eq!(found, wanted, "{sampler:?} on {}", backend.name());
    }
}

#[test]
fn each_setting_gives_its_distribution() {
    assert_shares(PLAIN, NO_MASKS, [10, 40, 20, 30]);
    assert_shares(Sampler { temperature: 0.5, ..PLAIN }, NO_MASKS, [3, 53, 14, 30]);
    assert_shares(Sampler { temperature: 0.0, ..PLAIN }, NO_MASKS, [0, 100, 0, 0]);
    assert_shares(Sampler { top_k: 2, ..PLAIN }, NO_MASKS, [0, 57, 0, 43]);
    assert_shares(Sampler { top_p: 0.75, ..PLAIN }, NO_MASKS, [0, 44, 22, 34]);
    assert_shares(Sampler { top_p: 0.0, ..PLAIN }, NO_MASKS, [0, 100, 0, 0]);
    assert_shares(Sampler { top_k: 3, top_p: 0.75, ..PLAIN }, NO_MASKS, [0, 57, 0, 43]);
}

#[test]
fn fish_cuts_before_temperature_and_drops_the_token_that_crosses() {
    let assert_shares =
        |sampler, wanted| assert_shares_in(FilterOrder::TemperatureLast, sampler, NO_MASKS, wanted);
    assert_shares(Sampler { top_p: 0.75, ..PLAIN }, [0, 57, 0, 43]);
    assert_shares(Sampler { top_p: 0.75, temperature: 0.5, ..PLAIN }, [0, 64, 0, 36]);
    assert_shares(Sampler { top_p: 0.91, top_k: 3, ..PLAIN }, [0, 44, 22, 34]);
    assert_shares(Sampler { top_p: 0.95, top_k: 2, ..PLAIN }, [0, 57, 0, 43]);
    assert_shares(Sampler { top_p: 0.1, ..PLAIN }, [0, 100, 0, 0]);
    assert_shares(Sampler { temperature: 0.0, ..PLAIN }, [0, 100, 0, 0]);
}

#[test]
fn masks_lower_scores_of_either_sign_and_bar_tokens() {
    let masks: [&[u32]; 2] = [&[0, 1, 0, 3], &[3]];
    assert_shares(Sampler { repetition_penalty: 2.0, ..PLAIN }, masks, [9, 53, 38, 0]);
    assert_shares(Sampler { repetition_penalty: 0.0, ..PLAIN }, masks, [14, 57, 29, 0]);
}

#[test]
fn the_shortcut_finds_the_highest_scores() {
    let mut rng = fastrand::Rng::with_seed(1);
    for _ in 0..200 {
        let scores: Vec<_> = (0..rng.usize(1..500)).map(|_| f32::from(rng.i8(..))).collect();
        let (count, mut all) =
            (rng.usize(1..=scores.len()), scores.iter().copied().zip(0..).collect::<Vec<_>>());
        all.sort_by(|a, b| b.0.total_cmp(&a.0));
        assert_eq!(likeliest(&scores, count, f32::MIN), all[..count]);
    }
}
