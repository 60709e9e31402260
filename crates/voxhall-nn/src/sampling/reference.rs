//! Sampling in plain candle operations.

use anyhow::Result;
use candle_core::{D, DType, Tensor};

use super::{Draw, FilterOrder};

pub(super) fn sample(logits: &Tensor, draws: &[Draw], order: FilterOrder) -> Result<Tensor> {
    let settings =
        Tensor::from_iter(draws.iter().flat_map(Draw::settings), logits.device())?.reshape(((), 5))?;
    let setting = |index| settings.narrow(1, index, 1);
    let mask = |listed: fn(&Draw) -> &[u32]| {
        let mut mask = vec![0_u8; logits.elem_count()];
        for (row, draw) in mask.chunks_mut(logits.dim(1)?).zip(draws) {
            listed(draw).iter().for_each(|&token| row[token as usize] = 1);
        }
        Tensor::from_vec(mask, logits.shape(), logits.device())
    };
    let penalty = setting(3)?;
    let lowered =
        logits.lt(0.0)?.where_cond(&logits.broadcast_mul(&penalty)?, &logits.broadcast_div(&penalty)?)?;
    let impossible = Tensor::full(f32::NEG_INFINITY, logits.shape(), logits.device())?;
    let scores = mask(|draw| &draw.repeated)?.where_cond(&lowered, logits)?;
    let scores = mask(|draw| &draw.barred)?.where_cond(&impossible, &scores)?;
    let (sorted, tokens) = scores.sort_last_dim(false)?;
    let sorted = sorted.broadcast_sub(&sorted.narrow(1, 0, 1)?)?;
    let ranks = Tensor::arange(0.0, logits.dim(1)? as f32, logits.device())?.unsqueeze(0)?;
    let is_top = ranks.broadcast_lt(&setting(1)?)?.to_dtype(DType::F32)?;
    let weights = (sorted.broadcast_div(&setting(0)?)?.exp()? * is_top)?;

    let running = weights.cumsum(1)?;
    let is_inside = match order {
        FilterOrder::TemperatureFirst => {
            (&running - &weights)?.broadcast_lt(&(weights.sum_keepdim(1)? * setting(2)?)?)?
        }
        FilterOrder::TemperatureLast => {
            let odds = sorted.exp()?;
            let nucleus = (odds.sum_keepdim(1)? * setting(2)?)?;
            odds.cumsum(1)?.broadcast_le(&nucleus)?.broadcast_maximum(&ranks.eq(0.0)?)?
        }
    };
    let is_kept = (is_inside * weights.gt(0.0)?)?.to_dtype(DType::F32)?;
    let target = ((weights * &is_kept)?.sum_keepdim(1)? * setting(4)?)?;
    let passed = running.broadcast_le(&target)?.to_dtype(DType::F32)?.sum_keepdim(1)?;
    let rank = passed.minimum(&(is_kept.sum_keepdim(1)? - 1.0)?)?.to_dtype(DType::U32)?;
    Ok(tokens.gather(&rank, 1)?.squeeze(D::Minus1)?)
}
