//! Reads the weights out of an ONNX file. The graph is never run.
//!
//! Exporters rename any weight that they fold, so a layer is found through its node, by whichever of
//! its tensors kept its name.

mod bounded;

use std::collections::HashMap;
use std::fs::File;
use std::path::Path;

use anyhow::{Context, Result, anyhow, ensure};
use candle_core::{Device, Tensor};
use rten_onnx::onnx::{DataType, ModelProto, NodeProto, TensorProto};
use rten_onnx::protobuf::{DecodeMessage, ValueReader};
use voxhall_nn::weights::ConvWeights;

use bounded::Bounded;

pub(crate) struct OnnxWeights {
    tensors: HashMap<String, Tensor>,
    nodes: Vec<NodeProto>,
}

/// A convolution's weights, and the attributes that only its node holds.
pub(crate) struct ConvNode {
    pub weights: ConvWeights,
    pub stride: usize,
    pub padding: usize,
}

impl OnnxWeights {
    pub fn read(path: &Path) -> Result<Self> {
        let file = File::open(path)?;
        let model =
            ModelProto::decode(Bounded { end: file.metadata()?.len(), reader: ValueReader::from_file(file) });
        Self::new(model.map_err(|error| anyhow!("it is not a whole ONNX file ({error})"))?)
    }

    pub fn new(model: ModelProto) -> Result<Self> {
        let mut graph = model.graph.context("it is not an ONNX model")?;
        let mut tensors = HashMap::new();
        for mut proto in graph.initializer {
            let name = proto.name.take().unwrap_or_default();
            tensors.extend(float_tensor(proto).context(name.clone())?.map(|tensor| (name, tensor)));
        }
        for node in &mut graph.node {
            let tensor = match node.op_type.as_deref() {
                // Equal weights are stored once, and their other names are made by these nodes.
                Some("Identity") => node.input.first().and_then(|name| tensors.get(name)).cloned(),
                Some("Constant") => {
                    node.attribute.pop().and_then(|a| a.t).map(float_tensor).transpose()?.flatten()
                }
                _ => None,
            };
            tensors.extend(node.output.first().cloned().zip(tensor));
        }
        Ok(Self { tensors, nodes: graph.node })
    }

    pub fn has(&self, name: &str) -> bool {
        self.tensors.contains_key(name)
    }

    /// How many indices from zero up name a tensor.
    pub fn count(&self, name: impl Fn(usize) -> String) -> usize {
        (0..).take_while(|&index| self.has(&name(index))).count()
    }

    pub fn tensor(&self, name: &str) -> Result<Tensor> {
        self.tensors.get(name).cloned().with_context(|| format!("it has no 32-bit weight named {name}"))
    }

    /// The convolution, plain or transposed, that PyTorch called `layer`.
    pub fn conv(&self, layer: &str) -> Result<ConvNode> {
        let by_name = |part| {
            ["Conv", "ConvTranspose"].iter().find_map(|op| self.reader(op, &format!("{layer}.{part}")))
        };
        let node = by_name("bias")
            .or_else(|| by_name("weight"))
            .with_context(|| format!("it has no layer {layer}"))?;
        let attribute = |name: &str, default: usize| {
            let found = node.attribute.iter().find(|attribute| attribute.name.as_deref() == Some(name));
            let value =
                found.and_then(|attribute| attribute.ints.first()).map_or(default as i64, |&value| value);
            ensure!((default as i64..=4096).contains(&value), "{layer} has {name} of {value}");
            Ok(value as usize)
        };
        let weight = self.tensor(node.input.get(1).map_or("", String::as_str))?;
        let bias =
            node.input.get(2).filter(|name| !name.is_empty()).map(|name| self.tensor(name)).transpose()?;
        Ok(ConvNode {
            weights: ConvWeights { weight, bias, dilation: attribute("dilations", 1)? },
            stride: attribute("strides", 1)?,
            padding: attribute("pads", 0)?,
        })
    }

    /// A weight that lost its name, as an input of the node that has this one.
    pub fn input_of(&self, node: &str, index: usize) -> Result<Tensor> {
        let found = self.nodes.iter().find(|other| other.name.as_deref() == Some(node));
        self.tensor(
            found
                .and_then(|node| node.input.get(index))
                .with_context(|| format!("it has no layer {node}"))?,
        )
    }

    /// The table that the graph input `indices` looks rows up in.
    pub fn embedding(&self, indices: &str) -> Option<Tensor> {
        let mut lookups =
            self.nodes_of("Gather").filter(|node| node.input.get(1).is_some_and(|name| name == indices));
        lookups.find_map(|node| self.tensors.get(node.input.first()?)).cloned()
    }

    /// The first node of type `op` that reads `value`.
    pub fn reader(&self, op: &str, value: &str) -> Option<&NodeProto> {
        self.nodes_of(op).find(|node| node.input.iter().any(|name| name == value))
    }

    /// Works out a value that the graph derives from one weight by `Neg` and `Exp` alone.
    pub fn fold(&self, value: &str) -> Option<Tensor> {
        let mut known = HashMap::new();
        for node in &self.nodes {
            let input = node
                .input
                .first()
                .and_then(|name| self.tensors.get(name).or_else(|| known.get(name.as_str())));
            let result = match (node.op_type.as_deref(), input) {
                (Some("Neg"), Some(input)) => input.neg(),
                (Some("Exp"), Some(input)) => input.exp(),
                _ => continue,
            };
            known.insert(node.output.first()?.as_str(), result.ok()?);
        }
        self.tensors.get(value).or_else(|| known.get(value)).cloned()
    }

    fn nodes_of(&self, op: &str) -> impl Iterator<Item = &NodeProto> {
        self.nodes.iter().filter(move |node| node.op_type.as_deref() == Some(op))
    }
}

/// Consumes the stored bytes, so that the file is never in memory twice.
fn float_tensor(proto: TensorProto) -> Result<Option<Tensor>> {
    if proto.data_type != Some(DataType::FLOAT) {
        return Ok(None);
    }
    let values = match proto.raw_data {
        Some(bytes) => {
            bytes.into_inner().as_chunks().0.iter().map(|&bytes| f32::from_le_bytes(bytes)).collect()
        }
        None => proto.float_data,
    };
    let shape = proto.dims.iter().map(|&size| usize::try_from(size)).collect::<Result<Vec<_>, _>>()?;
    let count = shape.iter().try_fold(1_usize, |count, &size| count.checked_mul(size));
    ensure!(count == Some(values.len()), "{} values do not fill the shape {shape:?}", values.len());
    Ok(Some(Tensor::from_vec(values, shape, &Device::Cpu)?))
}
