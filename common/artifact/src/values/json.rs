//! Values as JSON, in the forms that are also taken as arguments.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use serde::ser::{Serialize, SerializeMap, Serializer};

use super::{BASE64_MARK, Value};

/// A value as JSON, which has no bytes, no NaN, and only strings for keys.
pub struct JsonValue<'a>(pub &'a Value);

impl Serialize for JsonValue<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match self.0 {
            Value::Float32(number) if !number.is_finite() => serializer.collect_str(number),
            Value::Float64(number) if !number.is_finite() => serializer.collect_str(number),
            Value::Bytes(bytes) => JsonBytes(bytes).serialize(serializer),
            Value::List(items) => serializer.collect_seq(items.iter().map(JsonValue)),
            Value::Map(entries) => {
                let values = entries.iter().map(|(_, value)| JsonValue(value));
                match entries.iter().map(|(key, _)| key.plain_text()).collect::<Option<Vec<_>>>() {
                    Some(keys) => serializer.collect_map(keys.iter().zip(values)),
                    None => serializer
                        .collect_seq(entries.iter().map(|(key, _)| JsonValue(key)).zip(values)),
                }
            }
            plain => plain.serialize(serializer),
        }
    }
}

/// Bytes in JSON: a string if they are UTF-8, and otherwise `{"base64": "..."}`.
pub struct JsonBytes<'a>(pub &'a [u8]);

impl Serialize for JsonBytes<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        if let Ok(text) = str::from_utf8(self.0) {
            return serializer.serialize_str(text);
        }
        let mut object = serializer.serialize_map(Some(1))?;
        object.serialize_entry(BASE64_MARK, &STANDARD.encode(self.0))?;
        object.end()
    }
}

impl Value {
    /// The value as compact JSON.
    pub fn to_json(&self) -> String {
        serde_json::to_string(&JsonValue(self)).expect("its keys are strings")
    }
}
