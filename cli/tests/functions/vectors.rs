//! Functions that use each of the optional crates.

#![no_std]
use base64::prelude::*;
use hmac::{Hmac, KeyInit, Mac};
use rand::rngs::StdRng;
use rand::{Rng, SeedableRng};
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256, Sha512};
use splinter_api::prelude::*;
use uuid::Uuid;

#[derive(Serialize, Deserialize)]
struct Item {
    name: String,
    price: f64,
    id: Uuid,
    #[serde(with = "hex")]
    tag: Vec<u8>,
}

pub async fn json(_: &Db, text: &str) -> Result<String> {
    let item: Item = serde_json::from_str(text).map_err(|error| error.to_string())?;
    Ok(serde_json::json!([item.tag.len(), item.price * 2.0, item]).to_string())
}

pub async fn sha256(_: &Db, text: &str) -> Result<String> {
    Ok(hex::encode(Sha256::digest(text)))
}

pub async fn sha512(_: &Db, text: &str) -> Result<String> {
    Ok(hex::encode(Sha512::digest(text)))
}

pub async fn sign(_: &Db, text: &str) -> Result<String> {
    let mut mac = Hmac::<Sha256>::new_from_slice(b"Jefe").map_err(|_| "bad key")?;
    mac.update(text.as_bytes());
    Ok(hex::encode(mac.finalize().into_bytes()))
}

pub async fn encode(_: &Db, text: &str) -> Result<String> {
    Ok(BASE64_STANDARD.encode(text))
}

pub async fn name(_: &Db, namespace: Uuid) -> Result<Uuid> {
    Ok(Uuid::new_v5(&namespace, b"www.example.com"))
}

pub async fn draw(_: &Db, seed: u8) -> Result<String> {
    let mut bytes = [0; 16];
    StdRng::from_seed([seed; 32]).fill_bytes(&mut bytes);
    Ok(hex::encode(bytes))
}

pub async fn swap(_: &Db, text: &str) -> Result<String> {
    let pattern = regex::Regex::new(r"(?i)\b(É\w+) (\p{Greek}+)").map_err(|it| it.to_string())?;
    Ok(pattern.replace_all(text, "$2 $1").into())
}
