//! Real weights through the shared transformer: SmolLM2, which is a Llama.

use anyhow::Result;
use candle_core::{DType, Device, Tensor};
use tokenizers::Tokenizer;
use voxhall_nn::kv::{BlockTable, KvPool, PAGE, Positions};
use voxhall_nn::layers::Linear;
use voxhall_nn::sampling::{FilterOrder, Sampler, sample};
use voxhall_nn::transformer::{Transformer, TransformerConfig};
use voxhall_nn::weights::Manifest;
use voxhall_nn::{Backend, Precision, read_back};

use crate::source::files::Files;
use crate::testing::{SMOLLM, SmolLmGolden};

const PREFILL_SLICE: usize = 13;
const CONTEXT: usize = 512;

struct Llama {
    backend: Backend,
    tokenizer: Tokenizer,
    embeddings: Tensor,
    transformer: Transformer,
    head: Linear,
    pool: KvPool,
}

struct Chat {
    tokens: Vec<u32>,
    prompt_len: usize,
    fed: usize,
    pages: BlockTable,
}

impl Llama {
    fn load(precision: Precision) -> Result<Self> {
        let (files, backend) = (Files::Hub(SMOLLM.to_owned()), Backend::fastest());
        let (shape, mut manifest) =
            (files.json::<TransformerConfig>("config.json")?, Manifest::new(DType::BF16));
        let tokenizer =
            Tokenizer::from_file(files.get("tokenizer.json")?).map_err(anyhow::Error::from_boxed)?;
        shape.list("model.", &mut manifest);
        manifest.weight("model.embed_tokens", &[tokenizer.get_vocab_size(true), shape.width]);
        let checkpoint = files.checkpoint("model.safetensors", &manifest)?;
        let weights = checkpoint.root(backend, precision).at("model");
        Ok(Self {
            backend,
            tokenizer,
            embeddings: weights.tensor("embed_tokens.weight")?,
            transformer: Transformer::load(&weights, &shape)?,
            head: Linear::new(backend, precision, weights.layer("embed_tokens")?)?,
            pool: KvPool::new(backend, shape.kv_shape(), precision, 2 * CONTEXT / PAGE)?,
        })
    }

    fn encode(&self, text: &str) -> Vec<u32> {
        self.tokenizer.encode(text, false).unwrap().get_ids().to_vec()
    }

    fn hidden(&self, tokens: &[u32], positions: &Positions) -> Result<Tensor> {
        self.transformer.forward(
            self.embeddings.index_select(&Tensor::new(tokens, &Device::Cpu)?, 0)?,
            positions,
            &self.pool,
        )
    }

    /// One slice of prefill or one token for each chat, all in one batch.
    fn step(&self, chats: &mut [&mut Chat]) -> Result<()> {
        let next = |chat: &Chat| chat.fed..chat.tokens.len().min(chat.fed + PREFILL_SLICE);
        let (mut tokens, mut last_rows) = (Vec::new(), Vec::new());
        for chat in chats.iter() {
            tokens.extend(&chat.tokens[next(chat)]);
            last_rows.push(tokens.len() as u32 - 1);
        }
        let hidden =
            self.hidden(&tokens, &Positions::new(chats.iter().map(|chat| (&chat.pages[..], next(chat)))))?;
        let logits =
            self.head.forward(&hidden.index_select(&Tensor::new(last_rows, &Device::Cpu)?, 0)?, None)?;
        let greedy = Sampler { temperature: 0.0, top_k: 0, top_p: 1.0, repetition_penalty: 1.0 };
        let picks = sample(
            self.backend,
            &logits,
            &vec![greedy.draw(0.5); chats.len()],
            FilterOrder::TemperatureFirst,
        )?;
        for (chat, pick) in chats.iter_mut().zip(read_back::<u32>(&picks)?) {
            chat.fed = next(chat).end;
            chat.tokens.extend((chat.fed == chat.tokens.len()).then_some(pick));
        }
        Ok(())
    }

    fn perplexity(&self, text: &str) -> Result<f64> {
        let (tokens, pages) = (self.encode(text), self.pool.lease(CONTEXT / PAGE)?);
        let mut surprises = Vec::new();
        for passage in tokens.chunks(CONTEXT) {
            let hidden = self.hidden(passage, &Positions::new([(&pages[..], 0..passage.len())]))?;
            let logits = self.head.forward(&hidden, None)?;
            for (row, &next) in read_back::<f32>(&logits)?.chunks(logits.dim(1)?).zip(&passage[1..]) {
                surprises.push(
                    row.iter().map(|logit| f64::from((logit - row[next as usize]).exp())).sum::<f64>().ln(),
                );
            }
        }
        println!("{} tokens", surprises.len());
        Ok((surprises.iter().sum::<f64>() / surprises.len() as f64).exp())
    }
}

#[test]
fn eight_staggered_chats_in_one_batch_give_the_text_of_transformers() {
    let goldens = SmolLmGolden::all();
    let (llama, mut chats, mut largest_batch) = (Llama::load(Precision::F32).unwrap(), Vec::new(), 0);
    for step in 0.. {
        if let Some(golden) = goldens.get(step / 2).filter(|_| step % 2 == 0) {
            let tokens = llama.encode(&golden.prompt);
            let pages = llama.pool.lease((tokens.len() + golden.tokens).div_ceil(PAGE)).unwrap();
            chats.push(Chat { prompt_len: tokens.len(), tokens, fed: 0, pages });
        }
        let open = chats
            .iter_mut()
            .zip(&goldens)
            .filter(|(chat, golden)| chat.tokens.len() < chat.prompt_len + golden.tokens);
        let mut batch: Vec<_> = open.map(|(chat, _)| chat).collect();
        if batch.is_empty() {
            break;
        }
        largest_batch = largest_batch.max(batch.len());
        llama.step(&mut batch).unwrap();
    }
    assert_eq!(largest_batch, 8);
    for (chat, golden) in chats.iter().zip(&goldens) {
        assert_eq!(llama.tokenizer.decode(&chat.tokens[chat.prompt_len..], false).unwrap(), golden.answer);
    }
}

/// `VOXHALL_PERPLEXITY_TEXT` names a file to use instead.
#[test]
fn int8_raises_perplexity_by_under_one_percent() {
    let own = [
        include_str!("../../../voxhall/src/bench/sentences.txt"),
        include_str!("../../../../LICENSE-APACHE"),
    ];
    let text = std::env::var_os("VOXHALL_PERPLEXITY_TEXT")
        .map_or(own.concat(), |path| std::fs::read_to_string(path).unwrap());
    let perplexity = |precision| Llama::load(precision).unwrap().perplexity(&text).unwrap();
    let [exact, half, bytes, nibbles] =
        [Precision::F32, Precision::Bf16, Precision::Int8, Precision::Int4].map(perplexity);
    println!("perplexity: {exact:.3} in f32, {half:.3} in bf16, {bytes:.3} in int8, {nibbles:.3} in int4");
    // This model is 576 wide, so only its last projections are of whole blocks.
    assert!(nibbles != bytes && nibbles / exact < 1.06);
    assert!(exact < 50.0 && (half / exact - 1.0).abs() < 0.002 && (bytes / exact - 1.0).abs() < 0.01);
}
