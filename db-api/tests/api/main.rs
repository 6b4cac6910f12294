//! The API through its public face.

mod arguments;
mod codec;
mod test_db;
