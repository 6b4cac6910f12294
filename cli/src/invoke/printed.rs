//! A result as text or JSON, in the forms that `invoke` also takes as arguments.

use serde::{Serialize, Serializer};
use splinter_values::Value;

use crate::text::JsonBytes;

/// A value as JSON, which has no bytes, no NaN, and only strings for keys.
pub(super) struct Printed<'a>(pub(super) &'a Value);

impl Serialize for Printed<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match self.0 {
            Value::Float32(number) if !number.is_finite() => serializer.collect_str(number),
            Value::Float64(number) if !number.is_finite() => serializer.collect_str(number),
            Value::Bytes(bytes) => JsonBytes(bytes).serialize(serializer),
            Value::List(items) => serializer.collect_seq(items.iter().map(Printed)),
            Value::Map(entries) => {
                let values = entries.iter().map(|(_, value)| Printed(value));
                match entries.iter().map(|(key, _)| key.plain_text()).collect::<Option<Vec<_>>>() {
                    Some(keys) => serializer.collect_map(keys.iter().zip(values)),
                    None => serializer
                        .collect_seq(entries.iter().map(|(key, _)| Printed(key)).zip(values)),
                }
            }
            plain => plain.serialize(serializer),
        }
    }
}
