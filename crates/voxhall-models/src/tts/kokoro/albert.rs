//! The text model, which goes through one layer again and again. It is over half of the prosody's work.

use std::sync::Arc;

use anyhow::{Result, ensure};
use candle_core::{Device, Tensor};
use voxhall_nn::kv::KvShape;
use voxhall_nn::layers::{Activation, Conv, FixedKvPool, FixedSequence, Fused, Linear, RowFunction};
use voxhall_nn::ops::{Eager, FixedKvOps, Graphs, Limits, Ops, Per};
use voxhall_nn::weights::ConvWeights;
use voxhall_nn::{Precision, read_back};

use super::plan::{Plan, Size, Work};
use super::source::Source;

const LAYERS: usize = 12;
const HEADS: usize = 12;
const EPSILON: f32 = 1e-12;
const MOST_CALLERS: usize = 1024;

struct Albert {
    words: Tensor,
    positions: Tensor,
    embedding_norm: RowFunction,
    widen: Linear,
    project: Linear,
    merge: Linear,
    attention_norm: RowFunction,
    expand: Linear,
    contract: Linear,
    layer_norm: RowFunction,
    narrow: Linear,
    pool: FixedKvPool,
}

/// A sentence, as a graph's batch.
struct Sentence {
    vectors: Vec<f32>,
    sequence: Arc<FixedSequence>,
}

/// Leaves a row for each id in `x`. On the CPU each layer is a stage, and on a GPU all are one graph.
pub(super) fn plan(plan: &mut Plan, source: &Source) -> Result<()> {
    let (backend, (albert, layer_cost)) = (source.backend, Albert::load(source)?);
    let ((most_ids, width), albert) = (albert.positions.dims2()?, Arc::new(albert));
    let graphs = Graphs::record(backend, Limits { rows: most_ids, streams: 1 }, |ops| {
        let vectors = ops.values(Per::Row, width, |sentence: &Sentence| sentence.vectors.clone())?;
        let sequence = ops.sequence(&albert.pool, |sentence: &Sentence| sentence.sequence.clone())?;
        let x = albert.embed(ops, &vectors)?;
        let x = (0..LAYERS).try_fold(x, |x, _| albert.layer(ops, x, &sequence))?;
        ops.linear(&albert.narrow, &x, None)
    })?;
    if let Some(graphs) = graphs {
        let outputs = source.onnx.tensor("encoder.bert_encoder.bias")?.dims1()?;
        plan.map(Size::PerId(LAYERS * layer_cost).on_gpu(), move |work| {
            let (ids, vectors) = (work.ids.len(), read_back(&albert.vectors(work)?)?);
            let sentence = Sentence { vectors, sequence: albert.pool.lease_short(ids)? };
            Ok(Tensor::from_vec(
                graphs.run::<f32>(&sentence, ids, ids * outputs)?,
                (ids, outputs),
                &Device::Cpu,
            )?)
        });
        return Ok(());
    }
    for (index, albert) in std::iter::repeat_n(albert, LAYERS).enumerate() {
        plan.map(Size::PerId(layer_cost), move |work| {
            let ops = &mut Eager::new(backend, &());
            let x = if index == 0 { albert.embed(ops, &albert.vectors(work)?)? } else { work.x.clone() };
            let x = albert.layer(ops, x, &albert.pool.lease_short(work.ids.len())?)?;
            if index + 1 == LAYERS { ops.linear(&albert.narrow, &x, None) } else { Ok(x) }
        });
    }
    Ok(())
}

impl Albert {
    /// With the multiply-adds of a layer for one id.
    fn load(source: &Source) -> Result<(Self, usize)> {
        const LAYER: &str = "bert.encoder.albert_layer_groups.0.albert_layers.0";
        let backend = source.backend;
        let weights = |name: &str| {
            let node = name.replace('.', "/").replace("groups/0", "groups.0").replace("layers/0", "layers.0");
            source.linear(&format!("encoder.{name}"), &format!("/encoder/{node}"))
        };
        let part = |name: &str| weights(&format!("{LAYER}.{name}"));
        let plain = |weights| Conv::plain(backend, weights).map(Linear::Float);
        let norm = |name: &str| {
            let norm = source.norm(&format!("encoder.{name}"), ["weight", "bias"], Activation::Identity)?;
            anyhow::Ok(RowFunction::from(norm.with_epsilon(EPSILON)))
        };
        let table = |name| source.onnx.tensor(&format!("encoder.bert.embeddings.{name}_embeddings.weight"));

        let positions = table("position")?.broadcast_add(&table("token_type")?.get(0)?)?;
        let widen = weights("bert.encoder.embedding_hidden_mapping_in")?;
        let width = widen.outputs()?;
        ensure!(width.is_multiple_of(16 * HEADS), "its text model is not Kokoro's");
        let shape = KvShape { layers: 1, key_heads: HEADS, head_width: width / HEADS };
        // A step's keys are done with when it ends. Only on a GPU does a slot hold memory, and it has one caller.
        let slots = if backend.gpu().is_some() { 1 } else { MOST_CALLERS };
        let pool = FixedKvPool::new(backend, shape, Precision::F32, positions.dim(0)?, slots)?;
        let queries = part("attention.query")?.scale_output(pool.query_scale())?;
        let convs = [
            Conv::plain(
                backend,
                ConvWeights::stack(&[queries, part("attention.key")?, part("attention.value")?])?,
            )?,
            Conv::plain(backend, part("attention.dense")?)?,
            Conv::new(backend, part("ffn")?, Fused::after(Activation::TanhGelu))?,
            Conv::plain(backend, part("ffn_output")?)?,
        ];
        let layer_cost = convs.iter().map(Conv::row_cost).sum();
        let [project, merge, expand, contract] = convs.map(Linear::Float);
        let albert = Self {
            words: table("word")?,
            positions,
            embedding_norm: norm("bert.embeddings.LayerNorm")?,
            widen: plain(widen)?,
            project,
            merge,
            attention_norm: norm(&format!("{LAYER}.attention.LayerNorm"))?,
            expand,
            contract,
            layer_norm: norm(&format!("{LAYER}.full_layer_layer_norm"))?,
            narrow: plain(weights("bert_encoder")?)?,
            pool,
        };
        Ok((albert, layer_cost))
    }

    fn vectors(&self, work: &Work) -> Result<Tensor> {
        Ok((work.look_up(&self.words)? + self.positions.narrow(0, 0, work.ids.len())?)?)
    }

    fn embed<O: FixedKvOps>(&self, ops: &mut O, vectors: &O::Value) -> Result<O::Value> {
        let x = ops.map(&self.embedding_norm, vectors, None)?;
        ops.linear(&self.widen, &x, None)
    }

    fn layer<O: FixedKvOps>(&self, ops: &mut O, x: O::Value, sequence: &O::Sequence) -> Result<O::Value> {
        let (heads, cache) = (ops.linear(&self.project, &x, None)?, (&self.pool, 0));
        ops.store_fixed(&heads, sequence, cache)?;
        let readers = ops.readers_of(sequence, ops.height(&x))?;
        let mixed = ops.attend_fixed(&heads, &readers, cache, &self.merge)?;
        let x = ops.linear(&self.merge, &mixed, Some(x))?;
        let x = ops.map(&self.attention_norm, &x, None)?;
        let hidden = ops.linear(&self.expand, &x, None)?;
        let x = ops.linear(&self.contract, &hidden, Some(x))?;
        ops.map(&self.layer_norm, &x, None)
    }
}
