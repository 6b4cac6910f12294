//! Writes a model as the record that the functions read.

use crate::format::{FEATURE_SHIFT, LEAF_LINK, MARK, VERSION, kind_code};
use crate::model::{Body, Node};
use crate::{Description, Model};

impl Model {
    /// The two arguments of `ml.put_model` that store this model under `name`.
    pub fn to_record(&self, name: &str) -> (Description, Vec<u8>) {
        let mut content = vec![kind_code(self.kind), self.features.len() as u64];
        let (trees, body) = self.body_words();
        content.push(trees);
        content.extend(self.medians.iter().map(|median| median.to_bits()));
        content.extend(body);
        let content: Vec<_> = content.into_iter().flat_map(u64::to_le_bytes).collect();

        let fingerprint = self.fingerprint(&content);
        let record =
            [[MARK, VERSION, fingerprint].map(u64::to_le_bytes).concat(), content].concat();
        let description = Description {
            name: name.into(),
            kind: self.kind,
            features: self.features.clone(),
            label: self.label.clone(),
            positive: self.positive.clone(),
            training_rows: self.training_rows,
            auc: self.auc,
            bytes: record.len() as u64,
            fingerprint,
        };
        (description, record)
    }

    /// The number of trees, and what follows the medians.
    fn body_words(&self) -> (u64, Vec<u64>) {
        match &self.body {
            Body::Linear { bias, terms } => {
                let terms = terms.iter().flat_map(|term| [term.mean, term.weight]);
                (0, [*bias].into_iter().chain(terms).map(f64::to_bits).collect())
            }
            Body::Trees(trees) => {
                let mut nodes = Vec::new();
                let roots: Vec<_> = trees.iter().map(|tree| append(tree, &mut nodes)).collect();
                (roots.len() as u64, [&roots, nodes.as_flattened()].concat())
            }
        }
    }

    fn fingerprint(&self, content: &[u8]) -> u64 {
        let mut hasher = blake3::Hasher::new();
        for feature in &self.features {
            hasher.update(&(feature.len() as u64).to_le_bytes()).update(feature.as_bytes());
        }
        let mut start = [0; 8];
        hasher.update(content).finalize_xof().fill(&mut start);
        u64::from_le_bytes(start)
    }
}

/// Adds a node and all below it, and returns its index.
fn append(node: &Node, nodes: &mut Vec<[u64; 2]>) -> u64 {
    let index = nodes.len();
    match node {
        Node::Leaf { probability } => nodes.push([probability.to_bits(), LEAF_LINK]),
        Node::Split { feature, threshold, left, right } => {
            nodes.push([threshold.to_bits(), (*feature as u64) << FEATURE_SHIFT]);
            append(left, nodes);
            let right = append(right, nodes);
            nodes[index][1] |= right;
        }
    }
    index as u64
}
