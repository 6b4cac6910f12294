//! The API through its public face.

mod arguments;
mod codec;
mod ranges;
mod test_db;
