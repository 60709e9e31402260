//! What a transformer's tensors are called.

/// Within a layer.
#[derive(Debug)]
pub struct Names {
    pub attention: &'static str,
    /// Within `attention`: queries, keys and values, or one layer that has all three.
    pub projections: &'static [&'static str],
    pub merge: &'static str,
    /// These two are for the attention branch, and then the feed-forward one.
    pub norms: [&'static str; 2],
    pub scales: [&'static str; 2],
    /// The gate, if there is one, comes first.
    pub expand: &'static [&'static str],
    pub contract: &'static str,
}

pub(crate) const LLAMA: Names = Names {
    attention: "self_attn",
    projections: &["q_proj", "k_proj", "v_proj"],
    merge: "o_proj",
    norms: ["input_layernorm", "post_attention_layernorm"],
    scales: ["self_attn_layer_scale.scale", "mlp_layer_scale.scale"],
    expand: &["mlp.gate_proj", "mlp.up_proj"],
    contract: "mlp.down_proj",
};

pub(crate) const CLASSIC: Names = Names { expand: &["mlp.fc1"], contract: "mlp.fc2", ..LLAMA };

pub(crate) const FUSED: Names = Names {
    attention: "attention",
    projections: &["wqkv"],
    merge: "wo",
    norms: ["attention_norm", "ffn_norm"],
    scales: ["attention_layer_scale.gamma", "ffn_layer_scale.gamma"],
    expand: &["feed_forward.w1", "feed_forward.w3"],
    contract: "feed_forward.w2",
};
