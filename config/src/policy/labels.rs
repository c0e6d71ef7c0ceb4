//! Labels that rules name and no node has. A missing label reads as empty text, so a rule with a
//! misspelt one is valid and does nothing.

use std::collections::{BTreeMap, BTreeSet};

use kernq_jobs::document::{self, Syntax, suggest};
use kernq_jobs::expr::placement::Label;
use kernq_jobs::fault::Fault;
use kernq_jobs::limits::MAX_FAULTS;

use super::Policy;

impl Policy {
    pub fn names_node_labels(&self) -> bool {
        self.rules.iter().any(|rule| !rule.when.node_labels().is_empty())
    }

    /// A warning, with its line, for each label that is not among these keys and values.
    pub fn unknown_labels(&self, labels: &[(String, String)]) -> Vec<Fault> {
        let mut known = BTreeMap::<&str, BTreeSet<&str>>::new();
        for (key, value) in labels {
            known.entry(key).or_default().insert(value);
        }
        let named = self.rules.iter().enumerate().flat_map(|(index, rule)| {
            rule.when.node_labels().into_iter().map(move |label| (index, label))
        });
        let warnings = named.filter_map(|(index, label)| {
            let message = format!("no node has the label `{label}`{}", advice(&label, &known)?);
            Some(Fault::new(format!("rules[{index}].when"), message))
        });
        document::locate(self.text.as_bytes(), Syntax::Toml, warnings.take(MAX_FAULTS).collect())
    }
}

/// `None` if some node has the label.
fn advice(label: &Label, known: &BTreeMap<&str, BTreeSet<&str>>) -> Option<String> {
    match (known.get(label.key.as_str()), label.value.as_deref()) {
        (None, _) if known.is_empty() => Some("; agents get labels from `--label`".into()),
        (None, _) => Some(suggest(&label.key, known.keys().copied())),
        (Some(values), Some(value)) if !values.contains(value) => {
            Some(suggest(value, values.iter().copied()))
        }
        _ => None,
    }
}
